"""TF-Mamba: bidirectional selective state spaces along time, then frequency (section 2.4)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.layer_norm import ChannelNorm
from hushwave.nn.scan import selective_scan

KERNEL_SIZE = 4


class Mamba(nn.Module):
    """One direction, on (sequences, length, width), with RMSNorm on its output."""

    def __init__(self, width: int, state_count: int, *, reverse: bool) -> None:
        super().__init__()
        self.reverse = reverse
        self.into, self.gate, self.out = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.convolution = nn.Conv1d(width, width, KERNEL_SIZE, groups=width)
        self.step = nn.Linear(width, width)
        self.write, self.read = (nn.Linear(width, state_count, bias=False) for _ in range(2))
        self.log_rates = nn.Parameter(
            torch.arange(1.0, state_count + 1).log()[:, None].repeat(1, width)
        )
        self.skip, self.norm = (
            nn.Parameter(torch.ones(width)),
            ChannelNorm(width, center=False, eps=1e-3),
        )
        with torch.no_grad():  # Δ starts log-uniform in [0.01, 0.3]: memory of 1 to 100 steps.
            self.step.bias.uniform_(math.log(0.01), math.log(0.3)).exp_().expm1_().log_()

    def forward(self, x: Tensor) -> Tensor:
        inner = F.silu(self._project_and_convolve(x))
        rates = -self.log_rates.exp()
        y = self.out(
            selective_scan(
                inner,
                self.step(inner),
                self.gate(x),
                self.write(inner),
                self.read(inner),
                rates,
                self.skip,
                self.reverse,
            )
        )
        return self.norm(y)

    def _project_and_convolve(self, x: Tensor) -> Tensor:
        """The projection and the depthwise convolution as one, causal in the scan's direction."""
        kernel = self.into.weight[..., None] * self.convolution.weight
        rows = x.unsqueeze(1).permute(0, 3, 1, 2)
        rows = F.pad(rows, (0, KERNEL_SIZE - 1) if self.reverse else (KERNEL_SIZE - 1, 0))
        convolved = F.conv2d(rows, kernel.unsqueeze(2), self.convolution.bias)
        return convolved.permute(0, 2, 3, 1).squeeze(1)


class BiMamba(nn.Module):
    """Each direction is added to the input; the two are concatenated, and merged by a 1×1 layer."""

    def __init__(self, width: int, state_count: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            Mamba(width, state_count, reverse=reverse) for reverse in (False, True)
        )
        self.merge = nn.Linear(2 * width, width)
        nn.init.normal_(self.merge.weight, std=0.1 / math.sqrt(2 * width))
        nn.init.zeros_(self.merge.bias)

    def forward(self, x: Tensor) -> Tensor:
        merged: Tensor = self.merge(
            torch.cat([x + direction(x) for direction in self.directions], 2)
        )
        return x + merged


class TFMamba(nn.Module):
    """A bidirectional Mamba along time, then one along frequency."""

    def __init__(self, width: int, state_count: int) -> None:
        super().__init__()
        self.time, self.frequency = BiMamba(width, state_count), BiMamba(width, state_count)

    def forward(self, x: Tensor) -> Tensor:
        for branch in (self.time, self.frequency):
            x = x.transpose(1, 2).contiguous()
            x = branch(x.flatten(0, 1)).view(x.shape)
        return x
