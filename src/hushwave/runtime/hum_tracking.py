"""A Kalman filter that follows the phase and the harmonics of detected hum, block by block."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.runtime.hum_estimation import (
    Hum,
    HumEstimator,
    build_design_matrix,
    build_smoothing_matrix,
    compute_phasors,
    is_mains_frequency,
)
from hushwave.runtime.stft import Spectra

_MIN_WANDER, _INITIAL_WANDER, _MAX_WANDER = 3e-5, 5e-3, 0.03
"""The variance that the drift gains per second, in (Hz/s)²/s. It adapts to the innovations."""
_WANDER_RATE, _NEUTRAL_INNOVATION, _MAX_INNOVATION = 1.0, 0.6, 10.0
"""The wander grows if the squared phase step exceeds this multiple of its expected value."""
_DRIFT_SECONDS = 3.0
"""The time constant with which the predicted drift returns to zero."""
_AMPLITUDE_WANDER, _GAIN_WANDER = 1e-4, 2e-3
"""The relative variance per second of each amplitude, and of their common gain."""
_AMPLITUDE_MEMORY_SECONDS = 20.0
_MIN_RELATIVE_VARIANCE = 0.001
"""A lower bound on a frame's residual power, relative to the harmonic's power."""
_NOISE_SNR = 5.0
"""A harmonic whose estimate has a lower SNR is not subtracted."""
_INTERVAL_SECONDS = (0.96, 0.48, 0.24, 0.16)
_MAX_PREDICTION_ERROR = 0.008
"""The hum's relative error power that phase uncertainty may cause between two updates."""
_CHANGE_MEMORY_SECONDS = 0.5
_CHANGE_GAIN_ERROR, _CHANGE_SNR = 0.3, 12.0
"""A relative amplitude error above the first, with an SNR above the second, ends the tracking."""
_IDENTITY = np.eye(3)


