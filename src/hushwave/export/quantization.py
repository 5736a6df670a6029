"""Int8 quantization of the large matrix products and convolutions of an ONNX graph.

Weights get one scale per output channel. Activations get one scale per tensor, computed at run
time, so no calibration data is needed. Everything between the products stays in float32.
"""

import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import onnxscript.optimizer
from onnx_ir.passes.common import (
    CommonSubexpressionEliminationPass,
    NameFixPass,
    RemoveUnusedNodesPass,
    TopologicalSortPass,
)

from hushwave.export.dft_convolution import TAP_COUNTS, add_dft_convolution
from hushwave.export.graph_passes import get_constant
from hushwave.export.graph_rewriter import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    GraphRewriter,
    get_only_consumer,
    is_transpose,
    replace_value,
)
from hushwave.runtime.onnx_backend import DISABLED_OPTIMIZERS, OPTIMIZED_GRAPH_NAME

CONTRIB_DOMAIN = "com.microsoft"
"""The domain of the fused operators of ONNX Runtime."""
WEIGHT_LIMIT = 64
"""Without VNNI, x86 sums two products in 16 bits with saturation: 2 × 255 × 64 < 2¹⁵."""
MIN_CHANNELS = 64
"""With fewer inputs or outputs per product, the conversions cost more than int8 saves."""
MAX_PATCH_SIZE = 1_024
"""Larger patches are gathered one output row at a time, so that they stay in the cache."""


class _Geometry(NamedTuple):
    """The kernel size and the attributes of a `Conv` node."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]


def quantize_graph(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy of `proto` in which the large products with constant weights are int8."""
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    # The exporter leaves large quaternion weights unexpanded, and so their batch norms unfused.
    onnxscript.optimizer.optimize(model, input_size_limit=2**31, output_size_limit=2**31)
    quantizer = _Quantizer(model.graph)
    for node in list(model.graph):
        if node.op_type in ("MatMul", "Conv"):
            quantizer.quantize_node(node)
    model.opset_imports[CONTRIB_DOMAIN] = 1
    for graph_pass in (
        TopologicalSortPass,
        RemoveUnusedNodesPass,
        NameFixPass,
        CommonSubexpressionEliminationPass,
    ):
        graph_pass()(model)
    return _apply_runtime_fusions(ir.to_proto(model))


