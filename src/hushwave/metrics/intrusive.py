"""Metrics that compare an estimate with the clean reference.

In every function, `clean` and `estimate` are at 16 kHz and have the same shape, (samples,).
"""

import warnings
from typing import Literal

import numpy as np
import pesq

from hushwave.audio import MODEL_RATE, Floats
from hushwave.metrics.spectra import WINDOW_SAMPLES, compute_stft, compute_wrapped_distance

SDR_LIMIT_DB = 100.0
"""Ratios are clamped to ± this value, so that a perfect estimate has a finite score."""


class UndefinedMetricError(Exception):
    """The metric is undefined for this reference. The message gives the reason."""


def compute_pesq(clean: Floats, estimate: Floats, band: Literal["wb", "nb"] = "wb") -> float:
    """Return wide-band or narrow-band PESQ as MOS-LQO. A silent `estimate` scores 1.

    Pass at most one minute of audio: on more, the library can overflow its utterance table and
    crash the process.

    Raises:
        UndefinedMetricError: If `clean` is shorter than 0.25 s or contains no speech.
    """
    if not clean.any():
        raise UndefinedMetricError("silent reference")
    try:
        # The library divides both signals by their common peak, which can underflow the quieter.
        clean, estimate = (x / (np.abs(x).max() or 1) for x in (clean, estimate))
        if not estimate.any():  # The library would divide by zero.
            pesq.pesq(MODEL_RATE, clean, clean, band)  # Raises if the reference is unusable.
            return 1.0
        return float(pesq.pesq(MODEL_RATE, clean, estimate, band))
    except pesq.BufferTooShortError as error:
        raise UndefinedMetricError("shorter than 0.25 s") from error
    except pesq.NoUtterancesError as error:
        raise UndefinedMetricError("no speech found in the reference") from error


def compute_stoi(clean: Floats, estimate: Floats, *, extended: bool = False) -> float:
    """Return STOI, or ESTOI if `extended`.

    Raises:
        UndefinedMetricError: If `clean` contains less than 0.4 s of speech.
    """
    import pystoi  # The import takes almost a second, which PESQ worker processes can skip.

    if len(clean) < 0.4 * MODEL_RATE:
        raise UndefinedMetricError("under 0.4 s of speech")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # pystoi would return 1e-5.
        try:
            return float(pystoi.stoi(clean, estimate, MODEL_RATE, extended))
        except RuntimeWarning as error:
            raise UndefinedMetricError("under 0.4 s of speech") from error


def compute_si_sdr(clean: Floats, estimate: Floats) -> float:
    """Return the scale-invariant SDR in dB (Le Roux et al. 2019) of the zero-mean signals.

    Raises:
        UndefinedMetricError: If `clean` is constant.
    """
    reference, centered = (x - x.mean(dtype=np.float64) for x in (clean, estimate))
    if not reference.any():
        raise UndefinedMetricError("silent reference")
    target = reference * (centered @ reference / (reference @ reference))
    error = centered - target
    return _compute_ratio_db(float(target @ target), float(error @ error))


def compute_sdr(clean: Floats, estimate: Floats, tap_count: int = 512) -> float:
    """Return the BSS-Eval SDR in dB (Vincent et al. 2006).

    Filtering by up to `tap_count` taps does not count as distortion. The target is the projection
    of `estimate` on the delayed copies of `clean`. Its energy is bᵀR⁻¹b, where R is their Toeplitz
    Gram matrix and b holds their inner products with `estimate`.
    """
    from scipy import fft, linalg

    fft_size = fft.next_fast_len(len(clean) + tap_count, real=True)
    clean_spectrum, estimate_spectrum = (
        fft.rfft(x.astype(np.float64), fft_size) for x in (clean, estimate)
    )
    gram = fft.irfft(np.abs(clean_spectrum) ** 2, fft_size)[:tap_count]
    products = fft.irfft(estimate_spectrum * clean_spectrum.conj(), fft_size)[:tap_count]
    gram[0] *= 1 + 1e-12  # R is nearly singular for a band-limited reference.
    target_energy = float(products @ linalg.solve_toeplitz(gram, products))
    total_energy = float(np.square(estimate, dtype=np.float64).sum())
    return _compute_ratio_db(target_energy, max(total_energy - target_energy, 0))


def _compute_ratio_db(signal_energy: float, distortion_energy: float) -> float:
    if not signal_energy:
        return -SDR_LIMIT_DB
    with np.errstate(divide="ignore"):
        ratio_db = 10 * np.log10(np.divide(signal_energy, distortion_energy))
    return float(np.clip(ratio_db, -SDR_LIMIT_DB, SDR_LIMIT_DB))


def compute_phase_errors(clean: Floats, estimate: Floats) -> dict[str, float]:
    """Return the mean wrapped phase errors in radians.

    The keys are `ip` (instantaneous phase), `iaf` (instantaneous angular frequency, its difference
    in time) and `gd` (group delay, its difference in frequency).

    Raises:
        UndefinedMetricError: If the signals are shorter than one STFT window.
    """
    if len(clean) < WINDOW_SAMPLES:
        raise UndefinedMetricError("shorter than one frame")
    error = np.angle(compute_stft(estimate)) - np.angle(compute_stft(clean))
    errors = {"ip": error, "iaf": np.diff(error, axis=0), "gd": np.diff(error, axis=1)}
    return {name: float(compute_wrapped_distance(angle).mean()) for name, angle in errors.items()}
