"""The output of `studio`: a complex filter over each bin and its four nearest neighbors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.models.studio.layers import BAND_AXIS, TIME_AXIS, shift_along_axis

NEIGHBOR_SHIFTS = ((TIME_AXIS, 1), (TIME_AXIS, -1), (BAND_AXIS, 1), (BAND_AXIS, -1))
TAP_COUNT = 1 + len(NEIGHBOR_SHIFTS)
COEFFICIENT_COUNT = 1 + 2 * TAP_COUNT
"""Per bin: the logit of a gain, then the real and the imaginary part of each tap."""
TAP_SCALE = 0.25


class FilterHead(nn.Module):
    """Predicts the filter gain · (X + TAP_SCALE · Σ cᵢ Xᵢ), where X₀ is X itself."""

    def __init__(self, channels: int, bins_per_subband: int) -> None:
        super().__init__()
        output_count = bins_per_subband * COEFFICIENT_COUNT
        self.matrix = nn.Parameter(0.005 * torch.randn(output_count, channels))
        self.bias = nn.Parameter(torch.zeros(output_count))

    def forward(self, subbands: Tensor) -> list[Tensor]:
        """Compute the effective taps, which include the gain.

        Args:
            subbands: Features of (batch, frames, subbands, channels).

        Returns:
            The real and the imaginary part of each tap in turn, each (batch, frames, bins).
        """
        coefficients = F.linear(subbands, self.matrix, self.bias).float()
        # One 2-D transpose exports to a faster graph than a strided slice for each coefficient.
        planes = coefficients.view(-1, COEFFICIENT_COUNT).T
        gain_logit, *taps = planes.view(COEFFICIENT_COUNT, *subbands.shape[:2], -1).unbind()
        gain = (gain_logit + 1).sigmoid().square()
        scale = TAP_SCALE * gain
        return [gain + scale * taps[0], *(scale * tap for tap in taps[1:])]


def apply_filter(spectrum: Tensor, taps: list[Tensor]) -> Tensor:
    """Σ tapᵢ Xᵢ for a spectrum of (batch, 2, frames, bins) and the output of a `FilterHead`."""
    x_real, x_imag = spectrum.unbind(1)
    real, imag = taps[0] * x_real - taps[1] * x_imag, taps[0] * x_imag + taps[1] * x_real
    for shift, tap_real, tap_imag in zip(NEIGHBOR_SHIFTS, taps[2::2], taps[3::2], strict=True):
        shifted_real, shifted_imag = (shift_along_axis(x, *shift) for x in (x_real, x_imag))
        real = real + (tap_real * shifted_real - tap_imag * shifted_imag)
        imag = imag + (tap_real * shifted_imag + tap_imag * shifted_real)
    return torch.stack([real, imag], 1)