def _apply_runtime_fusions(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Apply ONNX Runtime's hardware-independent optimizations, which dominate the loading time."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as directory:
        options.optimized_model_filepath = str(Path(directory, "model.onnx"))
        ort.InferenceSession(
            proto.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=DISABLED_OPTIMIZERS,
        )
        # The saved model imports every domain of this release, which older ones would reject.
        proto.graph.CopyFrom(onnx.load(options.optimized_model_filepath).graph)
    proto.graph.ClearField("value_info")
    proto.graph.name = OPTIMIZED_GRAPH_NAME
    return proto


def quantize_weight(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert a matrix of (inputs, outputs) to int8 values and one scale per output."""
    scale = np.maximum(np.abs(weight).max(0), 1e-20) / WEIGHT_LIMIT
    return np.round(weight / scale).astype(np.int8), scale.astype(np.float32)


def _get_channel_parts(output: ir.Value, channel_axis: int) -> list[ir.Value]:
    """Return the parts of `output` if its only consumer splits its channels, else `output`."""
    split = get_only_consumer(output, "Split")
    if split and output.shape is not None:
        axis = split.attributes.get_int("axis", 0)
        if (axis - channel_axis) % len(output.shape) == 0:
            return list(split.outputs)
    return [output]


def _get_constant_operand(value: ir.Value, op_type: str) -> tuple[ir.Value, np.ndarray | None]:
    """If only `op_type`(value, constant) reads `value`, return its output and the constant."""
    node = get_only_consumer(value, op_type)
    return (node.outputs[0], get_constant(node.inputs[1])) if node else (value, None)


class _Quantizer(GraphRewriter):
    def __init__(self, graph: ir.Graph) -> None:
        super().__init__(graph)
        self._patch_indices: dict[tuple[Any, ...], tuple[ir.Value, ir.Value]] = {}

    def quantize_node(self, node: ir.Node) -> None:
        weight = get_constant(node.inputs[1])
        if weight is None or weight.dtype != np.float32:
            return
        if node.op_type == "MatMul" and weight.ndim == 2 and min(weight.shape) >= MIN_CHANNELS:
            self._quantize_matmul(node, weight)
        elif (
            node.op_type == "Conv"
            and weight.ndim == 4
            and min(len(weight), weight[0].size) >= MIN_CHANNELS
            and node.attributes.get_int("group", 1) == 1
        ):
            self._quantize_convolution(node, weight)

    def _quantize_matmul(self, node: ir.Node, weight: np.ndarray) -> None:
        output, bias = node.outputs[0], np.zeros(weight.shape[1], np.float32)
        total, addend = _get_constant_operand(output, "Add")
        if addend is not None and addend.shape == bias.shape:
            output, bias = total, addend
        scaled, factor = _get_constant_operand(output, "Mul")
        if factor is not None and factor.shape in ((), bias.shape):
            output, weight, bias = scaled, factor * weight, factor * bias
        operands = self.add_multi_output_node("DynamicQuantizeLinear", 3, node.inputs[0])
        parts = _get_channel_parts(output, -1)
        products = self._add_products(operands, weight, bias, parts, -1)
        for part, product in zip(parts, products, strict=True):
            replace_value(part, product)

    def _quantize_convolution(self, node: ir.Node, weight: np.ndarray) -> None:
        image: Any = node.inputs[0]
        x = self.add_channels_last_view(image)
        output, channel_axis = node.outputs[0], 1
        consumer = get_only_consumer(output, "Transpose")
        if consumer and is_transpose(consumer, TO_CHANNELS_LAST):
            output, channel_axis = consumer.outputs[0], -1
        matrix = weight.transpose(2, 3, 1, 0).reshape(-1, len(weight))
        bias = get_constant(node.inputs[2]) if len(node.inputs) > 2 else None
        bias = np.zeros(len(weight), np.float32) if bias is None else bias
        geometry = _Geometry(
            weight.shape[2:],
            tuple(node.attributes.get_ints("strides", (1, 1))),
            tuple(node.attributes.get_ints("dilations", (1, 1))),
            tuple(node.attributes.get_ints("pads", (0, 0, 0, 0))),
        )
        tap_count = weight.shape[3]
        dft_geometry = (1, tap_count), (1, 1), (1, 1), (0, (tap_count - 1) / 2) * 2
        if tap_count in TAP_COUNTS and geometry == dft_geometry:
            # ONNX Runtime does not constant-fold this node, so the file holds no float32 spectra.
            kernel = self.add_node("DequantizeLinear", *quantize_weight(matrix))
            product = add_dft_convolution(self, x, kernel, weight.shape)
            parts, products = [output], [self.add_node("Add", product, bias)]
        else:
            parts = _get_channel_parts(output, channel_axis)
            products = self._add_patch_products(
                x,
                tuple(image.shape),
                geometry,
                lambda operands: self._add_products(operands, matrix, bias, parts, channel_axis),
            )
        for part, product in zip(parts, products, strict=True):
            if channel_axis == 1:
                product = self.add_node("Transpose", product, perm=TO_CHANNELS_FIRST)
            replace_value(part, product)

    def _add_patch_products(
        self,
        x: ir.Value,
        image_shape: tuple[Any, ...],
        geometry: _Geometry,
        add_products: Callable[[Sequence[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """A convolution is one matrix product over the patches of its channels-last input."""
        add = self.add_node
        x, scale, zero_point = self.add_multi_output_node("DynamicQuantizeLinear", 3, x)
        if any(geometry.pads):
            x = add("Pad", x, geometry.pads, zero_point, [1, 2])
        batch_size, channel_count, *size = image_shape
        key = batch_size, *size, geometry
        if key not in self._patch_indices:
            self._patch_indices[key] = self.add_patch_indices(
                x, geometry.kernel, geometry.strides, geometry.dilations
            )
        indices, output_shape = self._patch_indices[key]
        pixels = add("Reshape", x, [-1, channel_count])
        patch_size = channel_count * math.prod(geometry.kernel)

        def add_body(indices: ir.Value) -> list[ir.Value]:
            patches = add("Reshape", add("Gather", pixels, indices), [-1, patch_size])
            return add_products((patches, scale, zero_point))

        is_large = patch_size > MAX_PATCH_SIZE
        products = self.add_scan(add_body, indices) if is_large else add_body(indices)
        return [add("Reshape", product, output_shape) for product in products]

    def _add_products(
        self,
        operands: Sequence[ir.Value],
        weight: np.ndarray,
        bias: np.ndarray,
        parts: list[ir.Value],
        channel_axis: int,
    ) -> list[ir.Value]:
        """Add one product for the channels of each of `parts`, which saves a copy in Split."""
        x, scale, zero_point = operands
        sizes = [part.shape[channel_axis] for part in parts[:-1]]  # type: ignore[index]
        products = []
        for columns in np.split(np.arange(len(bias)), np.array(sizes, int).cumsum()):
            values, weight_scale = quantize_weight(weight[:, columns])
            inputs = x, values, scale, weight_scale, zero_point, None, bias[columns]
            products.append(self.add_node("MatMulIntegerToFloat", *inputs, domain=CONTRIB_DOMAIN))
        return products
