"""The layers that the blocks share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.convolution import conv2d
from hushwave.nn.layer_norm import ChannelNorm

LEAKY_RELU_SLOPE = 0.2
_MAX_FUSED_WEIGHT_COUNT = 32 * 32
"""Up to this many pointwise weights, one dense convolution is faster than a separable pair."""


def apply_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1, groups: int = 1
) -> Tensor:
    """Apply a size-preserving convolution to channels-last features."""
    padding = [dilation * (size // 2) for size in weight.shape[2:]]
    return conv2d(x.permute(0, 3, 1, 2), weight, bias, 1, padding, dilation, groups).permute(
        0, 2, 3, 1
    )


class Depthwise(nn.Module):
    """A depthwise convolution, initialized near the identity so that untrained taps are small."""

    def __init__(self, channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(channels, 1, kernel_size, kernel_size) * 0.3 / kernel_size
        )
        with torch.no_grad():
            self.weight[:, :, kernel_size // 2, kernel_size // 2] = 1

    def forward(self, x: Tensor) -> Tensor:
        return apply_convolution(x, self.weight, None, groups=len(self.weight))


class SeparableConv(nn.Module):
    """3×3 depthwise, then pointwise."""

    def __init__(self, in_channels: int, out_channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.depthwise, self.pointwise = (
            Depthwise(in_channels),
            nn.Linear(in_channels, out_channels),
        )
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        depthwise_weight, pointwise_weight = self.depthwise.weight, self.pointwise.weight
        if pointwise_weight.numel() <= _MAX_FUSED_WEIGHT_COUNT:
            return apply_convolution(
                x,
                pointwise_weight[..., None, None] * depthwise_weight.transpose(0, 1),
                self.pointwise.bias,
                self.dilation,
            )
        return self.pointwise(
            apply_convolution(x, depthwise_weight, None, self.dilation, len(depthwise_weight))
        )


def build_unit(in_channels: int, out_channels: int) -> nn.Sequential:
    """Build a separable convolution with LayerNorm and LeakyReLU."""
    return nn.Sequential(
        SeparableConv(in_channels, out_channels),
        ChannelNorm(out_channels, slope=LEAKY_RELU_SLOPE),
    )


def apply_max_pool(x: Tensor, size: tuple[int, int]) -> Tensor:
    """Max-pool time and frequency. Sizes round up, so any frame count is valid."""
    return F.max_pool2d(x.permute(0, 3, 1, 2), size, ceil_mode=True).permute(0, 2, 3, 1)


def crop_to_match(x: Tensor, reference: Tensor) -> Tensor:
    """Crop time and frequency to the sizes of `reference`."""
    return x.narrow(1, 0, reference.shape[1]).narrow(2, 0, reference.shape[2])


def upsample_to_match(x: Tensor, factor: int, reference: Tensor) -> Tensor:
    """Upsample by nearest neighbor, then crop to the sizes of `reference`."""
    return crop_to_match(
        F.interpolate(x.permute(0, 3, 1, 2), scale_factor=factor).permute(0, 2, 3, 1), reference
    )
