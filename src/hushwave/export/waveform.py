"""Export of a verified waveform graph, for programs in other languages."""

import json
from os import PathLike
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from hushwave.atomic import write_atomically
from hushwave.audio import Floats
from hushwave.enhancer import Enhancer
from hushwave.errors import HushwaveError
from hushwave.export.waveform_graph import METADATA_KEY, build_waveform_model
from hushwave.runtime.model_file import find_model
from hushwave.runtime.samples import check_format

TOLERANCE = 1e-3
"""Relative to the output's peak. Float32 rounding is about 1e-6; a wrong graph is near 1."""


def run_waveform_model(serialized: bytes, audio: Floats) -> Floats:
    """Enhance mono `audio` with a serialized waveform graph, keeping shape and timing."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(serialized, options, providers=["CPUExecutionProvider"])
    metadata = json.loads(session.get_modelmeta().custom_metadata_map[METADATA_KEY])
    hop, delay = metadata["hop_samples"], metadata["delay_samples"]
    samples = np.pad(audio, (0, delay + -len(audio) % hop)).reshape(-1, hop)
    state = np.zeros(metadata["state_size"], np.float32)
    (output,) = session.run(["clean"], {"samples": samples, "state": state})
    return output.ravel()[delay : delay + len(audio)]


def export_waveform(model: str | PathLike[str], path: Path, rate: int) -> float:
    """Write a model's waveform graph, after verifying that it matches the runtime.

    Args:
        model: A bundled name or an .onnx file.
        path: The output file.
        rate: The sample rate in Hz.

    Returns:
        The largest difference from the runtime's output, relative to that output's peak.

    Raises:
        HushwaveError: If `rate` or `model` is invalid, the model is not causal, or the
            difference exceeds `TOLERANCE`.
    """
    check_format(rate, 1)
    enhancer = Enhancer(model)
    if not enhancer.framing.causal:
        raise HushwaveError("a waveform graph requires a causal model, such as stream")
    spectral = onnx.load_model_from_string(find_model(model).read_bytes())
    serialized = build_waveform_model(spectral, enhancer.framing, rate).SerializeToString()

    # Noise, with a harmonic burst that the model passes and a gap of digital silence.
    time_s = np.arange(rate) / rate
    noise = np.random.default_rng(0).normal(0, 0.02, rate)
    burst = (abs(time_s - 0.7) < 0.15) * (time_s * (90 + 50 * time_s) % 1 - 0.5)
    audio = ((noise + burst) * (abs(time_s - 0.3) > 0.1)).astype(np.float32)
    expected, actual = enhancer.enhance(audio, rate), run_waveform_model(serialized, audio)
    difference = float(np.abs(actual - expected).max() / np.abs(expected).max())
    if not difference <= TOLERANCE:
        raise HushwaveError(
            f"the waveform graph differs from the runtime by {difference:.2g} of the peak, so it "
            "was not written; please report this with your onnx and onnxruntime versions"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, serialized)
    return difference
