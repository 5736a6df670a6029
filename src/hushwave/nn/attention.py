"""Self-attention with Hamilton scores or real ones. No path stores the score matrix."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.kernels.attention import FusedHamiltonAttention
from hushwave.nn.kernels.simd import supports_fused_kernel
from hushwave.nn.layer_norm import apply_rms_norm
from hushwave.nn.layers import QLinear
from hushwave.nn.quaternion import build_left_matrix, conjugate, real_weight

MAX_SCORE = 64
"""The layers' bound on |score|, at which sums of exponentials cannot overflow float32."""
_RMS_EPSILON = 1e-6


def compute_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """softmax(q kᵀ) v on (n, 1, length, depth)."""
    # On CUDA, the fused kernels need a depth that is a multiple of eight.
    depth = q.shape[3]
    q, k, v = (F.pad(x, (0, -depth % 8 if x.is_cuda else 0)) for x in (q, k, v))
    if q.is_cpu:  # On heads this narrow, bfloat16 takes three times as long as float32.
        q, k, v = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (q, k, v))
    with torch.autocast("cpu", enabled=False):
        return F.scaled_dot_product_attention(q, k, v, scale=1.0)[..., :depth]


def hamilton_attention(q: Tensor, k: Tensor, v: Tensor, *, shared_scores: bool = False) -> Tensor:
    """Compute softmax((Q ⊗ Kᵀ)_α / √depth) V_α for each quaternion component α.

    Args:
        q: Queries of (sequences, length, depth, 4).
        k: Keys of the same shape.
        v: Values of the same shape.
        shared_scores: Whether all four components use the softmax of the real part.

    Returns:
        A tensor of the same shape.
    """
    q = q * q.shape[2] ** -0.5
    if shared_scores:  # The real part of q ⊗ k is the dot product of q* and k.
        heads = (x.flatten(2).unsqueeze(1) for x in (conjugate(q), k, v))
        return compute_attention(*heads).reshape(v.shape)
    if supports_fused_kernel(q):
        return FusedHamiltonAttention.apply(q, k, v)
    return _compute_stacked_attention(q, k, v)


