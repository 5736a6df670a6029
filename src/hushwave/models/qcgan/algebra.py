"""The layer types that differ between QC-GAN and Real-NN."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from hushwave.nn.attention import QuaternionSelfAttention, SelfAttention
from hushwave.nn.batch_norm import QBatchNorm
from hushwave.nn.convolution import Conv2d
from hushwave.nn.layers import QConv2d, QLinear


@dataclass(frozen=True)
class Algebra:
    """The layer constructors of one number system: quaternion or real."""

    linear: Any
    convolution: Any
    batch_norm: Any
    attention: Any

    def build_unit(
        self, in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1
    ) -> nn.Sequential:
        """Build a convolution with batch norm and PReLU."""
        return nn.Sequential(
            self.build_convolution(in_channels, out_channels, kernel_size, dilation),
            self.batch_norm(out_channels, prelu=True),
        )

    def build_convolution(
        self, in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1
    ) -> Any:
        """Build a size-preserving convolution, dilated along time only."""
        padding = (kernel_size // 2 * dilation, kernel_size // 2)
        return self.convolution(
            in_channels,
            out_channels,
            kernel_size,
            padding=padding,
            dilation=(dilation, 1),
            bias=False,
        )


def _build_real_batch_norm(channels: int, *, prelu: bool = False) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.PReLU() if prelu else nn.Identity())


QUATERNION = Algebra(QLinear, QConv2d, QBatchNorm, QuaternionSelfAttention)
REAL = Algebra(nn.Linear, Conv2d, _build_real_batch_norm, SelfAttention)
