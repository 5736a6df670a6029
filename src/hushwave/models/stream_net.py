"""`stream`: a small causal model, designed for few graph nodes and for 16-lane vector units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from hushwave.audio import MODEL_RATE
from hushwave.models.base import SpectralModel
from hushwave.nn.recurrent import LSTM
from hushwave.runtime.framing import Framing

BIN_COUNT = 256
BINS_PER_SUBBAND = 4
SUBBAND_COUNT = BIN_COUNT // BINS_PER_SUBBAND
TIME_CONSTANT_SECONDS = 1.0
"""The time constant of the running means."""
NOVELTY_FLOOR = 0.1
"""The fraction of the mean over all bins that is added to each bin's mean."""
FRAMING = Framing(512, 256, "sqrt-hann", BIN_COUNT)
LOW_LATENCY_FRAMING = Framing(512, 128, "sqrt-hann", BIN_COUNT, synthesis_samples=256)

_Size = Annotated[int, Field(ge=1, le=1024)]


@dataclass(frozen=True)
class StreamOptions:
    """The `[model]` table of the `stream` architecture."""

    channels: _Size = 32
    """The channel count of the convolutions over subbands."""
    bands: _Size = 16
    width: _Size = 48
    """The channel count of each band in the recurrent blocks."""
    blocks: _Size = 2
    low_latency: bool = False
    """Halves the hop and the synthesis window: 16 ms of latency, at twice the cost."""


def compute_running_mean(x: Tensor, initial: Tensor, decay: float) -> Tensor:
    """y[t] = a y[t-1] + (1-a) x[t] along the frames, as one matrix product.

    Unrolled, y[t] = aᵗ⁺¹ y[-1] + (1-a) Σ aᵗ⁻ˢ x[s].

    Args:
        x: A tensor of (frames, batch, 1, n).
        initial: y[-1], of (1, batch, 1, n).
        decay: The coefficient a.
    """
    frame_count = x.shape[0]
    index = torch.arange(frame_count + 1, device=x.device, dtype=x.dtype)
    lag = index[1:, None] - index
    weights = (lag.abs() * math.log(decay)).exp() * (lag >= 0)
    weights = weights * torch.where(index > 0, 1 - decay, 1.0)
    return (weights @ torch.cat([initial, x]).flatten(1)).view_as(x)


def compute_features(
    spectrum: Tensor, means: Tensor, previous: Sequence[Tensor], decay: float
) -> tuple[Tensor, list[Tensor]]:
    """Compute level-independent features.

    They are ratios of compressed magnitudes. Unlike logarithms, these converge to a constant in
    an empty band, regardless of its rounding noise.

    Args:
        spectrum: The input, of (frames, batch, 2, bins).
        means: The running means, of (1, batch, 1, bins + 1).
        previous: The scaled frames of the last 256 samples, oldest first: (1, batch, 2, bins) each.
        decay: The per-frame decay of the running means.

    Returns:
        The features, of (frames, batch, 4, bins), and the new `means` and `previous`.
    """
    magnitude = spectrum.square().sum(2, keepdim=True).sqrt()
    compressed = magnitude.sqrt().sqrt()

    # The last column counts the frames that are not digital silence. Dividing by it removes the
    # bias of the zero initial state, and keeps the means constant during silence.
    has_signal = compressed.amax(3, keepdim=True).sign()
    means = compute_running_mean(torch.cat([compressed, has_signal], 3), means, decay)
    bin_means, signal_fraction = means.split([BIN_COUNT, 1], 3)
    overall_mean = bin_means.mean(3, keepdim=True).clamp(min=1e-12)
    level = compressed * (signal_fraction / overall_mean)
    novelty = level / (bin_means / overall_mean + NOVELTY_FLOOR)

    scaled = spectrum * (novelty.sqrt() / magnitude.clamp(min=1e-20))
    history, delay = torch.cat([*previous, scaled]), len(previous)
    (real, imaginary), (old_real, old_imaginary) = scaled.split(1, 2), history[:-delay].split(1, 2)
    # The phase advance is a frame times the conjugate of the delayed frame. A bin's own advance,
    # (-1)ᵏ, repeats in every subband, so the stem's weights absorb it.
    advance = (
        real * old_real + imaginary * old_imaginary,
        imaginary * old_real - real * old_imaginary,
    )
    return torch.cat([level, novelty, *advance], 2), [means[-1:], *history[-delay:].split(1)]