def _compute_stacked_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Hamilton attention as one head with four times the queries, which suits flash attention.

    The four components share their keys. Each attends to all of `v`, and keeps its own component.
    """
    sequence_count, length, depth, _ = q.shape
    queries = build_left_matrix(q).transpose(2, 3).reshape(sequence_count, 1, 4 * length, 4 * depth)
    keys, values = (x.flatten(2).unsqueeze(1) for x in (k, v))
    output = compute_attention(queries.to(v.dtype), keys.to(v.dtype), values)
    selector = torch.eye(4, dtype=output.dtype, device=output.device).unsqueeze(1)
    return (output.reshape(sequence_count, length, 4, depth, 4) * selector).sum(2).to(v.dtype)


class SelfAttention(nn.Module):
    """Multi-head self-attention on (batch, length, width), with RMSNorm on Q and K.

    Raises:
        ValueError: If `width` is not a multiple of `heads`.
    """

    linear: Any = nn.Linear
    components = 1

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % (heads * self.components):
            raise ValueError(f"width is {width}; expected a multiple of {heads * self.components}")
        self.heads = heads
        self.query, self.key, self.value, self.output = (
            self.linear(width, width) for _ in range(4)
        )
        depth = width // heads // self.components
        self.query_scale, self.key_scale = (nn.Parameter(torch.ones(depth, 1)) for _ in range(2))
        # With unit RMS and scales up to s, |q·k| / √depth is at most s² √depth × components.
        self._max_scale = (MAX_SCORE / depth**0.5 / self.components) ** 0.5

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return self._emit_onnx_attention(x)
        batch_size, length, width = x.shape
        q, k, v = (
            projection(x).view(batch_size, length, self.heads, -1).transpose(1, 2).flatten(0, 1)
            for projection in (self.query, self.key, self.value)
        )
        attended = self._attend_heads(
            self._normalize_heads(q, self.query_scale),
            self._normalize_heads(k, self.key_scale),
            v.unflatten(2, (-1, self.components)),
        )
        concatenated = (
            attended.reshape(batch_size, self.heads, length, -1)
            .transpose(1, 2)
            .reshape(batch_size, length, width)
        )
        return self.output(concatenated)

    def _expand_scale(self, scale: Tensor) -> Tensor:
        """Clamp (depth, 1), and repeat it for each component: one long axis broadcasts faster."""
        return scale.clamp(-self._max_scale, self._max_scale).expand(-1, self.components).flatten()

    def _normalize_heads(self, head: Tensor, scale: Tensor) -> Tensor:
        normalized = apply_rms_norm(head, _RMS_EPSILON) * self._expand_scale(scale)
        return normalized.unflatten(2, (-1, self.components))

    def _attend_heads(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        q, k, v = (x.squeeze(3).unsqueeze(1) for x in (q, k, v))
        return compute_attention(q * q.shape[3] ** -0.5, k, v)

    def _build_real_weight(self, weight: Tensor) -> Tensor:
        return weight

    def _build_score_matrices(self, identity: Tensor) -> Tensor:
        """Return one matrix M for each softmax of a head, whose scores are kᵀ M q."""
        return identity.unsqueeze(0)

    def _emit_onnx_attention(self, x: Tensor) -> Tensor:
        """`forward` with the length axis innermost, where heads and components need no copy."""
        length, width = x.shape[1:]
        head_width, depth = width // self.heads, len(self.query_scale)

        def project_heads(projection: nn.Module) -> Tensor:
            heads = projection(x).mT.reshape(-1, head_width, length)
            mean_square = x.new_full((1, head_width), 1 / head_width) @ heads.square()
            return heads * (mean_square + _RMS_EPSILON).rsqrt()

        scale = self._expand_scale(self.query_scale) * self._expand_scale(self.key_scale)
        matrices = self._build_score_matrices(torch.eye(head_width)) * (scale * depth**-0.5)
        # The channels of each softmax become adjacent, followed by a channel of ones for its sum.
        order = torch.arange(width).view(self.heads, -1, len(matrices)).mT
        weight = F.pad(self._build_real_weight(self.value.weight)[order], (0, 0, 0, 1))
        bias = F.pad(self.value.bias[order], (0, 1), value=1)
        values = F.linear(x, weight.flatten(0, 2), bias.flatten()).mT
        values = values.reshape(-1, *bias.shape[1:], length)
        sums = torch.onnx.ops.symbolic(  # It subtracts no maximum: see MAX_SCORE.
            "hushwave::SharedKeyAttention",
            [matrices, project_heads(self.query), project_heads(self.key), values],
            dtype=x.dtype,
            shape=values.shape,
            version=1,
        )
        attended = (sums[:, :, :-1] / sums[:, :, -1:]).reshape(-1, width, length).mT
        output_weight = self._build_real_weight(self.output.weight)[:, order.flatten()]
        return F.linear(attended, output_weight, self.output.bias)


class QuaternionSelfAttention(SelfAttention):
    """Quaternion projections around `hamilton_attention`, on (batch, length, width).

    Args:
        width: The number of real channels.
        heads: The number of heads.
        shared_scores: Whether all four components use the softmax of the real part.

    Raises:
        ValueError: If `width` is not a multiple of 4 × `heads`.
    """

    linear = QLinear
    components = 4

    def __init__(self, width: int, heads: int, *, shared_scores: bool = False) -> None:
        super().__init__(width, heads)
        self.shared_scores = shared_scores

    def _attend_heads(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return hamilton_attention(q, k, v, shared_scores=self.shared_scores)

    def _build_real_weight(self, weight: Tensor) -> Tensor:
        return real_weight(weight)

    def _build_score_matrices(self, identity: Tensor) -> Tensor:
        # Component α of q ⊗ k is the dot product of k with row α of q's matrix, linear in q.
        matrices = build_left_matrix(identity.unflatten(1, (-1, 4))).permute(2, 1, 3, 0)
        return matrices[: 1 if self.shared_scores else 4].flatten(1, 2)
