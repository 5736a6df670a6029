"""DPH-TFA: dual-path higher-order interaction with time-frequency attention (sections 2.5, 2.6)."""

from itertools import pairwise

from torch import Tensor, nn

from hushwave.models.dphnet.layers import Depthwise, SeparableConv
from hushwave.nn.attention import SelfAttention
from hushwave.nn.layer_norm import ChannelNorm
from hushwave.nn.recurrent import GRU

ORDER = 3


class HOII(nn.Module):
    """Recursive gating: each product doubles the width, and raises the order of interaction."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widths = [width >> level for level in reversed(range(ORDER))]
        self.expand = SeparableConv(width, 2 * width)
        self.context = Depthwise(sum(self.widths), 7)
        self.refine = nn.ModuleList(SeparableConv(*pair) for pair in pairwise(self.widths))
        self.project = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        main, reference = self.expand(x).split([self.widths[0], sum(self.widths)], 3)
        first, *gates = self.context(reference).split(self.widths, 3)
        main = main * first
        for refine, gate in zip(self.refine, gates, strict=True):
            main = refine(main) * gate
        return self.project(main)


class PathAttention(SelfAttention):
    """The ablation's replacement for HOII: self-attention along axis 2."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, 1)).view(x.shape)


class TFA(nn.Module):
    """Weights each position by the outer product of one attention vector per axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rows, self.columns = (
            nn.Sequential(
                nn.Conv1d(width, width // 8, 5, padding=2),
                nn.ReLU(),
                nn.Conv1d(width // 8, width, 5, padding=2),
                nn.Sigmoid(),
            )
            for _ in range(2)
        )

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = self.rows(x.mean(2).mT).mT, self.columns(x.mean(1).mT).mT
        return x * rows.unsqueeze(2) * columns.unsqueeze(1)


class HOINet(nn.Module):
    """HOII, TFA and a bidirectional GRU along axis 2."""

    def __init__(self, width: int, hidden_width: int, *, use_attention: bool) -> None:
        super().__init__()
        self.hoii = PathAttention(width, 4) if use_attention else HOII(width)
        self.tfa = TFA(width)
        self.gru, self.dense = (
            GRU(width, hidden_width, bidirectional=True),
            nn.Linear(2 * hidden_width, width),
        )
        self.first_norm, self.second_norm = ChannelNorm(width), ChannelNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first_norm(x + self.hoii(x))
        path, _ = self.gru(self.tfa(x).flatten(0, 1).transpose(0, 1))
        return self.second_norm(x + self.dense(path).transpose(0, 1).reshape(x.shape))


class DPHTFA(nn.Module):
    """One bottleneck block: a HOINet along time, then one along frequency."""

    def __init__(self, width: int, hidden_width: int, *, use_attention: bool) -> None:
        super().__init__()
        self.convolution, self.activation = SeparableConv(width, width), nn.PReLU()
        self.time, self.frequency = (
            HOINet(width, hidden_width, use_attention=use_attention) for _ in range(2)
        )
        self.norm = ChannelNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.convolution(x))
        for path in (self.time, self.frequency):
            y = path(y.transpose(1, 2).contiguous())
        return self.norm(x + y)
