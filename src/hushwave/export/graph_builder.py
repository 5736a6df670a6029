"""Construction of ONNX graphs from operator calls, with nested `If` branches."""

import itertools
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

Value = str
"""The name of a tensor in the graph."""


class GraphBuilder:
    """Appends nodes to the main graph, or to the branch that `add_if` is building."""

    def __init__(self) -> None:
        self.main_graph = self._current_graph = onnx.GraphProto(name="model")
        self._names = (f"t{index}" for index in itertools.count())
        self._shared_constants: dict[bytes, Value] = {}

    def add_node(self, op_type: str, *inputs: Value | ArrayLike, **attributes: Any) -> Value:
        """Append a node with one output. Inputs other than names become constants."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: Value | ArrayLike, **attributes: Any
    ) -> list[Value]:
        """Like `add_node`, for an operator with `output_count` outputs."""
        # Shape inference and the layout optimization of Conv read only a branch's own constants.
        is_shared = op_type in ("Gemm", "LSTM")
        names = [x if isinstance(x, str) else self._add_constant(x, is_shared) for x in inputs]
        outputs = list(itertools.islice(self._names, output_count))
        node = onnx.helper.make_node(op_type, names, outputs, f"node_{outputs[0]}", **attributes)
        self._current_graph.node.append(node)
        return outputs

    def add_if(
        self,
        condition: Value,
        add_then_nodes: Callable[[], Sequence[Value]],
        add_else_nodes: Callable[[], Sequence[Value]],
    ) -> list[Value]:
        """Append an `If` node. Each callable adds a branch's nodes and returns float32 outputs."""
        parent_graph = self._current_graph
        branches: dict[str, Any] = {}
        for name, add_nodes in (("then_branch", add_then_nodes), ("else_branch", add_else_nodes)):
            branch = branches[name] = self._current_graph = onnx.GraphProto(name=next(self._names))
            for output in add_nodes():
                port = onnx.helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
                branch.output.append(port)
        self._current_graph = parent_graph
        return self.add_multi_output_node("If", len(branch.output), condition, **branches)

    def _add_constant(self, value: ArrayLike, is_shared: bool) -> Value:
        array = np.asarray(value)
        tensor = onnx.numpy_helper.from_array(
            array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        )
        key = tensor.SerializeToString()
        if is_shared and key in self._shared_constants:
            return self._shared_constants[key]
        tensor.name = next(self._names)
        (self.main_graph if is_shared else self._current_graph).initializer.append(tensor)
        if is_shared:
            self._shared_constants[key] = tensor.name
        return tensor.name


def add_name_prefix(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """Return a copy of `graph` with `prefix` before every tensor and node name.

    `onnx.compose.add_prefix_graph` misses the outer names that a nested branch reads.
    """
    graph = deepcopy(graph)
    pending_graphs = [graph]
    while pending_graphs:
        current = pending_graphs.pop()
        ports: list[Any] = [*current.input, *current.output, *current.value_info]
        for message in (*ports, *current.initializer, *current.node):
            message.name = message.name and prefix + message.name
        for node in current.node:
            for names in (node.input, node.output):
                names[:] = [name and prefix + name for name in names]
            pending_graphs += (x.g for x in node.attribute if x.HasField("g"))
    return graph