def _build_convolution(
    in_channels: int, out_channels: int, tap_count: int = 3, stride: int = 1
) -> nn.Sequential:
    """A convolution along frequency only, which needs no state, with batch norm and ReLU."""
    padding = (0, (tap_count - stride) // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, (1, tap_count), (1, stride), padding, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def _build_filter_bank(band_count: int) -> Tensor:
    """(subbands, bands): triangular filters that widen with frequency. Rows sum to one."""
    position = torch.log1p(torch.arange(SUBBAND_COUNT) / 4)
    position = position / position[-1] * (band_count - 1)
    return (1 - (position[:, None] - torch.arange(band_count)).abs()).clamp(min=0)


def _mix_bands(matrix: Tensor, x: Tensor) -> Tensor:
    """matrix @ x. With gradients, a broadcast product would transpose `x` and its gradient."""
    if torch.is_grad_enabled():
        return torch.bmm(matrix.to(x.dtype).expand(len(x), -1, -1), x.squeeze(1)).unsqueeze(1)
    return matrix @ x


class RecurrentBlock(nn.Module):
    """An LSTM over time that all bands share, then a gated mix across bands and channels."""

    def __init__(self, band_count: int, width: int) -> None:
        super().__init__()
        self.lstm = LSTM(width, width)
        self.value = nn.Parameter(torch.randn(band_count, band_count) * 0.3 / band_count**0.5)
        self.gate = nn.Parameter(torch.randn(band_count, band_count) / band_count**0.5)
        self.project = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`x` is (frames × batch, 1, bands, width), and the states (1, batch × bands, width)."""
        output, (hidden, cell) = self.lstm(x.view(-1, *hidden.shape[1:]), (hidden, cell))
        x = x + output.view_as(x)
        mixed = _mix_bands(self.value, x) * _mix_bands(self.gate, x).sigmoid()
        return x + self.project(mixed), hidden, cell


class StreamNet(SpectralModel):
    """The `stream` architecture: a real gain per bin, from convolutions and recurrent blocks.

    `export.stream_graph` restates `forward` in ONNX operators.
    """

    stages = ("stem", "encoder", "decoder", "refiner")

    def __init__(self, options: StreamOptions) -> None:
        super().__init__()
        self.options = options
        self.framing = LOW_LATENCY_FRAMING if options.low_latency else FRAMING
        self.decay = 1 - self.framing.hop_samples / (TIME_CONSTANT_SECONDS * MODEL_RATE)
        # The phase reference is 256 samples old at either hop, so the features are comparable.
        self.delay_frames = FRAMING.hop_samples // self.framing.hop_samples
        channels, band_count, width = options.channels, options.bands, options.width
        self.stem = _build_convolution(4, channels, 2 * BINS_PER_SUBBAND, BINS_PER_SUBBAND)
        self.encoder = _build_convolution(channels, channels)
        filter_bank = _build_filter_bank(band_count)
        self.to_bands = nn.Parameter((filter_bank / filter_bank.sum(0).clamp(min=1)).T.contiguous())
        self.widen = nn.Linear(channels, width, bias=False)
        self.band_embedding = nn.Parameter(torch.randn(band_count, width) * 0.1)
        self.blocks = nn.ModuleList(
            RecurrentBlock(band_count, width) for _ in range(options.blocks)
        )
        self.narrow = nn.Linear(width, channels, bias=False)
        self.from_bands = nn.Parameter(filter_bank)
        self.decoder = _build_convolution(channels, channels)
        self.refiner = _build_convolution(channels, channels)
        self.head = nn.Linear(channels, BINS_PER_SUBBAND)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.ones_(self.head.bias)

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        lstm_shape = (1, batch_size * self.options.bands, self.options.width)
        return {
            "means": (1, batch_size, 1, BIN_COUNT + 1),
            **{f"previous_{i}": (1, batch_size, 2, BIN_COUNT) for i in range(self.delay_frames)},
            **{
                f"{name}_{i}": lstm_shape
                for i in range(len(self.blocks))
                for name in ("hidden", "cell")
            },
        }

    def forward(self, spectrum: Tensor, means: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        previous, lstm_state = state[: self.delay_frames], state[self.delay_frames :]
        with torch.autocast(spectrum.device.type, enabled=False):
            features, next_state = compute_features(spectrum, means, previous, self.decay)
        x = features.flatten(0, 1).unsqueeze(2)
        subbands = self.stem(x.contiguous(memory_format=torch.channels_last))
        encoded = self.encoder(subbands).permute(0, 2, 3, 1)

        x = self.widen(_mix_bands(self.to_bands, encoded))
        x = x + self.band_embedding.to(x.dtype)
        for block, hidden, cell in zip(self.blocks, lstm_state[::2], lstm_state[1::2], strict=True):
            x, *block_state = block(x, hidden, cell)
            next_state += block_state
        x = _mix_bands(self.from_bands, self.narrow(x)) + encoded

        x = self.refiner(self.decoder(x.permute(0, 3, 1, 2)) + subbands)
        gain = self.head(x.permute(0, 2, 3, 1).flatten(0, 2)).float().sigmoid().square()
        return spectrum * gain.view(*spectrum.shape[:2], 1, BIN_COUNT), *next_state
