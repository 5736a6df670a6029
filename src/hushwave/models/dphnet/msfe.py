"""Multi-scale feature extraction: a five-level U-Net over time, around a D3Net (2.2, 2.3)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.models.dphnet.layers import (
    LEAKY_RELU_SLOPE,
    SeparableConv,
    apply_max_pool,
    build_unit,
    crop_to_match,
)
from hushwave.nn.layer_norm import ChannelNorm

LEVEL_COUNT = 5
DILATIONS = (1, 2, 4)


class D3Net(nn.Module):
    """Equations 3 to 6: two stages of three dilated convolutions in parallel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.ModuleList(SeparableConv(in_channels, width, dilation) for dilation in DILATIONS)
            for in_channels in (width, len(DILATIONS) * width)
        )

    def forward(self, x: Tensor) -> Tensor:
        for stage in (self.first, self.second):
            x = F.leaky_relu(torch.cat([branch(x) for branch in stage], 3), LEAKY_RELU_SLOPE)
        return x


class SubPixelUnit(nn.Module):
    """Doubles the frames: the two halves of the channels become the even and odd frames."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.convolution, self.norm = (
            SeparableConv(in_channels, 2 * out_channels),
            ChannelNorm(out_channels, slope=LEAKY_RELU_SLOPE),
        )

    def forward(self, x: Tensor, reference: Tensor) -> Tensor:
        doubled = self.convolution(x).unflatten(3, (2, -1)).transpose(2, 3).flatten(1, 2)
        return self.norm(crop_to_match(doubled, reference))


class MSFE(nn.Module):
    """A stem convolution, plus a U-Net over time."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.stem = build_unit(in_channels, width)
        self.encoder = nn.ModuleList(build_unit(width, width) for _ in range(LEVEL_COUNT))
        self.d3net = D3Net(width)
        widths = [len(DILATIONS) * width] + [width] * (LEVEL_COUNT - 1)
        self.decoder = nn.ModuleList(
            SubPixelUnit(input_width + width, width) for input_width in widths
        )
        # The initial output is close to the stem's, which has the full time resolution.
        nn.init.constant_(self.decoder[-1].get_parameter("norm.weight"), 0.2)

    def forward(self, x: Tensor) -> Tensor:
        levels: list[Tensor] = [self.stem(x)]
        for layer in self.encoder:
            levels.append(apply_max_pool(layer(levels[-1]), (2, 1)))
        x = self.d3net(levels[-1])
        for layer in self.decoder:
            x = layer(torch.cat([x, levels.pop()], 3), reference=levels[-1])
        return x + levels[0]  # Equation 2.
