"""The training objective: a weighted sum of the terms that a recipe turns on."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from hushwave.audio import MODEL_RATE
from hushwave.models.level import COMPRESSION, apply_power_law, compress_magnitude
from hushwave.models.stft import Stft
from hushwave.runtime.framing import Framing
from hushwave.training import pesq_loss

_SILENT_POWER = 1e-8


@dataclass(frozen=True)
class LossWeights:
    """The `[loss]` table. docs/recipes.md describes each key."""

    magnitude: NonNegativeFloat = 0.0
    complex: NonNegativeFloat = 0.0
    huber: NonNegativeFloat = 0.0
    time: NonNegativeFloat = 0.0
    snr: NonNegativeFloat = 0.0
    pesq: NonNegativeFloat = 0.0
    envelope: NonNegativeFloat = 0.0
    adversarial: NonNegativeFloat = 0.0
    reanalyse: bool = True

    def __post_init__(self) -> None:
        if not any(weight for name, weight in vars(self).items() if name != "reanalyse"):
            raise ValueError("magnitude, or at least one other weight, must be above zero")


class CompressedSpectrum:
    """Views of one spectrum of (frames, batch, 2, bins), each computed at most once."""

    def __init__(self, spectrum: Tensor) -> None:
        self.spectrum = spectrum
        self.power = spectrum.square().sum(2)

    @cached_property
    def _linear_magnitude(self) -> Tensor:
        return (self.power + _SILENT_POWER).sqrt()

    @cached_property
    def magnitude(self) -> Tensor:
        return compress_magnitude(self._linear_magnitude)

    @cached_property
    def complex(self) -> Tensor:
        return apply_power_law(self.spectrum, self._linear_magnitude.unsqueeze(2), COMPRESSION)


class EnhancementLoss(nn.Module):
    third_octaves: Tensor

    def __init__(self, weights: LossWeights, framing: Framing) -> None:
        super().__init__()
        self.weights = weights
        self.perceptual_stft = Stft(pesq_loss.FRAMING)
        self.stft = self.perceptual_stft if weights.reanalyse else Stft(framing)
        self.pesq = pesq_loss.PesqLoss()
        hz = torch.linspace(0, MODEL_RATE / 2, pesq_loss.FRAMING.bins)
        band = (3 * torch.log2(hz / 150)).round()
        self.register_buffer(
            "third_octaves", (band[:, None] == torch.arange(15)).float(), persistent=False
        )

    def forward(
        self, spectrum: Tensor, audio: Tensor, clean_audio: Tensor
    ) -> tuple[dict[str, Tensor], CompressedSpectrum, CompressedSpectrum]:
        """Return the weighted terms by name, and the compared spectra of estimate and target.

        Args:
            spectrum: The model's output, (frames, batch, 2, bins).
            audio: Its waveform, (batch, samples), on the scale of a unit-RMS input.
            clean_audio: The target, (batch, samples).
        """
        weights = self.weights
        estimate = CompressedSpectrum(self.stft(audio) if weights.reanalyse else spectrum)
        clean = CompressedSpectrum(self.stft(clean_audio))
        terms = {}
        if weights.magnitude:
            terms["magnitude"] = F.mse_loss(estimate.magnitude, clean.magnitude)
        if weights.complex:  # The sum of the real and the imaginary mean squared errors.
            terms["complex"] = 2 * F.mse_loss(estimate.complex, clean.complex)
        if weights.huber:
            terms["huber"] = F.huber_loss(estimate.magnitude, clean.magnitude)
        if weights.time:
            terms["time"] = F.l1_loss(audio, clean_audio)
        if weights.snr:  # Relative to the input, so defined without speech; capped at 40 dB.
            terms["snr"] = 10 * ((audio - clean_audio).square().mean(1) + 1e-4).log10().mean()
        if weights.pesq or weights.envelope:
            powers = [estimate.power, clean.power]
            if not weights.reanalyse:
                powers = [
                    CompressedSpectrum(self.perceptual_stft(x)).power for x in (audio, clean_audio)
                ]
            has_speech = clean_audio.square().mean(1) > 1e-4
            if weights.pesq:
                terms["pesq"] = (self.pesq(*powers) * has_speech).mean()
            if weights.envelope:
                terms["envelope"] = (self._compute_envelope_error(*powers) * has_speech).mean()
        return (
            {name: getattr(weights, name) * term for name, term in terms.items()},
            estimate,
            clean,
        )

    def _compute_envelope_error(self, power: Tensor, clean_power: Tensor) -> Tensor:
        window_frames = min(24, len(power))  # 384 ms
        estimate, clean = (
            (x @ self.third_octaves + 1e-6).sqrt().unfold(0, window_frames, 6)
            for x in (power, clean_power)
        )
        energy = clean.square().sum(3)  # (windows, batch, bands)
        peak_energy = energy.sum(2, keepdim=True).amax(0)
        active = (energy.sum(2, keepdim=True) > 1e-3 * peak_energy) & (energy > 1e-7 * peak_energy)
        estimate, clean = (x - x.mean(3, keepdim=True) for x in (estimate, clean))
        norm_product = (estimate.square().sum(3) * clean.square().sum(3) + 1e-10).sqrt()
        error = 1 - (estimate * clean).sum(3) / norm_product
        return (error * active).sum((0, 2)) / active.sum((0, 2)).clamp(min=1)
