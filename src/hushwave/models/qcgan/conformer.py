"""The two-stage conformer bottleneck (section 3.3.2)."""

import torch
from torch import Tensor, nn

from hushwave.models.qcgan.algebra import Algebra
from hushwave.nn.layer_norm import ChannelNorm

KERNEL_SIZE = 31


def _build_feed_forward(algebra: Algebra, width: int) -> nn.Sequential:
    return nn.Sequential(
        ChannelNorm(width),
        algebra.linear(width, 4 * width),
        nn.SiLU(),
        algebra.linear(4 * width, width),
    )


class ConvolutionModule(nn.Module):
    """The conformer's convolution module, on (sequences, length, width)."""

    def __init__(self, algebra: Algebra, width: int) -> None:
        super().__init__()
        self.before = nn.Sequential(ChannelNorm(width), algebra.linear(width, 2 * width), nn.GLU())
        # A 2-D convolution can use the channels-last layout, and ONNX Runtime's blocked one.
        self.convolution = algebra.convolution(
            width, width, (1, KERNEL_SIZE), padding=(0, KERNEL_SIZE // 2)
        )
        self.after = nn.Sequential(ChannelNorm(width), nn.SiLU(), algebra.linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        rows = self.before(x).unsqueeze(1).permute(0, 3, 1, 2)
        return self.after(self.convolution(rows).permute(0, 2, 3, 1).squeeze(1))


class Conformer(nn.Module):
    """One conformer block, on (sequences, length, width)."""

    def __init__(self, algebra: Algebra, width: int, head_count: int) -> None:
        super().__init__()
        self.first_half = _build_feed_forward(algebra, width)
        self.attention = nn.Sequential(ChannelNorm(width), algebra.attention(width, head_count))
        self.convolution = ConvolutionModule(algebra, width)
        self.second_half = _build_feed_forward(algebra, width)
        self.norm = ChannelNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x.add(self.first_half(x), alpha=0.5)
        x = x + self.attention(x)
        x = x + self.convolution(x)
        return self.norm(x.add(self.second_half(x), alpha=0.5))


class TwoStageConformer(nn.Module):
    """Each layer runs along time, then along frequency; one residual spans them all."""

    def __init__(self, algebra: Algebra, width: int, head_count: int, layer_count: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            Conformer(algebra, width, head_count) for _ in range(2 * layer_count)
        )

    def forward(self, features: Tensor) -> Tensor:
        x = features.permute(0, 2, 3, 1)  # (batch, time, frequency, width)
        x = x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_cuda else x
        for stage in self.stages:
            x = x.transpose(1, 2).contiguous()
            x = stage(x.flatten(0, 1)).view(x.shape)
        return features + x.permute(0, 3, 1, 2)
