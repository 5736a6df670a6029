"""The generator: quaternion features, dense encoder, conformer, and two decoders (section 3.3)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from hushwave.models.base import SpectralModel
from hushwave.models.level import (
    COMPRESSION,
    MAGNITUDE_FLOOR,
    UnitLevel,
    apply_power_law,
    compute_magnitude,
)
from hushwave.models.qcgan.algebra import QUATERNION, REAL, Algebra
from hushwave.models.qcgan.conformer import Conformer, TwoStageConformer
from hushwave.nn.batch_norm import QBatchNorm
from hushwave.nn.compilation import compile_method
from hushwave.nn.layers import QSubPixelConv2d
from hushwave.runtime.framing import Framing

DILATIONS = (1, 2, 4, 8)


@dataclass(frozen=True)
class QcganOptions:
    """The `[model]` table of the `qcgan` architecture."""

    width: Annotated[int, Field(ge=8, le=512)] = 16
    """The growth rate, and the width of bottleneck and decoders, in real channels."""
    conformer_layers: Annotated[int, Field(ge=0, le=64)] = 1
    heads: Annotated[int, Field(ge=1, le=512)] = 4
    quaternion: bool = True
    shared_scores: bool = False
    dense_width: Annotated[int, Field(ge=0, le=4096)] = 0
    """The width of a dense block's 1×1 convolution. Zero means four times `width`."""

    def __post_init__(self) -> None:
        width_multiple = self.heads * (4 if self.quaternion else 1)
        if self.width % width_multiple:
            raise ValueError(f"width is {self.width}; expected a multiple of {width_multiple}")
        if self.quaternion and self.dense_width % 4:
            raise ValueError(f"dense_width is {self.dense_width}; expected a multiple of 4")
        if self.shared_scores and not self.quaternion:
            raise ValueError("shared_scores needs quaternion = true")


def compute_quaternion_features(spectrum: Tensor, magnitude: Tensor) -> Tensor:
    """Equation 19, as (batch, 4, frames, bins): Δ log |Y| + log |Y| i + cos θ j + sin θ k."""
    log_magnitude = magnitude.log()
    log_difference = (
        log_magnitude - torch.cat([log_magnitude[:, :, :1], log_magnitude], 2)[:, :, :-1]
    )
    return torch.cat([log_difference, log_magnitude, spectrum / magnitude], 1)


class DenseBlock(nn.Module):
    """Appends `growth` channels from a gated dilated convolution to its input."""

    def __init__(
        self, algebra: Algebra, in_channels: int, hidden_channels: int, growth: int, dilation: int
    ) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            algebra.build_unit(in_channels, hidden_channels, 1),
            algebra.build_convolution(
                hidden_channels, 2 * growth, 3, dilation
            ),  # The value and gate convolutions, fused.
            nn.GLU(1),
            algebra.batch_norm(growth, prelu=True),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.layers(x)], 1)


def _build_encoder(algebra: Algebra, growth: int, hidden_channels: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    width = 4
    for dilation in DILATIONS:
        if layers:
            reduced_width = width // 8 * 4
            layers += [
                algebra.batch_norm(width, prelu=True),
                algebra.build_convolution(width, reduced_width, 1),
            ]
            width = reduced_width
        layers.append(DenseBlock(algebra, width, hidden_channels, growth, dilation))
        width += growth
    downsampling = algebra.convolution(width, width, 3, (1, 2), 1, bias=False)
    return nn.Sequential(
        *layers, downsampling, algebra.batch_norm(width), algebra.build_unit(width, growth, 1)
    )


def _build_decoder(
    algebra: Algebra, width: int, out_channels: int, initial_output: float
) -> nn.Sequential:
    """Its initial output is near `initial_output`, so the model starts near the identity."""
    projection = nn.Conv2d(width, out_channels, (1, 2))
    nn.init.normal_(projection.weight, std=0.01)
    nn.init.constant_(projection.bias, initial_output)  # type: ignore[arg-type]
    return nn.Sequential(
        *(algebra.build_unit(width, width, 3, dilation) for dilation in DILATIONS),
        QSubPixelConv2d(width, width, bias=False, convolution=algebra.convolution),
        projection,
    )


class QcganGenerator(SpectralModel):
    """The `qcgan` architecture: a magnitude mask plus a complex residual."""

    framing = Framing(400, 100, "hann", 201, segment_frames=320, overlap_frames=32)
    stages = ("encoder", "bottleneck", "mask_decoder", "residual_decoder")

    def __init__(self, options: QcganOptions) -> None:
        super().__init__()
        self.options = options
        self.exports_int8 = options.width >= 64  # Narrower products gain little from int8.
        algebra, width = QUATERNION if options.quaternion else REAL, options.width
        if options.shared_scores:
            algebra = replace(algebra, attention=partial(algebra.attention, shared_scores=True))
        self.level = UnitLevel(self.framing)
        self.encoder = _build_encoder(algebra, width, options.dense_width or 4 * width)
        self.bottleneck: nn.Module = nn.Identity()
        if options.conformer_layers:
            self.bottleneck = TwoStageConformer(
                algebra, width, options.heads, options.conformer_layers
            )
        self.mask_decoder = _build_decoder(algebra, width, 1, initial_output=1)
        self.mask_slopes = nn.Parameter(torch.full((self.framing.bins,), 0.25))
        self.residual_decoder = _build_decoder(algebra, width, 2, initial_output=0)

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        return {"level": (batch_size, 2)}

    def compile_regions(self) -> None:
        for module in self.modules():
            if isinstance(module, Conformer | QBatchNorm):
                compile_method(module)

    def forward(self, spectrum: Tensor, level_sums: Tensor) -> tuple[Tensor, Tensor]:
        noisy, level, level_sums = self.level(spectrum, level_sums)
        magnitude = compute_magnitude(noisy, MAGNITUDE_FLOOR)
        features = compute_quaternion_features(noisy, magnitude).contiguous(
            memory_format=torch.channels_last
        )
        latent = self.bottleneck(self.encoder(features))
        mask = self.mask_decoder(latent).float()
        mask = mask.relu() - self.mask_slopes * (-mask).relu()  # A PReLU with a slope for each bin.
        residual = self.residual_decoder(latent).float().contiguous()
        compressed = (
            mask * apply_power_law(noisy, magnitude, COMPRESSION) + residual
        )  # Equations 9 and 10.
        enhanced = apply_power_law(compressed, compute_magnitude(compressed, 1e-4), 1 / COMPRESSION)
        return (enhanced * level).permute(2, 0, 1, 3), level_sums
