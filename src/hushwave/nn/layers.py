"""Quaternion layers with PyTorch's signatures.

Sizes count real channels. A size that is not a multiple of 4 raises `ValueError`.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.convolution import conv2d
from hushwave.nn.quaternion import quaternion_init_, real_weight

Size2d = int | tuple[int, int]


def count_quaternions(channels: int) -> int:
    """Return `channels` / 4, or raise `ValueError` if that is not an integer."""
    if channels % 4:
        raise ValueError(f"the channel count is {channels}; expected a multiple of 4")
    return channels // 4


class QuaternionMap(nn.Module):
    """Base class of the layers whose weight is (out / 4, in / 4, *kernel, 4)."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: tuple[int, ...], bias: bool
    ) -> None:
        super().__init__()
        shape = (count_quaternions(out_channels), count_quaternions(in_channels), *kernel, 4)
        self.weight = nn.Parameter(quaternion_init_(torch.empty(shape)))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None


class QLinear(QuaternionMap):
    """y = W ⊗ x + b, on (..., in_features)."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__(in_features, out_features, (), bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, real_weight(self.weight), self.bias)


class QConv1d(QuaternionMap):
    """A convolution of (batch, channels, length) by Hamilton products, kernel on the left."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, (kernel_size,), bias)
        self.geometry = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        return F.conv1d(x, real_weight(self.weight), self.bias, *self.geometry)


class QConv2d(QuaternionMap):
    """As `QConv1d`, on (batch, channels, height, width)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size2d,
        stride: Size2d = 1,
        padding: Size2d = 0,
        dilation: Size2d = 1,
        bias: bool = True,
    ) -> None:
        kernel = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        super().__init__(in_channels, out_channels, kernel, bias)
        self.geometry = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(x, real_weight(self.weight), self.bias, *self.geometry)


def _interleave_channels(x: Tensor, factor: int) -> Tensor:
    """Interleave `factor` groups of channels along the last axis of an image."""
    groups = x.movedim(1, 3).unflatten(3, (factor, -1))  # With channels last, no copy.
    return groups.flatten(2, 3).movedim(3, 1)


class QSubPixelConv2d(nn.Module):
    """Upsamples (batch, channels, height, width) along its last axis.

    Args:
        in_channels: The number of real input channels.
        out_channels: The number of real output channels.
        kernel_size: Odd sizes, since the padding is half of each.
        factor: The upsampling factor. One convolution computes each of the `factor` phases.
        bias: Whether to add a bias.
        convolution: The class of the convolution.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, int] = (1, 3),
        factor: int = 2,
        bias: bool = True,
        convolution: Any = QConv2d,
    ) -> None:
        super().__init__()
        padding = (kernel_size[0] // 2, kernel_size[1] // 2)
        self.convolution = convolution(
            in_channels, factor * out_channels, kernel_size, padding=padding, bias=bias
        )
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return _interleave_channels(self.convolution(x), self.factor)