class HumTracker:
    """The state of one hum. Times are frame indices.

    The phase, frequency and drift of the fundamental form one Kalman filter, and each harmonic's
    complex amplitude another. Each frame and harmonic is weighted by the inverse of its residual
    power, so the estimate comes from wherever the speech is absent.

    Attributes:
        index: The first frame that the state does not include.
    """

    def __init__(self, estimator: HumEstimator, hum: Hum, index: int) -> None:
        """Start from `hum`, whose time zero is the frame `index`."""
        self._estimator, self.index = estimator, index
        self._state = np.array([0, hum.frequency_hz, hum.drift])
        self._covariance = hum.covariance
        self._wander = _INITIAL_WANDER
        # Amplitudes are in units of `_scale`, which keeps their variances in float32's range.
        self._scale = float(np.abs(hum.amplitudes).max())
        self._amplitudes = hum.amplitudes / self._scale
        self._variances = np.square(hum.standard_errors / self._scale)
        self._harmonics = np.arange(1, len(hum.amplitudes) + 1, dtype=np.float32)
        self._error_sums = np.zeros_like(self._amplitudes)
        self._weight_sums = np.zeros_like(self._variances)
        self._kernel_hz = math.nan
        self._update_synthesis()

    @property
    def frequency_hz(self) -> float:
        """The current fundamental."""
        return float(self._state[1])

    def synthesize(self, start: int, frame_count: int) -> Spectra:
        """Return the hum in the frames from `start` on: (frames, bins)."""
        design = build_design_matrix(
            start - self.index, frame_count, 1, self._estimator.frame_seconds
        )
        phasors = compute_phasors(self._state.dot(design), len(self._harmonics))
        phasors *= self._significant_amplitudes * self._scale
        return phasors.view(np.float32).dot(self._kernel).view(np.complex64)

    def select_interval_frames(self) -> int:
        """Return the longest interval between updates over which the hum is predictable."""
        # The error power of harmonic h, relative to its own, is h² times the phase's variance.
        max_variance = _MAX_PREDICTION_ERROR / self._mean_square_harmonic
        for seconds in _INTERVAL_SECONDS:
            transition, process_noise = _build_transition(seconds)
            variance = transition[0].dot(self._covariance).dot(transition[0])
            if variance + self._wander * process_noise[0, 0] < max_variance:
                break
        return round(seconds / self._estimator.frame_seconds)

    def update(self, spectra: Spectra) -> bool:
        """Consume the frames from `index` on, and return whether they still contain the hum."""
        estimator, amplitudes, frame_count = self._estimator, self._amplitudes, len(spectra)
        seconds = frame_count * estimator.frame_seconds
        self.index += frame_count
        transition, process_noise = _build_transition(seconds)
        state = transition.dot(self._state)
        prior = transition.dot(self._covariance).dot(transition.T) + self._wander * process_noise

        design = build_design_matrix(
            -frame_count, frame_count, estimator.stride, estimator.frame_seconds
        )
        errors = spectra[:: estimator.stride].view(np.float32).dot(self._projection)
        errors *= 1 / self._scale
        nonsilent = (errors[:, :1] != 0).astype(np.float32)
        errors = errors.view(np.complex64)
        errors *= compute_phasors(-state.dot(design), len(amplitudes))
        errors -= amplitudes
        power = self._power
        variances = build_smoothing_matrix(len(errors)).dot(np.square(np.abs(errors)))
        variances += _MIN_RELATIVE_VARIANCE * power + 1e-10
        # Weights that do not favor the harmonics which happen to match the prediction.
        if self._detect_change(errors, nonsilent / (variances + power), seconds):
            return False
        weights = nonsilent / variances
        errors *= weights

        # A change of the common gain moves each harmonic along its amplitude, and a change of the
        # fundamental's phase moves it across, by its harmonic number.
        references = self._significant_amplitudes.conj()
        slopes = references * self._harmonics
        weighted_design = design * weights.dot(self._significant_power * self._harmonics**2)
        information = weighted_design.dot(design.T)
        covariance = _invert_3x3(_IDENTITY + prior.dot(information)).dot(prior)
        step = covariance.dot(design.dot(errors.dot(slopes).imag))
        self._state, self._covariance = state + step, (covariance + covariance.T) / 2
        innovation = float(step[0] ** 2 / (abs(prior[0, 0] - covariance[0, 0]) + 1e-12))
        wander = self._wander * math.exp(
            _WANDER_RATE * seconds**0.3 * (min(innovation, _MAX_INNOVATION) - _NEUTRAL_INNOVATION)
        )
        self._wander = min(max(wander, _MIN_WANDER), _MAX_WANDER)

        error_sums, weight_sums = errors.sum(0), weights.sum(0)
        gain_error = float(error_sums.dot(references).real)
        gain_information = float(weight_sums.dot(self._significant_power))
        gain_step = gain_error / (gain_information + 1 / (_GAIN_WANDER * seconds))
        # Each amplitude takes the part of its error that the two common steps do not explain.
        phase_sums = step.dot(design).astype(np.float32).dot(weights)
        error_sums -= amplitudes * (gain_step * weight_sums + 1j * phase_sums * self._harmonics)
        prior_variances = self._variances * (1 + seconds / _AMPLITUDE_MEMORY_SECONDS)
        prior_variances += _AMPLITUDE_WANDER * seconds * power
        # The constant bounds the variance of a harmonic in digital silence.
        self._variances = np.reciprocal(np.reciprocal(prior_variances) + weight_sums + 1e-3)
        self._amplitudes = amplitudes * (1 + gain_step) + self._variances * error_sums

        return is_mains_frequency(self.frequency_hz) and self._update_synthesis()

    def _detect_change(self, errors: Spectra, weights: Floats, seconds: float) -> bool:
        """Return whether the hum stopped, or jumped in phase or level, as at an edit."""
        decay = math.exp(-seconds / _CHANGE_MEMORY_SECONDS)
        self._error_sums = decay * self._error_sums + np.vecdot(weights.T, errors.T)
        self._weight_sums = decay * self._weight_sums + weights.sum(0)
        error = abs(float(np.vdot(self._significant_amplitudes, self._error_sums).real))
        information = float(self._weight_sums.dot(self._significant_power))
        if error > _CHANGE_GAIN_ERROR * information and error**2 > _CHANGE_SNR * information:
            return True
        # Errors in harmonics that have a common factor are a held note.
        (changed,) = (np.abs(self._error_sums) ** 2 > _CHANGE_SNR * self._weight_sums).nonzero()
        if not len(changed) or np.gcd.reduce(changed + 1) > 1:
            return False
        error_norm = np.linalg.norm(self._error_sums[changed] / self._weight_sums[changed])
        return bool(error_norm**2 > _CHANGE_GAIN_ERROR**2 * self._significant_power.sum())

    def _update_synthesis(self) -> bool:
        """Derive what `synthesize` needs from the state. Return whether any harmonic remains."""
        if (kernel_hz := round(self.frequency_hz, 1)) != self._kernel_hz:
            self._kernel_hz = kernel_hz
            self._kernel, self._projection = self._estimator.get_kernel(kernel_hz)
        self._power = np.square(np.abs(self._amplitudes))
        self._significant_power = np.maximum(self._power - _NOISE_SNR * self._variances, 0)
        self._significant_amplitudes = self._amplitudes * (
            self._significant_power / (self._power + 1e-30)
        )
        total_power = float(self._significant_power.sum())
        moment = float(self._significant_power.dot(self._harmonics**2))
        self._mean_square_harmonic = (moment + 1e-30) / (total_power + 1e-30)
        return total_power > 0


def _invert_3x3(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Invert by the adjugate. At this size, the call to LAPACK costs more than the arithmetic."""
    (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
    adjugate = [
        [e * i - f * h, c * h - b * i, b * f - c * e],
        [f * g - d * i, a * i - c * g, c * d - a * f],
        [d * h - e * g, b * g - a * h, a * e - b * d],
    ]
    return np.array(adjugate) / (a * adjugate[0][0] + b * adjugate[1][0] + c * adjugate[2][0])


@lru_cache(maxsize=256)
def _build_transition(seconds: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the matrix that advances a state, and the covariance that a unit wander adds."""
    decay = math.exp(-seconds / _DRIFT_SECONDS)
    transition = np.array(
        [[1, 2 * np.pi * seconds, np.pi * seconds**2], [0, 1, seconds], [0, 0, decay]]
    )
    # The integral of c cᵀ over time, where c is the effect of a step of the drift.
    effect, orders = np.array([np.pi * seconds**2, seconds, 1]), np.array([2, 1, 0])
    return transition, np.outer(effect, effect) * seconds / (orders[:, None] + orders + 1)
