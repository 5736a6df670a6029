"""Inspection of an ONNX graph, and insertion of the nodes that replace some of its values."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def get_only_consumer(value: ir.Value, op_type: str) -> ir.Node | None:
    """Return the node of `op_type` that reads `value`, if nothing else does."""
    consumers = value.consumers()
    is_match = len(consumers) == 1 and consumers[0].op_type == op_type
    return consumers[0] if is_match and not value.is_graph_output() else None


def is_transpose(node: ir.Node | None, permutation: tuple[int, ...]) -> bool:
    """Return whether `node` is a `Transpose` with this `permutation`."""
    return (
        node is not None
        and node.op_type == "Transpose"
        and tuple(node.attributes.get_ints("perm", ())) == permutation
    )


def replace_value(old: ir.Value, new: ir.Value) -> None:
    """Make all consumers of `old` read `new`."""
    new.shape, new.type = old.shape, old.type
    old.replace_all_uses_with(new, replace_graph_outputs=True)


class GraphRewriter:
    """Appends nodes to a graph, which must be sorted afterwards."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = self._current_graph = graph
        self._constants: dict[tuple[Any, ...], ir.Value] = {}

    def add_node(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Append a node with one output. Inputs other than values and None become constants."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: Any, domain: str = "", **attributes: Any
    ) -> Sequence[ir.Value]:
        """Like `add_node`, for an operator with `output_count` outputs."""
        values = [
            x if x is None or isinstance(x, ir.Value) else self._add_constant(np.asarray(x))
            for x in inputs
        ]
        node = ir.node(op_type, values, attributes, domain=domain, num_outputs=output_count)
        self._current_graph.append(node)
        return node.outputs

    def add_scan(
        self, add_body: Callable[[ir.Value], list[ir.Value]], indices: ir.Value
    ) -> Sequence[ir.Value]:
        """Apply the nodes of `add_body` to each row of `indices`, and stack their outputs."""
        row = ir.val("row_indices", ir.DataType.INT64)
        self._current_graph = body = ir.Graph([row], [], nodes=[], name="row_products")
        for output in add_body(row):
            output.dtype = ir.DataType.FLOAT
            body.outputs.append(output)
        self._current_graph = self._graph
        return self.add_multi_output_node(
            "Scan", len(body.outputs), indices, body=body, num_scan_inputs=1
        )

    def add_channels_last_view(self, image: ir.Value) -> ir.Value:
        """Return (batch, channels, height, width) as (batch, height, width, channels)."""
        if is_transpose(producer := image.producer(), TO_CHANNELS_FIRST):
            return producer.inputs[0]  # type: ignore[union-attr, return-value]
        return self.add_node("Transpose", image, perm=TO_CHANNELS_LAST)

    def add_patch_indices(
        self, x: ir.Value, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
    ) -> tuple[ir.Value, ir.Value]:
        """Index the pixels of each patch in the padded `x`, of (batch, height, width, channels).

        Returns:
            Flat pixel indices of (batch × output height, output width × kernel size), and the
            shape (batch, output height, output width, -1).
        """
        add = self.add_node
        shape = add("Shape", x)
        batch_size, height, width = (add("Gather", shape, axis) for axis in range(3))
        rows, columns = (
            add("Range", 0, add("Sub", size, (count - 1) * dilation), stride)
            for size, count, stride, dilation in zip(
                (height, width), kernel, strides, dilations, strict=True
            )
        )
        sizes = add("Unsqueeze", batch_size, [0]), add("Shape", rows), add("Shape", columns), [-1]
        # The index of a pixel is (batch index × height + row) × width + column. The large sum is
        # last, because a broadcast is slow along a short axis.
        row_taps, column_taps = np.indices(kernel).reshape(2, -1) * np.reshape(dilations, (2, 1))
        taps = add("Add", add("Mul", width, row_taps), column_taps)
        offsets = add("Reshape", add("Add", add("Unsqueeze", columns, [1]), taps), [-1])
        first_rows = add("Range", 0, add("Mul", batch_size, height), height)
        rows = add("Reshape", add("Add", add("Unsqueeze", first_rows, [1]), rows), [-1, 1])
        return add("Add", add("Mul", rows, width), offsets), add("Concat", *sizes, axis=0)

    def _add_constant(self, array: np.ndarray) -> ir.Value:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            name = f"rewriter_constant_{len(self._constants)}"
            tensor = ir.tensor(array.copy(order="C"), name=name)
            self._constants[key] = ir.val(name, tensor.dtype, array.shape, const_value=tensor)
            self._graph.register_initializer(self._constants[key])
        return self._constants[key]
