"""Detection of mains hum in STFT frames, and a fit of its frequency, drift and harmonics."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.runtime.framing import Framing
from hushwave.runtime.stft import Spectra, Stft

_MAINS_HZ = (50, 60)
_MAX_DEVIATION_HZ = 0.7
_MAX_HARMONIC_HZ = 2_000
_SEARCH_HARMONIC_COUNT = 12
_SEARCH_FFT_SIZE = 256
_SEARCH_NOISE_LEVEL, _SEARCH_THRESHOLD = 5.0, 9.0
_PRIOR_PRECISION = np.diag([1e-3, 1, 0.05**-2])
"""Of the phase step, the frequency step in Hz, and the drift in Hz per second."""
_MIN_PHASE_VARIANCE = 0.003
_WANDER = 0.003
"""The variance of the fundamental's unmodeled phase after one second, in rad²."""
_SMOOTHING_FRAMES = 5
_NOISE_SNR = 10.0
"""Fits to noise and speech rarely reach this SNR."""


@dataclass(frozen=True)
class Hum:
    """A sum of harmonics. Time is in seconds, relative to the `origin` of the fit.

    Attributes:
        frequency_hz: The fundamental at time zero.
        drift: Its slope, in Hz per second.
        covariance: Of the fundamental's phase, which is zero, `frequency_hz` and `drift`.
        amplitudes: The complex amplitude of each harmonic at time zero.
        standard_errors: Of `amplitudes`.
    """

    frequency_hz: float
    drift: float
    covariance: NDArray[np.floating]
    amplitudes: Spectra
    standard_errors: Floats


class HumEstimator:
    """The immutable tables for one STFT. Its methods take (frames, `bin_count`) spectra."""

    def __init__(self, stft: Stft) -> None:
        self._framing = stft.framing
        self.bin_hz = stft.rate / stft.window_samples
        self.bin_count = min(round(_MAX_HARMONIC_HZ / self.bin_hz) + 2, stft.bin_count)
        self.frame_seconds = stft.hop_samples / stft.rate
        # Frames closer than about 16 ms are too correlated to add information.
        self.stride = max(round(0.016 / self.frame_seconds), 1)
        deviations = np.arange(-_MAX_DEVIATION_HZ, _MAX_DEVIATION_HZ, 0.02)
        self._candidates_hz = np.add.outer(_MAINS_HZ, deviations).ravel()
        harmonics_hz = np.outer(np.arange(1, _SEARCH_HARMONIC_COUNT + 1), self._candidates_hz)
        bins = np.rint(harmonics_hz / self.bin_hz).astype(int).clip(max=self.bin_count - 1)
        self._search_bins, self._search_rows = np.unique(bins, return_inverse=True)
        cycles = harmonics_hz * self.stride * self.frame_seconds
        columns = np.rint(cycles * _SEARCH_FFT_SIZE).astype(int) % _SEARCH_FFT_SIZE
        self._search_indices = self._search_rows * _SEARCH_FFT_SIZE + columns

    def search_fundamental(self, spectra: Spectra, min_magnitude: float) -> float | None:
        """Return the mains frequency with the steadiest harmonics, or None if none is steady.

        A steady tone advances its phase by a constant angle per frame, so it is a peak in the FFT
        of a bin over time. Only phases are used, which keeps loud speech from masking the peak.
        Tones whose bin magnitude is below `min_magnitude` are ignored.
        """
        values = spectra[:: self.stride].T[self._search_bins]
        weights = 1 / (np.abs(values) + 1e-30)
        values *= weights
        transform = np.fft.fft(values, _SEARCH_FFT_SIZE, norm="forward")
        peaks = np.abs(transform.take(self._search_indices)) * _SEARCH_FFT_SIZE
        excess = np.square(peaks) / values.shape[1] - _SEARCH_NOISE_LEVEL  # Noise has a mean of 1.
        # Silent frames have no phase, and must not count in the weighted mean of the magnitudes.
        min_peaks = min_magnitude * weights.sum(1, where=weights < 1e29)
        scores = excess.sum(0, where=(excess > 0) & (peaks > min_peaks[self._search_rows]))
        best = scores.argmax()
        return float(self._candidates_hz[best]) if scores[best] > _SEARCH_THRESHOLD else None

    def get_kernel(self, frequency_hz: float) -> tuple[Floats, Floats]:
        """Return the spectra of the harmonics, and the least-squares projection onto them.

        Their shapes are (2 × harmonics, 2 × bins) and its transpose. Real and imaginary parts are
        interleaved along both axes.
        """
        return _build_kernel(self._framing, self.bin_hz, self.bin_count, round(frequency_hz, 1))

    def fit(self, spectra: Spectra, origin: int, frequency_hz: float) -> Hum | None:
        """Refine `frequency_hz` by Gauss-Newton iterations. Time zero is the frame index `origin`.

        Each frame and harmonic is weighted by the inverse of its residual power, so the estimate
        comes from wherever the speech is absent.

        Returns:
            The fitted hum, or None if the frequency leaves the range of mains frequencies.
        """
        observed = spectra[:: self.stride].view(np.float32) @ self.get_kernel(frequency_hz)[1]
        scale = float(np.abs(observed).max()) + 1e-30
        observed = (observed * (1 / scale)).view(np.complex64)
        drift, harmonic_count = 0.0, observed.shape[1]
        amplitudes = np.zeros(harmonic_count, np.complex64)
        harmonics = np.arange(1, harmonic_count + 1, dtype=np.float32)
        design = build_design_matrix(-origin, len(spectra), self.stride, self.frame_seconds)
        # The frequency is a random walk, so frames far from time zero say less about the phase.
        wander = _WANDER * np.abs(design[1, :, None] / (2 * np.pi), dtype=np.float32) ** 3
        smoothing = build_smoothing_matrix(len(observed))
        phase_variance = wander * harmonics**2 + _MIN_PHASE_VARIANCE
        nonsilent = (observed[:, :1] != 0) + np.float32(1e-20)

        # High harmonics join the iterations once the phase error is too small for them to wrap.
        for harmonic_limit in (6, 12, harmonic_count, 0):
            values = compute_phasors(np.dot((0, -frequency_hz, -drift), design), harmonic_count)
            values *= observed
            variance = smoothing @ np.square(np.abs(values - amplitudes))
            variance += phase_variance * np.square(np.abs(amplitudes)) + 1e-14
            weights = nonsilent / variance
            total_weights = weights.sum(0)
            amplitudes = (weights * values).sum(0) / total_weights
            magnitudes = np.abs(amplitudes)
            if harmonic_limit:
                slopes = compute_shrinkage(magnitudes**2 * total_weights) * harmonics
                slopes[harmonic_limit:] = 0
                gradient = np.vecdot(weights, (values * (slopes * amplitudes.conj())).imag)
                curvature = weights @ (slopes * harmonics * magnitudes**2)
                covariance = np.linalg.inv((design * curvature) @ design.T + _PRIOR_PRECISION)
                phase, frequency_step, drift_step = covariance.dot(
                    design @ gradient - _PRIOR_PRECISION[2] * drift
                ).tolist()
                frequency_hz, drift = frequency_hz + frequency_step, drift + drift_step
                amplitudes *= np.exp(1j * phase * harmonics)
        if not is_mains_frequency(frequency_hz):
            return None
        return Hum(frequency_hz, drift, covariance, amplitudes * scale, scale * total_weights**-0.5)


