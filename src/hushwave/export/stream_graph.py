"""The ONNX graph of `StreamNet`, written by operator, which is faster than a traced graph.

It computes `StreamNet.forward` with fewer nodes and multiplications. Between the convolutions,
activations are ordered (bands, frames × batch, channels), so that each product across bands or
across channels is one `Gemm`, which includes the residual sum or the activation function.
"""

import math
from copy import deepcopy
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike, NDArray
from torch import nn

from hushwave.export.graph_builder import GraphBuilder, Value
from hushwave.export.tracing import OPSET
from hushwave.models.stream_net import (
    BIN_COUNT,
    BINS_PER_SUBBAND,
    NOVELTY_FLOOR,
    SUBBAND_COUNT,
    StreamNet,
)

Weights = dict[str, NDArray[np.float64]]

_NARROWBAND_BIN_COUNT = BIN_COUNT // 2 + 1
"""The bins of 8 kHz audio."""
_NARROWBAND_SUBBAND_COUNT = SUBBAND_COUNT // 2 + 4
"""The encoder's output depends on those bins in 34 subbands. Above them it is one constant vector,
and another in the last subband, next to the padding. One subband stands for each of the two."""


class _InputSize(Enum):
    """The cases for which the graph has separate branches."""

    SINGLE_FRAME = auto()
    """One frame of one stream."""
    BATCH = auto()
    """One frame of any number of streams."""
    SEQUENCE = auto()
    """Any number of frames and streams."""


def build_stream_graph(model: StreamNet) -> onnx.ModelProto:
    """Return a graph with the spectrum ports of `trace_model`, and with its own state layout."""
    graph, options = GraphBuilder(), model.options
    state_shapes: dict[str, list[Any]] = {
        "frame_count": [1, "batch", 1, 1],
        "bin_sums": [1, "batch", 1, BIN_COUNT],
        **{f"previous_{i}": [1, "batch", 2, BIN_COUNT] for i in range(model.delay_frames)},
        **{
            f"{name}_{i}": [options.bands, f"{options.width}*batch"]
            for i in range(options.blocks)
            for name in ("hidden", "cell")
        },
    }
    weights = _extract_weights(model)
    add_single_frame, add_batch, add_sequence = (
        _Branch(graph, model, weights, size).add_model for size in _InputSize
    )

    def add_size_test(axis: int) -> Value:
        size = graph.add_node("Shape", "spectrum", start=axis, end=axis + 1)
        return graph.add_node("Equal", size, [1])

    # In a session with static shapes, ONNX Runtime replaces these nodes by the selected branch.
    graph.add_if(
        add_size_test(0),
        partial(graph.add_if, add_size_test(1), add_single_frame, add_batch),
        add_sequence,
    )
    proto = graph.main_graph
    proto.node[-1].output[:] = ["clean", *(f"next_{name}" for name in state_shapes)]
    input_shapes: dict[str, list[Any]] = {
        "spectrum": ["frames", "batch", 2, BIN_COUNT]
    } | state_shapes
    for ports, names in ((proto.input, input_shapes), (proto.output, proto.node[-1].output)):
        for name, shape in zip(names, input_shapes.values(), strict=True):
            ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return onnx.helper.make_model_gen_version(
        proto, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
    )


def _extract_weights(model: StreamNet) -> Weights:
    """Return the parameters, with each batch norm folded into STAGE.weight and STAGE.bias."""
    model = deepcopy(model).to("cpu", torch.float64).eval()
    for name in model.stages:
        convolution, norm, _ = model.get_submodule(name).children()
        setattr(model, name, nn.utils.fuse_conv_bn_eval(convolution, norm))  # type: ignore[type-var, arg-type]
    return {name: parameter.detach().numpy() for name, parameter in model.named_parameters()}


