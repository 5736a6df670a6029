"""Noise suppression above 7.5 kHz, where the models have no reliable output.

The model's gain in a guide band below the crossover tells when the high band holds only noise.
Those frames update a noise estimate per bin, from which a Wiener gain follows.

A gain g is represented by its odds, g / (1 - g): the ratio of the output's magnitude to the
residual's. The odds are continuous at the crossover, so both of those signals are.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from hushwave.audio import MODEL_RATE, Floats
from hushwave.runtime.stft import Spectra, Stft, integrate_frames

GUIDE_START_HZ = 5_000
CROSSOVER_HZ = 7_500
"""Below the model's last bins, in which the speech of 16 kHz training audio is rolled off."""
EDGE_START_HZ = 7_000
TRANSITION_END_HZ = 9_000
"""Up to here, the log odds fade from the model's, between `EDGE_START_HZ` and the crossover."""
NOISE_MEMORY_SECONDS = 1.0
HIGH_BAND_WEIGHT = 0.025
"""The weight of the high band's power, next to the guide band's, in the speech absence test."""
ABSENCE_EXPONENT = 24
PRIOR_WEIGHT = 0.3
"""The weight of a prior of zero noise, in noise-only frames."""
OVERSUBTRACTION = 2.0
MASKING_RATIO, MAX_MASKING = 1e-3, 30.0
"""This fraction of the output's power below the guide band adds to each band's noise power, up to
this multiple of it. A loud vowel masks its own weak high band, but not the hiss passed with it."""
MAX_MASKING_HIGH_BAND_RATIO = 3e-3
"""A second limit, relative to the high band's recent mean power, which spares a weak high band."""
AUDIBLE_NOISE_RATIO = 2e-6
"""Where a bin's noise power is below this fraction of the low band's recent mean, as in a clean
recording, the first limit falls with the square of the noise power."""
FLOOR_RATIO, MIN_ODDS = 0.1, 1e-5
"""The odds are at least this fraction of the guide band's gain, plus this constant."""
GATE_SLOPE, GATE_HIGH_BAND_SLOPE = 20.0, 0.02
"""The odds are limited to these multiples of the guide band's output power and of the high band's
power, relative to the guide band's residual. The latter passes sibilants above the guide band."""
BAND_COUNT = 20
EPSILON = 1e-15
SILENCE_POWER = 1e-26
MIN_RESIDUAL_RATIO = 1e-8
MAX_MAGNITUDE_RATIO = 1e3


