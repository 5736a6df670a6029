"""The `studio` network: band-split encoder, axial transformer, decoder and two filter heads."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from hushwave.models.base import SpectralModel
from hushwave.models.level import COMPRESSION, MAGNITUDE_FLOOR, UnitLevel, compute_magnitude
from hushwave.models.studio.filtering import FilterHead, apply_filter
from hushwave.models.studio.layers import (
    BAND_AXIS,
    HEAD_SIZE,
    TIME_AXIS,
    AxialStack,
    ChannelsLastConv,
    apply_swiglu,
    shift_along_axis,
)
from hushwave.nn.compilation import compile_method
from hushwave.runtime.framing import Framing

BIN_COUNT = 256
BINS_PER_SUBBAND = 4
FEATURE_COUNT = 8
BAND_GROUPS = ((16, 1), (8, 2), (8, 4))
"""(bands, subbands per band) for 0-2, 2-4 and 4-8 kHz."""
BAND_COUNT = sum(band_count for band_count, _ in BAND_GROUPS)


@dataclass(frozen=True)
class StudioOptions:
    """The `[model]` table of the `studio` architecture."""

    subband_channels: Annotated[int, Field(ge=1, le=512)] = 64
    """The channel count of the encoder's and the decoder's convolutions."""
    width: Annotated[int, Field(ge=HEAD_SIZE, le=1024, multiple_of=HEAD_SIZE)] = 96
    """The channel count of the transformer."""
    hidden_width: Annotated[int, Field(ge=1, le=4096)] = 128
    """The channel count inside its feed-forward layers."""
    blocks: Annotated[int, Field(ge=1, le=64)] = 4
    """Each block has one layer along frequency and one along time."""
    key_frames: Annotated[int, Field(ge=1, le=64)] = 1
    """The number of frames that are averaged into each key and value of the time attention."""
    key_bands: Annotated[int, Field(ge=1, le=BAND_COUNT)] = 1
    """The number of bands that are averaged into each key and value of the band attention."""


def compute_features(spectrum: Tensor) -> Tensor:
    """(batch, 2, frames, bins) -> (batch, frames, bins, FEATURE_COUNT), free of global phase."""
    magnitude = compute_magnitude(spectrum, MAGNITUDE_FLOOR)
    real, imag = (spectrum / magnitude).unbind(1)
    log_magnitude = magnitude.squeeze(1).log()
    compressed = (COMPRESSION * log_magnitude).exp()
    relative = compressed / (compressed.mean(TIME_AXIS, keepdim=True) + 0.05)
    position = torch.linspace(-1, 1, BIN_COUNT, device=spectrum.device).expand_as(compressed)
    features = [0.7 * compressed - 1, log_magnitude / 3, 2 * relative - 2, position]
    weight = relative.sqrt()
    for axis in (TIME_AXIS, BAND_AXIS):  # Instantaneous frequency, then group delay.
        previous_real, previous_imag = (shift_along_axis(x, axis, 1) for x in (real, imag))
        features.append(weight * (real * previous_real + imag * previous_imag))
        features.append(weight * (imag * previous_real - real * previous_imag))
    return torch.stack(features).movedim(0, 3)


class Encoder(nn.Module):
    """Maps a spectrum to band features, and to the subband features of the skip connection."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.stem = ChannelsLastConv(BINS_PER_SUBBAND * FEATURE_COUNT, channels, (3, 3))
        self.conv = ChannelsLastConv(channels, 2 * channels, (1, 3))
        self.band_split = nn.ModuleList(
            nn.Linear(size * channels, width) for _, size in BAND_GROUPS
        )
        self.band_embedding = nn.Parameter(0.1 * torch.randn(BAND_COUNT, width))

    def forward(self, spectrum: Tensor) -> tuple[Tensor, Tensor]:
        features = compute_features(spectrum).unflatten(2, (-1, BINS_PER_SUBBAND)).flatten(3)
        subbands = self.stem(features)
        subbands = subbands + apply_swiglu(self.conv(subbands))
        groups = subbands.split([count * size for count, size in BAND_GROUPS], BAND_AXIS)
        bands = [
            projection(group.unflatten(BAND_AXIS, shape).flatten(3))
            for projection, group, shape in zip(self.band_split, groups, BAND_GROUPS, strict=True)
        ]
        return torch.cat(bands, BAND_AXIS) + self.band_embedding, subbands


class Decoder(nn.Module):
    """Maps band features and the skip connection to subband features."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.band_merge = nn.ModuleList(
            nn.Linear(width, size * channels) for _, size in BAND_GROUPS
        )
        self.skip_norm = nn.LayerNorm(channels)
        self.first_conv = ChannelsLastConv(2 * channels, 2 * channels, (1, 3))
        self.second_conv = ChannelsLastConv(channels, 2 * channels, (3, 3))

    def forward(self, bands: Tensor, skip: Tensor) -> Tensor:
        groups = self.norm(bands).split([count for count, _ in BAND_GROUPS], BAND_AXIS)
        merged = [
            projection(group).unflatten(3, (size, -1)).flatten(2, 3)
            for projection, group, (_, size) in zip(
                self.band_merge, groups, BAND_GROUPS, strict=True
            )
        ]
        x = torch.cat(merged, BAND_AXIS)
        x = x + apply_swiglu(self.first_conv(torch.cat([x, self.skip_norm(skip).to(x.dtype)], 3)))
        return x + apply_swiglu(self.second_conv(x))


class StudioNet(SpectralModel):
    """The `studio` architecture.

    Its states are `level` and `dereverb`. The second is a control input of (batch, 1) that is
    returned unchanged: 0 keeps the reverberation, 1 removes it, and other values interpolate.
    """

    framing = Framing(512, 256, "sqrt-hann", BIN_COUNT, segment_frames=256, overlap_frames=16)
    stages = ("layers.0", "layers.1", "layers", "decoder")
    channel_axis = 3
    exports_int8 = True

    def __init__(self, options: StudioOptions) -> None:
        super().__init__()
        self.options = options
        channels, width = options.subband_channels, options.width
        self.level = UnitLevel(self.framing)
        self.encoder = Encoder(channels, width)
        self.layers = AxialStack(
            width, options.hidden_width, options.blocks, options.key_bands, options.key_frames
        )
        self.decoder = Decoder(channels, width)
        self.denoise_head = FilterHead(channels, BINS_PER_SUBBAND)
        self.dereverb_head = FilterHead(channels, BINS_PER_SUBBAND)

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        return {"level": (batch_size, 2), "dereverb": (batch_size, 1)}

    def compile_regions(self) -> None:
        for module in (self.encoder, *self.layers, self.decoder):
            compile_method(module)
        compile_method(self, "_filter_spectrum")

    def forward(self, spectrum: Tensor, level_sums: Tensor, dereverb: Tensor) -> tuple[Tensor, ...]:
        noisy, level, level_sums = self.level(spectrum, level_sums)
        bands, skip = self.encoder(noisy)
        enhanced = self._filter_spectrum(noisy, self.decoder(self.layers(bands), skip), dereverb)
        return (enhanced * level).permute(2, 0, 1, 3), level_sums, dereverb

    def _filter_spectrum(self, noisy: Tensor, subbands: Tensor, dereverb: Tensor) -> Tensor:
        # The filter is linear in its taps, so interpolating them interpolates the two outputs.
        pairs = zip(self.denoise_head(subbands), self.dereverb_head(subbands), strict=True)
        amount = dereverb.unsqueeze(2)
        return apply_filter(noisy, [start + amount * (end - start) for start, end in pairs])
