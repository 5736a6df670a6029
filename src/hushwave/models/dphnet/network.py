"""The U-Net that joins the blocks (section 2.1), with an option for each ablation step."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from hushwave.models.base import SpectralModel
from hushwave.models.dphnet.bottleneck import DPHTFA
from hushwave.models.dphnet.calibration import FeatureCalibration
from hushwave.models.dphnet.layers import apply_max_pool, build_unit, upsample_to_match
from hushwave.models.dphnet.mamba import TFMamba
from hushwave.models.dphnet.msfe import MSFE
from hushwave.models.level import (
    COMPRESSION,
    MAGNITUDE_FLOOR,
    UnitLevel,
    apply_power_law,
    compress_magnitude,
    compute_magnitude,
)
from hushwave.nn.layer_norm import ChannelNorm
from hushwave.runtime.framing import Framing

STAGE_COUNT = 4

_Width = Annotated[int, Field(ge=8, le=512, multiple_of=8)]
_Size = Annotated[int, Field(ge=1, le=512)]


@dataclass(frozen=True)
class DphnetOptions:
    """The `[model]` table of the `dphnet` architecture."""

    widths: tuple[_Width, _Width, _Width, _Width] = (16, 16, 32, 64)
    states: tuple[_Size, _Size, _Size, _Size] = (4, 4, 8, 16)
    """The state count of each channel's state space, by stage."""
    gru_width: _Size = 43
    msfe: bool = True
    tf_mamba: bool = True
    bottleneck_blocks: Annotated[int, Field(ge=0, le=64)] = 4
    interaction: Literal["hoii", "attention"] = "hoii"
    skips: Literal["plain", "fc", "h-cs-fc"] = "h-cs-fc"
    output: Literal["magnitude", "complex-mask"] = "magnitude"
    segment_frames: Annotated[int, Field(ge=64, le=8192)] = 256
    """The segment length at inference. It should equal the training crop: see docs/dphnet.md."""


def _build_stage(options: DphnetOptions, in_channels: int, level: int) -> nn.Sequential:
    width = options.widths[level]
    convolutions = (
        MSFE(in_channels, width)
        if options.msfe
        else nn.Sequential(build_unit(in_channels, width), build_unit(width, width))
    )
    return nn.Sequential(
        convolutions, TFMamba(width, options.states[level]) if options.tf_mamba else nn.Identity()
    )


class Dphnet(SpectralModel):
    """The `dphnet` architecture: a U-Net that predicts the compressed magnitude, or a mask."""

    stages = (
        *(f"encoder.{i}" for i in range(STAGE_COUNT)),
        "bottleneck",
        *(f"decoder.{i}" for i in range(STAGE_COUNT)),
    )

    channel_axis = 3

    def __init__(self, options: DphnetOptions) -> None:
        super().__init__()
        self.options = options
        self.framing = Framing(
            512,
            128,
            "hann",
            257,
            options.segment_frames,
            overlap_frames=options.segment_frames // 8,
        )
        self.level = UnitLevel(self.framing)
        widths, bottleneck_width = options.widths, options.widths[-1]
        self.predicts_mask = options.output == "complex-mask"
        in_channels = (3 if self.predicts_mask else 1, *widths)
        self.encoder = nn.ModuleList(
            _build_stage(options, in_channels[level], level) for level in range(STAGE_COUNT)
        )
        use_attention = options.interaction == "attention"
        self.bottleneck = nn.Sequential(
            *(
                DPHTFA(bottleneck_width, options.gru_width, use_attention=use_attention)
                for _ in range(options.bottleneck_blocks)
            )
        )
        self.calibrations = nn.ModuleList()
        if options.skips != "plain":
            deeper = (*widths[1:], None) if options.skips == "h-cs-fc" else (None,) * STAGE_COUNT
            self.calibrations.extend(
                FeatureCalibration(
                    widths[level], bottleneck_width, STAGE_COUNT - level, deeper[level]
                )
                for level in range(STAGE_COUNT)
            )
        input_widths = (*widths[1:], bottleneck_width)
        self.decoder = nn.ModuleList(
            _build_stage(options, input_widths[level] + widths[level], level)
            for level in reversed(range(STAGE_COUNT))
        )
        self.output = nn.Linear(
            widths[0], 2 if self.predicts_mask else 1
        )  # A 1×1 separable convolution.
        with torch.no_grad():
            self.output.weight *= 0.1
            self.output.bias.copy_(torch.eye(len(self.output.bias))[0])
            # Without a bias, LayerNorm would cancel the scale of the single input channel.
            first_linear = next(
                module for module in self.encoder.modules() if isinstance(module, nn.Linear)
            )
            first_linear.weight.normal_(std=0.4)
            first_linear.bias.normal_().sub_(1.5 * first_linear.weight[:, 0])

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        return {"level": (batch_size, 2)}

    def compile_regions(self) -> None:
        for module in self.modules():
            if isinstance(module, ChannelNorm):
                module.compile_rows()

    def forward(self, spectrum: Tensor, level_sums: Tensor) -> tuple[Tensor, Tensor]:
        noisy, level, level_sums = self.level(spectrum, level_sums)
        magnitude = compute_magnitude(noisy, MAGNITUDE_FLOOR)
        x = compress_magnitude(magnitude)
        if self.predicts_mask:
            x = torch.cat([x, apply_power_law(noisy, magnitude, COMPRESSION)], 1)
        y = self.output(self._run_unet(x.permute(0, 2, 3, 1))).float().permute(0, 3, 1, 2)
        if self.predicts_mask:
            (a, b), (real, imag) = y.split(1, 1), noisy.split(1, 1)
            enhanced = torch.cat([a * real - b * imag, a * imag + b * real], 1)
        else:
            # A straight-through clamp: bins below the floor still receive gradients.
            positive = y + (y.clamp(min=1e-2) - y).detach() if self.training else y.clamp(min=1e-2)
            enhanced = noisy * (compress_magnitude(positive, 1 / COMPRESSION) / magnitude)
        return (enhanced * level).permute(2, 0, 1, 3), level_sums

    def _run_unet(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.encoder:
            skips.append(stage(x))
            x = apply_max_pool(skips[-1], (2, 2))
        x = bottleneck = self.bottleneck(x)
        for level, stage in zip(reversed(range(STAGE_COUNT)), self.decoder, strict=True):
            skip = skips[level]
            if self.calibrations:
                skip = self.calibrations[level](
                    skip, bottleneck, skips[level + 1] if level + 1 < STAGE_COUNT else None
                )
            x = stage(torch.cat([upsample_to_match(x, 2, skip), skip], 3))
        return x
