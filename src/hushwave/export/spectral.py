"""Export of a model as a self-describing ONNX file, verified against the PyTorch module."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx

from hushwave.atomic import atomic_path
from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.export.quantization import quantize_graph
from hushwave.export.stream_graph import build_stream_graph
from hushwave.export.tracing import trace_model
from hushwave.models.analysis import measure_complexity
from hushwave.models.base import SpectralModel
from hushwave.models.serialization import build_metadata
from hushwave.models.stream_net import StreamNet
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.backend import Backend
from hushwave.runtime.onnx_backend import OnnxBackend

TOLERANCES = {"float32": 1e-3, "int8": 0.2}
"""The maximum error, relative to the output's peak. That of an incorrect graph is near 1."""

_TEST_FRAME_COUNTS = (3, 9, 1, 1, 2, 64, 23)


def export_model(
    model: SpectralModel, path: Path, facts: dict[str, Any], *, allow_int8: bool = True
) -> float:
    """Write `model` as an ONNX file. `trace_model` describes its inputs and outputs.

    Args:
        model: The module, which is left in evaluation mode.
        path: The output file, which is replaced atomically.
        facts: Descriptive metadata. The model's size and the graph's `precision` are added.
        allow_int8: If false, the graph is float32 even if `model.exports_int8` is true.

    Returns:
        The maximum difference from the PyTorch output on test inputs, relative to its peak.

    Raises:
        HushwaveError: If the model cannot be traced, or the difference exceeds the tolerance.
    """
    model.eval()
    # A subclass may compute something else, so it is traced.
    graphs = {
        "float32": build_stream_graph(model) if type(model) is StreamNet else trace_model(model)
    }
    if allow_int8 and model.exports_int8:
        graphs["int8"] = quantize_graph(graphs["float32"])
    facts = facts | measure_complexity(model)
    expected = _run_test_inputs(TorchBackend(model))
    with atomic_path(path) as partial_path:
        # The float32 graph is always verified, because its tolerance is much tighter.
        for precision, graph in graphs.items():
            metadata = build_metadata(model, facts | {"precision": precision})
            onnx.helper.set_model_props(graph, metadata.to_metadata())
            partial_path.write_bytes(graph.SerializeToString())
            actual = _run_test_inputs(OnnxBackend(partial_path))
            difference = float(np.abs(actual - expected).max() / np.abs(expected).max())
            if not difference <= TOLERANCES[precision]:
                raise HushwaveError(
                    f"{path} was not written: the {precision} graph differs from PyTorch by "
                    f"{difference:.2g} of the peak; expected at most {TOLERANCES[precision]:g}"
                )
    return difference


def _run_test_inputs(backend: Backend) -> Floats:
    """Run silence, then several frame counts, to expose NaN, a frozen axis or unused state."""
    rng = np.random.default_rng(0)
    noisy, enhanced = np.zeros((2, max(_TEST_FRAME_COUNTS), 2, backend.framing.bins), np.float32)
    runner, outputs = backend.create_runner(noisy, enhanced, live=True), []
    for frame_count in _TEST_FRAME_COUNTS:
        runner(frame_count)
        outputs.append(enhanced[:frame_count].copy())
        noisy[:] = rng.standard_normal(noisy.shape) * rng.lognormal(0, 1.5, (len(noisy), 1, 1))
    return np.concatenate(outputs)
