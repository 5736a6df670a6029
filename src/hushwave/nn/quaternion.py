"""Quaternion algebra on real tensors.

A feature axis of size 4n holds n interleaved quaternions: r, i, j, k, r, i, j, k, ...
Concatenation, splitting into heads and gating therefore need no reordering of components.
"""

import math
from typing import Any

import torch
from torch import Tensor


def multiply_components(p: Any, q: Any) -> tuple[Any, Any, Any, Any]:
    """The Hamilton product of two (r, i, j, k) tuples, whose items support +, - and *."""
    return (
        p[0] * q[0] - p[1] * q[1] - p[2] * q[2] - p[3] * q[3],
        p[0] * q[1] + p[1] * q[0] + p[2] * q[3] - p[3] * q[2],
        p[0] * q[2] - p[1] * q[3] + p[2] * q[0] + p[3] * q[1],
        p[0] * q[3] + p[1] * q[2] - p[2] * q[1] + p[3] * q[0],
    )


def hamilton_product(p: Tensor, q: Tensor) -> Tensor:
    """p ⊗ q for tensors of (..., 4) that broadcast.

    >>> _, i, j, _ = torch.eye(4)
    >>> hamilton_product(i, j).tolist()  # ij = k
    [0.0, 0.0, 0.0, 1.0]
    """
    return torch.stack(multiply_components(p.unbind(-1), q.unbind(-1)), -1)


def conjugate(q: Tensor) -> Tensor:
    """q* for a tensor of (..., 4)."""
    return torch.cat([q[..., :1], -q[..., 1:]], -1)


_UNITS = torch.eye(4)
_PRODUCT_TABLE = hamilton_product(_UNITS[:, None], _UNITS).mT.reshape(4, 16)
"""Row n is the flattened left-multiplication matrix of the nth unit quaternion."""
_PRODUCT_TABLES = {_PRODUCT_TABLE.device: _PRODUCT_TABLE}
"""One copy per device: a host-to-device copy cannot be captured in a CUDA graph."""


def build_left_matrix(q: Tensor) -> Tensor:
    """(..., 4) -> (..., 4, 4): the real matrix M for which M x = q ⊗ x."""
    if q.device not in _PRODUCT_TABLES:
        with torch.inference_mode(False):  # Autograd must be able to save the cached tensor.
            _PRODUCT_TABLES[q.device] = _PRODUCT_TABLE.to(q.device)
    table = _PRODUCT_TABLES[q.device].to(q.dtype)
    with torch.autocast(q.device.type, enabled=False):
        # On CUDA a matrix product would round to TF32, and would not fuse with its neighbors.
        matrix = (q.unsqueeze(-1) * table).sum(-2) if q.is_cuda else q @ table
    return matrix.unflatten(-1, (4, 4))


def real_weight(weight: Tensor) -> Tensor:
    """Expand quaternion weights (out, in, *kernel, 4) to real ones (4 out, 4 in, *kernel).

    Sixteen real weights share four parameters: that saves parameters, but no multiplications.
    """
    output_count, input_count, *kernel, _ = weight.shape
    blocks = build_left_matrix(weight).movedim(-2, 1).movedim(-1, 3)
    return blocks.reshape(4 * output_count, 4 * input_count, *kernel)


def extract_quaternion_weight(real: Tensor) -> Tensor:
    """Invert `real_weight`: the first column of each 4×4 block is its quaternion."""
    return real[:, ::4].unflatten(0, (-1, 4)).movedim(1, -1)


@torch.no_grad()
def quaternion_init_(weight: Tensor) -> Tensor:
    """Fill (out, in, *kernel, 4) with |w| (cos θ + u sin θ), after Parcollet et al. (2019).

    The axis u is uniform on the sphere and θ on (-π, π). The modulus follows a chi distribution
    with four degrees of freedom, scaled to Glorot's criterion: E|w|² = 2 / (fan in + fan out).
    """
    output_count, input_count, *kernel, _ = weight.shape
    deviation = (2 * (input_count + output_count) * math.prod(kernel)) ** -0.5
    modulus = deviation * torch.randn_like(weight).norm(dim=-1, keepdim=True)
    axis = torch.nn.functional.normalize(torch.randn_like(weight[..., 1:]), dim=-1)
    angle = torch.empty_like(modulus).uniform_(-math.pi, math.pi)
    return weight.copy_(modulus * torch.cat([angle.cos(), axis * angle.sin()], -1))
