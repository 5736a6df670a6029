"""Recurrent layers that run in float32 under CUDA autocast, and export for any length.

PyTorch 2.11 exports `nn.LSTM` and `nn.GRU` with a fixed sequence length. These subclasses emit one
ONNX node per layer instead.
"""

from typing import Any

import torch
from torch import Tensor, nn

_ONNX_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


class _ExportableRecurrence(nn.RNNBase):
    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if torch.onnx.is_in_onnx_export():
            return self._emit_onnx_nodes(input, hx)
        if not input.is_cuda:
            return super().forward(input, hx)
        # CUDA autocast runs cuDNN's recurrent layers in float16 even if it is set to bfloat16, and
        # without loss scaling their gradients underflow.
        with torch.autocast("cuda", enabled=False):
            dtype = self.get_parameter("weight_ih_l0").dtype
            return super().forward(input.to(dtype).contiguous(), hx)

    def _emit_onnx_nodes(self, x: Tensor, state: Any) -> Any:
        x = x.transpose(0, 1) if self.batch_first else x
        is_lstm, direction_count = self.mode == "LSTM", 1 + self.bidirectional
        attributes: dict[str, Any] = {
            "hidden_size": self.hidden_size,
            "direction": "bidirectional" if self.bidirectional else "forward",
        } | ({} if is_lstm else {"linear_before_reset": 1})
        initial_state = [] if state is None else state if is_lstm else [state]
        state_shapes = [(direction_count, x.shape[1], self.hidden_size)] * (1 + is_lstm)
        final_states = []
        for index in range(self.num_layers):
            layer_state = initial_state
            if self.num_layers > 1:
                layer_state = [tensor.chunk(self.num_layers)[index] for tensor in initial_state]
            x, *layer_state = torch.onnx.ops.symbolic_multi_out(
                self.mode,
                [x, *self._get_onnx_weights(index), None, *layer_state],
                attributes,
                dtypes=[x.dtype] * (2 + is_lstm),
                shapes=[(x.shape[0], *state_shapes[0]), *state_shapes],
            )
            x = x.transpose(1, 2).flatten(2) if self.bidirectional else x.squeeze(1)
            final_states.append(layer_state)
        final_state = tuple(torch.cat(tensors) for tensors in zip(*final_states, strict=True))
        x = x.transpose(0, 1) if self.batch_first else x
        return x, final_state if is_lstm else final_state[0]

    def _get_onnx_weights(self, layer_index: int) -> list[Tensor | None]:
        """Return W, R and B, with one row per direction and the gates in ONNX's order."""
        gate_order = _ONNX_GATE_ORDERS[self.mode]

        def stack_directions(name: str) -> Tensor:
            directions = [
                getattr(self, f"{name}_l{layer_index}{suffix}").chunk(len(gate_order))
                for suffix in ("", "_reverse")[: 1 + self.bidirectional]
            ]
            return torch.stack([torch.cat([gates[i] for i in gate_order]) for gates in directions])

        bias = None
        if self.bias:
            bias = torch.cat([stack_directions("bias_ih"), stack_directions("bias_hh")], 1)
        return [stack_directions("weight_ih"), stack_directions("weight_hh"), bias]


class LSTM(_ExportableRecurrence, nn.LSTM):  # type: ignore[misc]
    """`nn.LSTM` on batched input, without `proj_size`."""


class GRU(_ExportableRecurrence, nn.GRU):  # type: ignore[misc]
    """`nn.GRU` on batched input."""


def convert_recurrent_layers(model: nn.Module) -> None:
    """Replace the class of each plain `nn.LSTM` and `nn.GRU` in `model` by the exportable one."""
    for module in model.modules():
        if type(module) is nn.GRU:
            module.__class__ = GRU
        elif type(module) is nn.LSTM and not module.proj_size:
            module.__class__ = LSTM