class _Branch:
    """Adds the nodes of the model for one `_InputSize`."""

    def __init__(
        self, graph: GraphBuilder, model: StreamNet, weights: Weights, size: _InputSize
    ) -> None:
        self._graph, self._model, self._weights, self._size = graph, model, weights, size
        self._add_node = graph.add_node
        self._band_count, self._width = model.options.bands, model.options.width

    def add_model(self) -> list[Value]:
        """Return the enhanced spectrum and the next states."""
        add = self._add_node
        # Here and below, a product with ones is faster than ONNX Runtime's reductions.
        magnitude = add("Sqrt", add("MatMul", np.ones((1, 2)), add("Mul", "spectrum", "spectrum")))
        features, feature_state = self._add_features(magnitude)
        add_network = partial(self._add_network, features)
        if self._size is _InputSize.BATCH:
            # Telephone audio needs only the lower subbands. The result is the same.
            is_upper_bin = np.arange(BIN_COUNT)[:, None] >= _NARROWBAND_BIN_COUNT
            upper_sum = add("ReduceSum", add("MatMul", magnitude, is_upper_bin), keepdims=0)
            gain, *lstm_state = self._graph.add_if(
                add("Equal", upper_sum, 0.0),
                partial(add_network, _NARROWBAND_SUBBAND_COUNT),
                partial(add_network, SUBBAND_COUNT),
            )
        else:
            gain, *lstm_state = add_network(SUBBAND_COUNT)
        return [add("Mul", "spectrum", add("Mul", gain, gain)), *feature_state, *lstm_state]

    def _add_features(self, magnitude: Value) -> tuple[Value, list[Value]]:
        """Return the features, as (frames × batch, 1, 6, bins), and their next states.

        They are those of `compute_features`, with two differences that the stem's kernel
        absorbs: `level` is divided by `NOVELTY_FLOOR`, and each part of the phase advance is two
        products that are not yet summed.
        """
        add = self._add_node
        compressed = add("Sqrt", add("Sqrt", magnitude))
        has_signal = add("Sign", add("MatMul", compressed, np.ones((BIN_COUNT, 1))))
        # The factor 1 - decay of the running means cancels in their ratios.
        frame_count, next_frame_count = self._add_running_sum(has_signal, "frame_count")
        bin_sums, next_bin_sums = self._add_running_sum(compressed, "bin_sums")
        floor = add("MatMul", bin_sums, np.full((BIN_COUNT, 1), NOVELTY_FLOOR / BIN_COUNT))
        floor = add("Clip", floor, 1e-12)
        numerator = add("Mul", compressed, frame_count)
        level = add("Div", numerator, floor)
        novelty = add("Div", numerator, add("Add", bin_sums, floor))
        scale = add("Div", add("Sqrt", novelty), add("Clip", magnitude, 1e-20))
        scaled = add("Mul", "spectrum", scale)
        delayed, previous = self._add_delay(scaled)
        swapped = add("Gather", delayed, [1, 0], axis=2)
        products = add("Mul", scaled, delayed), add("Mul", scaled, swapped)
        features = add("Concat", level, novelty, *products, axis=2)
        features = self._add_batch_reshape(features, -1, 1, 6, BIN_COUNT)
        return features, [next_frame_count, next_bin_sums, *previous]

    def _add_running_sum(self, x: Value, state: Value) -> tuple[Value, Value]:
        """Return y[t] = decay · y[t-1] + x[t] for every frame, and for the last frame."""
        add, decay = self._add_node, self._model.decay
        if self._size is not _InputSize.SEQUENCE:
            sums = add("Add", add("Mul", state, decay), x)
            return sums, sums
        terms = add("Concat", state, x, axis=0)
        index = add("Range", 0, add("Squeeze", add("Shape", terms, end=1)), 1)
        index = add("Cast", index, to=onnx.TensorProto.FLOAT)
        lag = add("Sub", add("Unsqueeze", add("Slice", index, [1], [2**31]), [1]), index)
        matrix = add("Trilu", add("Exp", add("Mul", lag, math.log(decay))), 1, upper=0)
        sums = add("Reshape", add("MatMul", matrix, add("Flatten", terms)), add("Shape", x))
        return sums, add("Gather", sums, [-1])

    def _add_delay(self, x: Value) -> tuple[Value, list[Value]]:
        """Return `x` delayed by `delay_frames`, and the next `previous` states."""
        add, delay = self._add_node, self._model.delay_frames
        previous = [f"previous_{i}" for i in range(delay)]
        if self._size is not _InputSize.SEQUENCE:
            return previous[0], [*(add("Identity", name) for name in previous[1:]), x]
        history = add("Concat", *previous, x, axis=0)
        next_previous = [add("Gather", history, [i]) for i in range(-delay, 0)]
        return add("Slice", history, [0], [-delay]), next_previous

    def _add_network(self, features: Value, subband_count: int) -> list[Value]:
        """Return the square root of the gain, and the next LSTM states."""
        add, weights, channels = self._add_node, self._weights, self._model.options.channels
        to_bands, from_bands = weights["to_bands"], weights["from_bands"][:subband_count]
        if omitted_bin_count := (SUBBAND_COUNT - subband_count) * BINS_PER_SUBBAND:
            features = add("Slice", features, [0], [-omitted_bin_count], [3])
            to_bands = np.add.reduceat(to_bands, [*range(subband_count - 1), SUBBAND_COUNT - 1], 1)

        level, novelty, real, imaginary = np.split(weights["stem.weight"], 4, 1)
        rows = NOVELTY_FLOOR * level, novelty, real, real, -imaginary, imaginary
        subbands = self._add_convolution(features, "stem", np.concatenate(rows, 2))
        encoded = add("Reshape", self._add_convolution(subbands, "encoder"), [-1, subband_count])
        x, lstm_state = self._add_blocks(add("Gemm", to_bands, encoded, transB=1))
        x = add("Gemm", x, from_bands.T, encoded, transA=1)
        x = self._add_convolution(add("Reshape", x, [-1, channels, 1, subband_count]), "decoder")
        x = self._add_convolution(add("Add", x, subbands), "refiner")
        x = add("Conv", x, weights["head.weight"][..., None, None], weights["head.bias"])
        gain = add("Transpose", add("Sigmoid", x), perm=[0, 2, 3, 1])

        shape: Any = [1, -1, 1, subband_count * BINS_PER_SUBBAND]
        if self._size is _InputSize.SEQUENCE:
            shape = add("Concat", add("Shape", "spectrum", end=1), shape[1:], axis=0)
        gain = add("Reshape", gain, shape)
        if omitted_bin_count:
            gain = add("Pad", gain, [0, omitted_bin_count], "", [3])
        return [gain, *lstm_state]

    def _add_convolution(self, x: Value, stage: str, kernel: Any = None) -> Value:
        convolution = next(self._model.get_submodule(stage).children())
        kernel = self._weights[f"{stage}.weight"] if kernel is None else kernel
        attributes: dict[str, Any] = {"strides": convolution.stride, "pads": convolution.padding}
        attributes["pads"] *= 2
        x = self._add_node("Conv", x, kernel, self._weights[f"{stage}.bias"], **attributes)
        return self._add_node("Relu", x)

    def _add_blocks(self, bands: Value) -> tuple[Value, list[Value]]:
        """Apply `widen`, the blocks and `narrow` to (bands, frames × batch × channels)."""
        add, weights, block_count = self._add_node, self._weights, self._model.options.blocks
        widen, embedding = weights["widen.weight"].T, weights["band_embedding"]
        narrow = weights["narrow.weight"].T
        lstm_input = self._add_batch_reshape(bands, -1, len(widen))
        x = add("Gemm", lstm_input, widen, self._add_band_constant(embedding))
        state: list[Value] = []
        for index in range(block_count):
            prefix = f"blocks.{index}."
            input_weight = weights[prefix + "lstm.weight_ih_l0"].T
            bias = weights[prefix + "lstm.bias_ih_l0"] + weights[prefix + "lstm.bias_hh_l0"]
            if index == 0:  # Its input is a linear function of fewer channels.
                input_weight, bias = widen @ input_weight, embedding @ input_weight + bias
            is_sequence = self._size is _InputSize.SEQUENCE
            output, *block_state = (self._add_lstm if is_sequence else self._add_lstm_step)(
                lstm_input, index, input_weight, weights[prefix + "lstm.weight_hh_l0"].T, bias
            )
            state += block_state
            x = add("Add", self._add_band_reshape(x), output)
            gate = add("Sigmoid", add("Gemm", weights[prefix + "gate"], x))
            mixed = add("Mul", add("Gemm", weights[prefix + "value"], x), gate)
            x, mixed = (self._add_batch_reshape(rows, -1, self._width) for rows in (x, mixed))
            project = weights[prefix + "project.weight"].T
            if index == block_count - 1:
                x, project = add("Gemm", x, narrow), project @ narrow
            lstm_input = x = add("Gemm", mixed, project, x)
        return self._add_band_reshape(x), state

    def _add_lstm_step(
        self, x: Value, index: int, input_weight: Any, hidden_weight: Any, bias: Any
    ) -> list[Value]:
        """Return the output, hidden state and cell state for one frame, each (bands, -1).

        Args:
            x: (bands × frames × batch, inputs).
            index: The index of the block.
            input_weight: (inputs, 4 × width), with the gates in PyTorch's order.
            hidden_weight: (width, 4 × width).
            bias: (4 × width,) or (bands, 4 × width).
        """
        add = self._add_node
        x = add("Concat", x, self._add_batch_reshape(f"hidden_{index}", -1, self._width), axis=1)
        gates = []
        for activation, gate_weight, gate_bias in zip(
            ("Sigmoid", "Sigmoid", "Tanh", "Sigmoid"),
            np.split(np.vstack([input_weight, hidden_weight]), 4, -1),
            np.split(bias, 4, -1),
            strict=True,
        ):
            addend = gate_bias if bias.ndim == 1 else self._add_band_constant(gate_bias)
            gate = add(activation, add("Gemm", x, gate_weight, addend))
            gates.append(self._add_band_reshape(gate))
        input_gate, forget_gate, candidate, output_gate = gates
        cell = add("Mul", forget_gate, f"cell_{index}")
        cell = add("Add", cell, add("Mul", input_gate, candidate))
        hidden = add("Mul", output_gate, add("Tanh", cell))
        return [hidden, hidden, cell]

    def _add_lstm(
        self, x: Value, index: int, input_weight: Any, hidden_weight: Any, bias: Any
    ) -> list[Value]:
        """Like `_add_lstm_step`, for any number of frames."""
        add, band_count = self._add_node, self._band_count
        if bias.ndim == 2:  # The operator has a single bias, so a one-hot input selects the band's.
            x = add("Concat", x, self._add_band_constant(np.eye(band_count)), axis=1)
            input_weight, bias = np.vstack([input_weight, bias]), np.zeros_like(bias[0])
        shape = add("Concat", [band_count], add("Shape", "spectrum", end=1), [-1], axis=0)
        x = add("Transpose", add("Reshape", x, shape), perm=[1, 0, 2])
        onnx_order = np.arange(4 * self._width).reshape(4, -1)[[0, 3, 1, 2]].ravel()
        output, *state = self._graph.add_multi_output_node(
            "LSTM",
            3,
            add("Reshape", x, [0, -1, len(input_weight)]),
            input_weight.T[None, onnx_order],
            hidden_weight.T[None, onnx_order],
            np.pad(bias[onnx_order], (0, len(bias)))[None],
            "",
            *(add("Reshape", f"{x}_{index}", [1, -1, self._width]) for x in ("hidden", "cell")),
            hidden_size=self._width,
        )
        output = add("Transpose", add("Reshape", output, [0, band_count, -1]), perm=[1, 0, 2])
        return [self._add_band_reshape(value) for value in (output, *state)]

    def _add_band_constant(self, values: NDArray[np.float64]) -> Value | ArrayLike:
        """Repeat the rows of (bands, n) to (bands × frames × batch, n)."""
        if self._size is _InputSize.SINGLE_FRAME:
            return values
        add = self._add_node
        repeat_count = add("ReduceProd", add("Shape", "spectrum", end=2))
        repeated = add("Expand", values[:, None], add("Concat", repeat_count, [1], axis=0))
        return add("Reshape", repeated, [-1, values.shape[1]])

    def _add_band_reshape(self, x: Value) -> Value:
        return self._add_batch_reshape(x, self._band_count, -1)

    def _add_batch_reshape(self, x: Value, *shape: int) -> Value:
        """Add a reshape that only moves frames × batch to another axis, unless that is one."""
        return x if self._size is _InputSize.SINGLE_FRAME else self._add_node("Reshape", x, shape)
