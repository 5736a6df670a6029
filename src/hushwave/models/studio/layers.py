"""The axial transformer layers of `studio`, and the operations that its other modules share."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TIME_AXIS, BAND_AXIS = 1, 2
HEAD_SIZE = 32
ROTARY_BASE = 2_000
RMS_EPSILON = 1e-6


def shift_along_axis(x: Tensor, axis: int, offset: int) -> Tensor:
    """y[i] = x[i - offset] along `axis` of (batch, frames, bins), zero-padded; `offset` is ±1."""
    padded = F.pad(x, (0, 0, 1, 1) if axis == TIME_AXIS else (1, 1))
    return padded.narrow(axis, 1 - offset, x.shape[axis])


def apply_swiglu(x: Tensor) -> Tensor:
    """Multiply the first half of the last axis by the SiLU of the second half."""
    value, gate = x.chunk(2, -1)
    return value * F.silu(gate)


class ChannelsLastConv(nn.Conv2d):
    """A size-preserving convolution of (batch, frames, bands, channels)."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: tuple[int, int]) -> None:
        padding = (kernel_size[0] // 2, kernel_size[1] // 2)
        super().__init__(in_channels, out_channels, kernel_size, padding=padding)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def compute_rotation(length: int, stride: int, device: torch.device) -> Tensor:
    """The cosines and sines of the rotary embedding, as (2, length, HEAD_SIZE // 2).

    Each position is the center of a group of `stride` positions.
    """
    pair_count = HEAD_SIZE // 2
    exponents = torch.arange(pair_count, device=device) / pair_count
    frequencies = (exponents * -math.log(ROTARY_BASE)).exp()
    positions = stride * torch.arange(length, device=device) + (stride - 1) / 2
    angles = positions[:, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()])


def apply_rotary_embedding(x: Tensor, rotation: Tensor) -> Tensor:
    """RMS-normalize (..., length, HEAD_SIZE), then rotate channel pairs by their position."""
    x = x.float()
    first, second = (x * (x.square().mean(-1, keepdim=True) + RMS_EPSILON).rsqrt()).chunk(2, -1)
    cosine, sine = rotation.unbind()
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)


def pool_positions(sequences: Tensor, stride: int) -> Tensor:
    """Average groups of `stride` positions of (sequences, length, width), repeating the last."""
    if stride == 1:
        return sequences
    length = sequences.shape[1]
    indices = torch.arange((length + stride - 1) // stride * stride, device=sequences.device)
    padded = sequences.index_select(1, indices.clamp(max=length - 1))
    return padded.unflatten(1, (-1, stride)).mean(2)


class AxialLayer(nn.Module):
    """Self-attention, then a convolutional SwiGLU feed-forward layer, both along `axis`.

    Each key and value is computed from the mean of `key_stride` positions.
    """

    def __init__(self, width: int, hidden_width: int, axis: int, key_stride: int) -> None:
        super().__init__()
        self.axis, self.head_count, self.key_stride = axis, width // HEAD_SIZE, key_stride
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv_projection = nn.Linear(width, 3 * width)
        self.query_scale = nn.Parameter(torch.full((HEAD_SIZE,), 1.5))
        self.attention_projection = nn.Linear(width, width, bias=False)
        kernel_size = (3, 1) if axis == TIME_AXIS else (1, 3)
        self.feed_forward_conv = ChannelsLastConv(width, 2 * hidden_width, kernel_size)
        self.feed_forward_projection = nn.Linear(hidden_width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention_projection(self._apply_attention(self.attention_norm(x)))
        hidden = apply_swiglu(self.feed_forward_conv(self.feed_forward_norm(x)))
        return x + self.feed_forward_projection(hidden)

    def _apply_attention(self, x: Tensor) -> Tensor:
        moved = x.movedim(self.axis, 2)
        sequences = moved.flatten(0, 1)
        pooled = pool_positions(sequences, self.key_stride)
        weights = self.qkv_projection.weight.unflatten(0, (3, -1))
        biases = self.qkv_projection.bias.unflatten(0, (3, -1))
        query, key, value = (
            F.linear(source, weights[index], biases[index])
            for index, source in enumerate((sequences, pooled, pooled))
        )
        rotations = (
            compute_rotation(query.shape[1], 1, x.device),
            compute_rotation(key.shape[1], self.key_stride, x.device),
        )
        attend = self._emit_onnx_attention if torch.onnx.is_in_onnx_export() else self._attend_heads
        return attend(query, key, value, rotations).view(moved.shape).movedim(2, self.axis)

    def _attend_heads(
        self, query: Tensor, key: Tensor, value: Tensor, rotations: tuple[Tensor, Tensor]
    ) -> Tensor:
        query, key, value = (
            x.unflatten(2, (self.head_count, HEAD_SIZE)).transpose(1, 2)
            for x in (query, key, value)
        )
        query = (apply_rotary_embedding(query, rotations[0]) * self.query_scale).to(value.dtype)
        key = apply_rotary_embedding(key, rotations[1]).to(value.dtype)
        if self.axis == TIME_AXIS:
            output = F.scaled_dot_product_attention(query, key, value)
        else:  # The band count is smaller than a tile of the fused attention kernels.
            output = ((query * HEAD_SIZE**-0.5) @ key.mT).softmax(-1) @ value
        return output.transpose(1, 2).flatten(2)

    def _emit_onnx_attention(
        self, query: Tensor, key: Tensor, value: Tensor, rotations: tuple[Tensor, Tensor]
    ) -> Tensor:
        """The same attention as ONNX Runtime's fused operators, which need no split into heads."""

        def emit_node(operator: str, *inputs: Tensor, **attributes: Any) -> Tensor:
            version, first = 1 if "::" in operator else None, inputs[0]
            return torch.onnx.ops.symbolic(
                operator, inputs, attributes, dtype=first.dtype, shape=first.shape, version=version
            )

        def rotate_heads(heads: Tensor, rotation: Tensor) -> Tensor:
            normalized = emit_node("LpNormalization", heads.unflatten(2, (-1, HEAD_SIZE)))
            first_position = heads.new_zeros(1, dtype=torch.int64)
            return emit_node(
                "com.microsoft::RotaryEmbedding",
                normalized.flatten(2),
                first_position,
                *rotation.unbind(),
                num_heads=self.head_count,
            )

        # Both choices save time: the keys are fewer than the queries, and a unit norm is a faster
        # operator than a unit RMS, whose factor √HEAD_SIZE in each operand moves into `scale`.
        return emit_node(
            "com.microsoft::MultiHeadAttention",
            rotate_heads(query, rotations[0]),
            rotate_heads(key, rotations[1]) * self.query_scale.repeat(self.head_count),
            value,
            num_heads=self.head_count,
            scale=HEAD_SIZE**0.5,
        )


class AxialStack(nn.Sequential):
    """`block_count` pairs of layers: one along frequency, then one along time."""

    def __init__(
        self, width: int, hidden_width: int, block_count: int, key_bands: int, key_frames: int
    ) -> None:
        settings = ((BAND_AXIS, key_bands), (TIME_AXIS, key_frames)) * block_count
        super().__init__(*(AxialLayer(width, hidden_width, *setting) for setting in settings))
