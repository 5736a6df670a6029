"""Conversion of a PyTorch module to an ONNX graph."""

import logging
import warnings
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from hushwave.errors import HushwaveError
from hushwave.export.graph_passes import optimize_graph
from hushwave.models.base import SpectralModel
from hushwave.nn.recurrent import convert_recurrent_layers

OPSET = 18

# Tracing freezes an axis of size one, and no pooling reduces these sizes to one.
_TRACED_FRAME_COUNT = 1_201
_TRACED_BATCH_SIZE = 3


class _ModelAdapter(nn.Module):
    """Takes the state as one list, and a spectrum with or without the batch axis."""

    def __init__(self, model: SpectralModel) -> None:
        super().__init__()
        self.model = deepcopy(model)
        convert_recurrent_layers(self.model)

    def forward(self, spectrum: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        if spectrum.ndim == 4:
            return self.model(spectrum, *state)
        spectrum, *state = self.model(spectrum.unsqueeze(1), *state)
        return spectrum.squeeze(1), *state


def trace_graph(
    module: nn.Module,
    arguments: tuple[Any, ...],
    dynamic_shapes: tuple[Any, ...] | None,
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    """Trace `module(*arguments)` in evaluation mode, and optimize the graph.

    Raises:
        HushwaveError: If PyTorch cannot export the module with these `dynamic_shapes`.
    """
    for logger_name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                arguments,
                input_names=input_names,
                output_names=output_names,
                dynamic_shapes=dynamic_shapes,
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise HushwaveError(f"PyTorch cannot export the model to ONNX: {cause}") from error
    assert program is not None
    return optimize_graph(program.model)


def trace_model(model: SpectralModel) -> onnx.ModelProto:
    """Return the graph from (`spectrum`, states) to (`clean`, next states), for any frame count.

    The spectra of a non-causal model are (frames, 2, bins). Those of a causal model are (frames,
    batch, 2, bins), and the batch-dependent axis of each state is named "batch" or "N*batch".
    """
    adapter, bin_count = _ModelAdapter(model), model.framing.bins
    state_shapes = model.get_state_shapes(1)
    names = ["spectrum", *state_shapes], ["clean", *(f"next_{name}" for name in state_shapes)]

    def trace_ports(shapes: list[Sequence[int]], axis_names: list[dict[int, str]]) -> Any:
        spectrum, *state = map(torch.ones, shapes)
        axes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) or None for axes in axis_names]
        proto = trace_graph(adapter, (spectrum, state), (axes[0], axes[1:]), *names)
        for ports in (proto.graph.input, proto.graph.output):
            for port, port_axis_names in zip(ports, axis_names, strict=True):
                for axis, name in port_axis_names.items():
                    port.type.tensor_type.shape.dim[axis].dim_param = name
        return proto

    if not model.framing.causal:
        return trace_ports(
            [(_TRACED_FRAME_COUNT, 2, bin_count), *state_shapes.values()],
            [{0: "frames"}, *({} for _ in state_shapes)],
        )
    batch_shapes = model.get_state_shapes(_TRACED_BATCH_SIZE)
    state_axis_names = [
        {
            axis: "batch" if size == 1 else f"{size}*batch"
            for axis, size in enumerate(shape)
            if size != batch_shapes[name][axis]
        }
        for name, shape in state_shapes.items()
    ]
    return trace_ports(
        [(_TRACED_FRAME_COUNT, _TRACED_BATCH_SIZE, 2, bin_count), *batch_shapes.values()],
        [{0: "frames", 1: "batch"}, *state_axis_names],
    )
