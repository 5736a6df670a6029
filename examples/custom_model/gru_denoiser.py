"""A custom architecture: a causal GRU that predicts one gain per frequency bin."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from hushwave.models.base import SpectralModel
from hushwave.models.registry import Architecture
from hushwave.runtime.framing import Framing


@dataclass(frozen=True)
class GruOptions:
    """The recipe's `[model]` table."""

    width: Annotated[int, Field(ge=1, le=2048)] = 128
    layers: Annotated[int, Field(ge=1, le=8)] = 2


class GruDenoiser(SpectralModel):
    framing = Framing(window_samples=512, hop_samples=256, window="sqrt-hann", bins=257)

    def __init__(self, options: GruOptions) -> None:
        super().__init__()
        self.options = options
        self.norm = nn.LayerNorm(self.framing.bins)
        self.gru = nn.GRU(self.framing.bins, options.width, options.layers)
        self.head = nn.Linear(options.width, self.framing.bins)

    def get_state_shapes(self, batch_size: int) -> dict[str, tuple[int, ...]]:
        return {"hidden": (self.options.layers, batch_size, self.options.width)}

    def forward(self, spectrum: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """`spectrum` is (frames, batch, 2, bins): the real parts, then the imaginary parts."""
        log_power = spectrum.square().sum(2).clamp(min=1e-12).log()
        features, hidden = self.gru(self.norm(log_power), hidden)
        return spectrum * self.head(features).sigmoid().unsqueeze(2), hidden


ARCHITECTURE = Architecture(GruDenoiser, GruOptions)
