"""Level normalization and power-law compression, for the non-causal models."""

import torch
from torch import Tensor, nn

from hushwave.runtime.channel_model import LEVEL_MEMORY
from hushwave.runtime.framing import Framing

COMPRESSION = 0.3
MAGNITUDE_FLOOR = 1e-3
"""The ε of QC-GAN's equation 18, 82 dB below an average bin, so that empty bands are constant."""


class UnitLevel(nn.Module):
    """Scales a spectrum to that of unit-RMS audio, using a running level estimate.

    Normalizing each segment separately would amplify a long pause to the level of speech.
    """

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        # By Parseval, a bin's mean power is the signal's times the window's energy.
        self.window_energy = float((framing.compute_windows(framing.hop_samples)[0] ** 2).sum())

    def forward(self, spectrum: Tensor, sums: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Update the level estimate with one segment, and normalize that segment.

        Args:
            spectrum: The segment, of (frames, batch, 2, bins).
            sums: (batch, 2): the decayed sums of frame power and of non-silent frames.

        Returns:
            The scaled spectrum as (batch, 2, frames, bins); the factor that inverts the scaling,
            which is zero on frames of digital silence; and the new sums.
        """
        power = spectrum.square().sum(2).mean(2).T  # (batch, frames)
        has_signal = power.sign()
        sums = LEVEL_MEMORY * sums + torch.stack([power.sum(1), has_signal.sum(1)], 1)
        level = (
            (sums[:, :1] / sums[:, 1:].clamp(min=1e-6) / self.window_energy).clamp(min=1e-30).sqrt()
        )
        return (
            spectrum.permute(1, 2, 0, 3) / level[..., None, None],
            (level * has_signal)[:, None, :, None],
            sums,
        )


def compute_magnitude(spectrum: Tensor, floor: float) -> Tensor:
    """(batch, 2, frames, bins) -> (batch, 1, frames, bins), at least `floor`."""
    return spectrum.square().sum(1, keepdim=True).clamp(min=floor**2).sqrt()


def compress_magnitude(magnitude: Tensor, exponent: float = COMPRESSION) -> Tensor:
    """Raise a positive `magnitude` to `exponent`. ONNX Runtime's Pow is slower than Exp of Log."""
    return (exponent * magnitude.log()).exp()


def apply_power_law(spectrum: Tensor, magnitude: Tensor, exponent: float) -> Tensor:
    """Raise the magnitudes of `spectrum` to `exponent`, and keep its phases."""
    return spectrum * compress_magnitude(magnitude, exponent - 1)
