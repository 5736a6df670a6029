"""Rewrites that remove nodes from an exported graph. With one frame per call, each node counts."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx.inliner
import onnx_ir as ir
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, RemoveUnusedNodesPass

from hushwave.nn.onnx_functions import DOMAIN, FUNCTIONS

_RESHAPE_OPERATORS = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")


def optimize_graph(model: ir.Model) -> onnx.ModelProto:
    """Simplify `model` in place, inline `FUNCTIONS`, and return it without debug metadata."""
    for node in list(model.graph):
        if node.op_type in _RESHAPE_OPERATORS:
            _merge_reshapes(node)
        elif node.op_type == "Pow" and _get_scalar(node.inputs[1]) == 2:
            node.op_type = "Mul"
            node.replace_input_with(1, node.inputs[0])
        elif node.op_type == "Mul" and (factor := node.inputs[1]):
            _fuse_reciprocal(node, factor)
        elif node.op_type == "PRelu" and (slope := _get_scalar(node.inputs[1])) is not None:
            node.op_type = "LeakyRelu"  # ONNX Runtime fuses LeakyRelu into a convolution.
            node.attributes["alpha"] = ir.AttrFloat32("alpha", slope)
            node.resize_inputs(1)
    RemoveUnusedNodesPass()(model)
    CommonSubexpressionEliminationPass()(model)
    proto = ir.to_proto(model)
    proto.functions.extend(map(onnx.parser.parse_function, FUNCTIONS))
    proto = onnx.inliner.inline_local_functions(proto)
    proto.ClearField("functions")
    opsets = [opset for opset in proto.opset_import if opset.domain != DOMAIN]
    proto.ClearField("opset_import")
    proto.opset_import.extend(opsets)
    _strip_debug_metadata(proto.graph)
    return proto


def get_constant(value: ir.Value | None) -> np.ndarray | None:
    """Return the contents of `value` if it is an initializer or a constant, else None."""
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else tensor.numpy()


def _get_scalar(value: ir.Value | None) -> float | None:
    array = get_constant(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def _fuse_reciprocal(product: ir.Node, factor: ir.Value) -> None:
    """Rewrite x × (1 / y) as x / y."""
    if (producer := factor.producer()) and producer.op_type == "Reciprocal":
        product.op_type = "Div"
        product.replace_input_with(1, producer.inputs[0])


def _iterate_reshape_sources(value: ir.Value) -> Iterator[ir.Value]:
    """Yield the values of which `value` is a reshape, nearest first."""
    while (node := value.producer()) and node.op_type in _RESHAPE_OPERATORS and node.inputs[0]:
        value = node.inputs[0]
        yield value


def _merge_reshapes(node: ir.Node) -> None:
    """Bypass a chain of reshapes that has no effect, or replace it by a single reshape."""
    output = node.outputs[0]
    if output.shape is None:
        return
    sources = list(_iterate_reshape_sources(output))
    equal_sources = [source for source in sources if source.shape == output.shape]
    if equal_sources and not output.is_graph_output():
        output.replace_all_uses_with(equal_sources[-1])
    elif sum(not isinstance(size, int) for size in output.shape) <= 1:
        # A constant target shape also removes the nodes that computed the shape.
        sizes = [size if isinstance(size, int) else -1 for size in output.shape]
        name = f"{output.name}_shape"
        shape = ir.Value(name=name, const_value=ir.tensor(np.array(sizes, np.int64), name=name))
        assert node.graph is not None
        node.graph.register_initializer(shape)
        node.op_type = "Reshape"
        node.attributes.clear()
        node.resize_inputs(2)
        node.replace_input_with(0, sources[-1])
        node.replace_input_with(1, shape)


def _strip_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which contain paths of the exporting machine."""
    ports = *graph.input, *graph.output
    for message in (graph, *graph.node, *ports, *graph.value_info, *graph.initializer):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