class HighBand:
    """The immutable parameters of the estimator for one STFT.

    Attributes:
        guide_bins: The bins of the guide band. The high band starts at `guide_bins.stop`.
        edge_bins: The last bins of the guide band.
        decay: The factor per frame of the running sums.
        band_weights: (bands, high bins): triangles that sum to one in each bin.
        band_means: (high bins, bands): the same triangles, which sum to one in each band.
        edge_weights: (bands,): the weight of the model's log odds in each band's.
        state_size: One running sum for each high bin, the sum of their weights, and the sums of
            the high band's input power and the low band's output power.
    """

    def __init__(self, stft: Stft) -> None:
        start, edge_start, stop = (
            hz * stft.framing.window_samples // MODEL_RATE
            for hz in (GUIDE_START_HZ, EDGE_START_HZ, CROSSOVER_HZ)
        )
        self.guide_bins, self.edge_bins = slice(start, stop), slice(edge_start, stop)
        self.decay = 1 - stft.hop_samples / stft.rate / NOISE_MEMORY_SECONDS
        self.state_size = stft.bin_count - stop + 3
        # Bands are spaced logarithmically, and at least 8 bins apart.
        position = np.log(np.arange(stop, stft.bin_count) / stop)
        density = min((BAND_COUNT - 1) / position[-1], stop / 8)
        position *= density
        band_index = np.arange(np.ceil(position[-1] - 1e-6) + 1)
        self.band_weights = np.maximum(
            1 - np.abs(position - band_index[:, None]), 0, dtype=np.float32
        )
        self.band_means = np.ascontiguousarray(self.band_weights.T / self.band_weights.sum(1))
        transition_bands = density * np.log(TRANSITION_END_HZ / CROSSOVER_HZ)
        self.edge_weights = np.maximum(1 - band_index / transition_bands, 0, dtype=np.float32)

    def estimate_gain(
        self, noisy: Spectra, enhanced: Spectra, state: Floats
    ) -> tuple[Floats, Floats]:
        """Estimate the gain of each bin above the crossover.

        Args:
            noisy: (bins,), (frames, bins), or (streams, bins) for one frame of several streams.
            enhanced: The model's output for `noisy`.
            state: (`state_size`,), or (streams, `state_size`). It starts at zero.

        Returns:
            The gains, (..., high bins), and the next state.
        """
        guide_bins, edge_offset = self.guide_bins, self.edge_bins.start - self.guide_bins.start
        low_output, guide_output = enhanced[..., : guide_bins.start], enhanced[..., guide_bins]
        guide_residual = noisy[..., guide_bins] - guide_output
        magnitude = np.abs(noisy[..., guide_bins.stop :])
        compute_power = _compute_frame_power if noisy.ndim == 1 else _compute_row_powers
        output_power, high_power = compute_power(guide_output), compute_power(magnitude)
        low_power, residual_power = compute_power(low_output), compute_power(guide_residual)
        removable_power = residual_power + HIGH_BAND_WEIGHT * high_power
        total_power = removable_power + output_power + SILENCE_POWER
        terms = np.empty((*noisy.shape[:-1], self.state_size), np.float32)
        # The weight of a frame in the noise estimate. It is negligible in digital silence.
        terms[..., -3:-2] = weight = (removable_power / total_power) ** ABSENCE_EXPONENT + EPSILON
        np.multiply(magnitude, weight, terms[..., :-3])
        terms[..., -2:-1], terms[..., -1:] = high_power, low_power

        if state.ndim == terms.ndim:
            state = sums = terms + self.decay * state
        else:
            sums = integrate_frames(terms, state, self.decay)
            state = sums[-1]
        total_weight, high_sum, low_sum = (
            sums[-3:].tolist() if noisy.ndim == 1 else sums.T[-3:, :, None]
        )
        inverse_noise = (total_weight + PRIOR_WEIGHT) / (sums[..., :-3] + EPSILON)
        magnitude *= inverse_noise
        input_snr = np.square(np.minimum(magnitude, MAX_MAGNITUDE_RATIO, out=magnitude), magnitude)
        inverse_noise *= inverse_noise

        # The speech power of a band is the inverse-variance weighted mean of the excess power, so
        # a tone in a few bins neither counts as speech nor masks the speech around it.
        band_noise = np.reciprocal(inverse_noise.dot(self.band_means))
        excess_power = (input_snr.dot(self.band_means) - OVERSUBTRACTION) * band_noise
        masking = self._compute_masking(band_noise, low_power, low_sum, high_sum)
        gate = (GATE_SLOPE * output_power + GATE_HIGH_BAND_SLOPE * high_power) / (
            residual_power + MIN_RESIDUAL_RATIO * (output_power + high_power) + SILENCE_POWER
        )
        floor = FLOOR_RATIO * (output_power / total_power) ** 0.5 + MIN_ODDS
        odds = np.maximum(np.minimum(excess_power / (band_noise + masking), gate), floor)

        edge_power = compute_power(guide_output[..., edge_offset:])
        edge_residual_power = compute_power(guide_residual[..., edge_offset:]) + SILENCE_POWER
        edge_odds = (edge_power / (edge_residual_power + MIN_RESIDUAL_RATIO * edge_power)) ** 0.5
        odds *= (edge_odds / odds) ** self.edge_weights
        bin_odds = (odds * band_noise).dot(self.band_weights)
        bin_odds *= inverse_noise
        return np.divide(bin_odds, bin_odds + 1, bin_odds), state

    def _compute_masking(
        self, band_noise: Floats, low_power: Any, low_sum: Any, high_sum: Any
    ) -> Floats:
        """Return the power to add to `band_noise`. The others are floats, or (rows, 1) arrays."""
        audible_noise = AUDIBLE_NOISE_RATIO * (1 - self.decay) * low_sum
        audibility = np.square(band_noise / np.maximum(band_noise, audible_noise))
        masking = (min if band_noise.ndim == 1 else np.minimum)(
            MASKING_RATIO * low_power, MAX_MASKING_HIGH_BAND_RATIO * (1 - self.decay) * high_sum
        )
        return np.minimum(MAX_MASKING * audibility * band_noise, masking)

    def join_bands(self, noisy: Spectra, enhanced: Spectra, gain: Floats) -> Spectra:
        """Return `enhanced` below the crossover, and `gain` times `noisy` above it."""
        crossover = self.guide_bins.stop
        spectra = np.empty(noisy.shape, np.complex64)
        spectra[..., :crossover] = enhanced[..., :crossover]
        np.multiply(noisy[..., crossover:], gain, spectra[..., crossover:])
        return spectra


def _compute_frame_power(values: Spectra | Floats) -> Any:
    """Return the squared norm of (bins,) as a Python float, whose arithmetic is the fastest."""
    return float(np.vdot(values, values).real)


def _compute_row_powers(values: Spectra | Floats) -> Any:
    """Return the squared norms of (rows, bins) as (rows, 1)."""
    return np.vecdot(values, values).real[:, None]


@lru_cache(maxsize=32)
def get_high_band(stft: Stft) -> HighBand | None:
    """Return the estimator for `stft`, or None if its bins end at 8 kHz or below."""
    return HighBand(stft) if stft.has_high_band else None