get_hum_estimator = lru_cache(maxsize=32)(HumEstimator)


def is_mains_frequency(frequency_hz: float) -> bool:
    """Return whether `frequency_hz` is close enough to 50 or 60 Hz to be tracked."""
    return min(abs(frequency_hz - hz) for hz in _MAINS_HZ) < 1.5 * _MAX_DEVIATION_HZ


def compute_shrinkage(snr: Floats) -> Floats:
    """Return the factor that removes the estimation noise from amplitudes with this SNR."""
    return np.maximum(1 - _NOISE_SNR / (snr + 1e-9), 0)


def compute_phasors(phases: NDArray[np.floating], harmonic_count: int) -> Spectra:
    """Return exp(i·h·θ) for the harmonics h = 1, 2, ...: (len(phases), harmonic_count)."""
    multiples, offsets = _build_phasor_tables(harmonic_count)
    angles = (phases % (2 * np.pi)).astype(np.float32)[:, None].dot(multiples)
    angles -= offsets
    return np.cos(angles, angles).view(np.complex64)


@lru_cache(maxsize=64)
def _build_phasor_tables(harmonic_count: int) -> tuple[Floats, Floats]:
    """Return the factors and offsets that give interleaved cosines and sines from one cosine."""
    index = np.arange(2 * harmonic_count, dtype=np.float32)
    return (index // 2 + 1)[None], index % 2 * (np.pi / 2)


@lru_cache(maxsize=128)
def build_smoothing_matrix(frame_count: int) -> Floats:
    """Return the matrix of a centered moving average over frames."""
    index = np.arange(frame_count)
    neighbors = np.abs(index[:, None] - index) <= _SMOOTHING_FRAMES // 2
    return (neighbors / neighbors.sum(1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=256)
def build_design_matrix(
    start: int, frame_count: int, stride: int, frame_seconds: float
) -> NDArray[np.float64]:
    """Return (3, frames), which maps (phase, frequency, drift) to the phases from `start` on."""
    times = np.arange(start, start + frame_count, stride) * frame_seconds
    return np.stack([np.ones_like(times), 2 * np.pi * times, np.pi * times**2])


@lru_cache(maxsize=64)
def _build_kernel(
    framing: Framing, bin_hz: float, bin_count: int, frequency_hz: float
) -> tuple[Floats, Floats]:
    harmonic_count = int((bin_count - 2) * bin_hz / (round(frequency_hz, -1) + _MAX_DEVIATION_HZ))
    times = np.arange(framing.window_samples) / (bin_hz * framing.window_samples)
    window = framing.compute_windows(framing.hop_samples)[0]
    # Referred to the window's centroid, a phase does not depend on which kernel measured it.
    times -= np.average(times, weights=window**2)
    # Re(a · phasor) = Re(a) · cos - Im(a) · sin.
    phasors = compute_phasors(-2 * np.pi * frequency_hz * times, harmonic_count)
    waveforms = phasors.view(np.float32).T * window
    kernel = np.fft.rfft(waveforms)[:, :bin_count].astype(np.complex64, order="C").view(np.float32)
    gram = kernel @ kernel.T
    gram += 1e-3 * gram[0, 0] * np.eye(len(gram), dtype=np.float32)
    return kernel, np.ascontiguousarray(np.linalg.solve(gram, kernel).T)
