"""A differentiable PESQ: the symmetric and asymmetric disturbances of QC-GAN's equation 15.

It follows the published outline of the perceptual model (Rix et al. 2001) on aligned signals:
Bark-band powers, equalization, Zwicker's loudness, masking, and norms over bands and time.
Bands and hearing threshold come from textbook formulas, so it tracks PESQ without equalling it.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.audio import MODEL_RATE
from hushwave.runtime.framing import Framing

FRAMING = Framing(512, 256, "hann", 257)

_BAND_COUNT = 49
_SYLLABLE_FRAMES = 20
_LISTENING_POWER = 1e7
_POWER_DENSITY_SCALE = 2.16e-4  # From FFT power per Bark to the scale of the hearing threshold.
_SONE_SCALE = 0.187


def _hz_to_bark(hz: np.ndarray) -> np.ndarray:
    return 13 * np.arctan(0.00076 * hz) + 3.5 * np.arctan((hz / 7500) ** 2)


def _compute_band_edges() -> np.ndarray:
    """Return each band's first bin. Widths grow from a third of a Bark to over half a Bark."""
    bark = _hz_to_bark((np.arange(FRAMING.bins) - 0.5) * MODEL_RATE / FRAMING.window_samples)
    steps = np.linspace(0, 1, _BAND_COUNT)
    target_bark = bark[1] + (bark[-1] - bark[1]) * (0.7 * steps + 0.3 * steps**2)
    return np.unique(np.abs(bark[:, None] - target_bark).argmin(axis=0))


class PesqLoss(nn.Module):
    """Approximates 4.5 minus the raw wide-band PESQ of each example."""

    speech_band: Tensor
    to_bark: Tensor
    widths: Tensor
    threshold: Tensor
    exponent: Tensor

    def __init__(self) -> None:
        super().__init__()
        bin_hz = MODEL_RATE / FRAMING.window_samples
        hz, edges = np.arange(FRAMING.bins) * bin_hz, _compute_band_edges()
        edges_hz = (edges - 0.5) * bin_hz
        centers_khz = (edges_hz[:-1] + edges_hz[1:]) / 2000
        widths = np.diff(_hz_to_bark(edges_hz))
        band_mask = (hz[:, None] > edges_hz[:-1]) & (hz[:, None] < edges_hz[1:])
        headphone_response = (
            7.94 * hz**4 / (hz**4 + 200.0**4)
        )  # +9 dB behind a second-order high-pass.
        threshold_db = 5.5 * centers_khz**-0.9 - 9.5 + 0.9 * centers_khz
        recruitment = np.clip(6 / (_hz_to_bark(1000 * centers_khz) + 2), 1, 2) ** 0.15
        for name, values in {
            "speech_band": (hz >= 350) & (hz <= 3250),
            "to_bark": band_mask * headphone_response[:, None] * _POWER_DENSITY_SCALE / widths,
            "widths": widths,
            "threshold": 10 ** (threshold_db / 10),
            "exponent": 0.23 * recruitment,
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(self, power: Tensor, clean_power: Tensor) -> Tensor:
        """Power spectra of (frames, batch, bins) on `FRAMING` -> (batch,)."""
        degraded, reference = self._compute_bark_power(power), self._compute_bark_power(clean_power)

        # Compensate for a constant frequency response and for slow gain changes.
        active = self._mask_inaudible(reference, 100).sum(2, keepdim=True) > _LISTENING_POWER
        mean_degraded, mean_reference = (
            (self._mask_inaudible(x, 100) * active).mean(0) for x in (degraded, reference)
        )
        reference = reference * ((mean_degraded + 1e3) / (mean_reference + 1e3)).clamp(0.01, 100)
        total_degraded, total_reference = (
            self._mask_inaudible(x).sum(2, keepdim=True) for x in (degraded, reference)
        )
        gain = (total_reference + 5e3) / (total_degraded + 5e3)
        gain = 0.8 * gain + 0.2 * torch.cat([gain[:1], gain[:-1]])
        degraded = degraded * gain.clamp(3e-4, 5)

        degraded_loudness, reference_loudness = (
            self._compute_loudness(degraded),
            self._compute_loudness(reference),
        )
        masked = 0.25 * torch.minimum(degraded_loudness, reference_loudness)
        disturbance = ((degraded_loudness - reference_loudness).abs() - masked).relu() * self.widths
        # The asymmetry factor weights added components above missing ones.
        excess = ((degraded + 50) / (reference + 50)) ** 1.2
        asymmetry = excess.clamp(max=12) * (excess >= 3)
        symmetric = (disturbance.square().sum(2) * self.widths.sum() + 1e-8).sqrt()
        asymmetric = (disturbance * asymmetry).sum(2)
        emphasis = ((total_reference.squeeze(2) + 1e5) / _LISTENING_POWER) ** -0.04
        return 0.1 * _aggregate_over_time(symmetric * emphasis) + 0.0309 * _aggregate_over_time(
            asymmetric * emphasis
        )

    def _compute_bark_power(self, power: Tensor) -> Tensor:
        # Parseval with a Hann window: the bins of one side sum to 3N²/16 times the mean square.
        level = (power @ self.speech_band).mean(0) / (3 * FRAMING.window_samples**2 / 16)
        return (power @ self.to_bark) * (_LISTENING_POWER / (level[:, None] + 1e-8))

    def _mask_inaudible(self, power: Tensor, margin: float = 1) -> Tensor:
        return power * (power > margin * self.threshold)

    def _compute_loudness(self, power: Tensor) -> Tensor:
        growth = (self.exponent * (0.5 + 0.5 * power / self.threshold).log()).exp()
        return _SONE_SCALE * (2 * self.threshold) ** self.exponent * (growth - 1).relu()


def _aggregate_over_time(disturbance: Tensor) -> Tensor:
    """(frames, batch) -> (batch,): an L6 norm within each syllable, and L2 across them."""
    sixth_power = (disturbance.clamp(max=45).T[:, None] + 1e-3) ** 6
    window_frames = min(_SYLLABLE_FRAMES, len(disturbance))
    syllables = F.avg_pool1d(sixth_power, window_frames, max(window_frames // 2, 1), ceil_mode=True)
    return (syllables ** (1 / 3)).mean((1, 2)).sqrt()
