"""CSIG, CBAK, COVL and segmental SNR, as defined by Hu and Loizou (2008).

Published figures come from the authors' MATLAB scripts, so the framing, the bands and the trimming
follow those scripts. `clean` and `estimate` are at 16 kHz and have the same shape, (samples,).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft

from hushwave.audio import MODEL_RATE, Floats
from hushwave.metrics.intrusive import UndefinedMetricError

Doubles = NDArray[np.float64]

MIN_FRAME_SNR_DB, MAX_FRAME_SNR_DB = -10.0, 35.0
_FRAME_SAMPLES, _HOP_SAMPLES, _FFT_SIZE = 480, 120, 1024
_LPC_ORDER = 16
_EPSILON = np.finfo(np.float64).eps

# Klatt's 25 critical bands. Each center is the previous center plus the previous bandwidth.
_BANDWIDTHS_HZ = np.array(
    [70.0] * 7
    + [77.3724, 86.0056, 95.3398, 105.411, 116.256, 127.914, 140.423, 153.823, 168.154]
    + [183.457, 199.776, 217.153, 235.631, 255.255, 276.072, 298.126, 321.465, 346.136]
)


def _build_filterbank() -> Doubles:
    """Return the (bins, bands) Gaussian critical-band filters, truncated at the -30 dB point."""
    bin_hz = MODEL_RATE / _FFT_SIZE
    centers = np.floor((50 + np.cumsum(_BANDWIDTHS_HZ) - _BANDWIDTHS_HZ) / bin_hz)
    distance = (np.arange(_FFT_SIZE // 2 + 1)[:, None] - centers) / (_BANDWIDTHS_HZ / bin_hz)
    response: Doubles = np.exp(-11 * distance**2) * _BANDWIDTHS_HZ[0] / _BANDWIDTHS_HZ
    return response * (response > np.exp(-30 / (2 * 2.303)))


_FILTERBANK = _build_filterbank()


def _split_frames(audio: Floats) -> Doubles:
    frame_count = (len(audio) - _FRAME_SAMPLES) // _HOP_SAMPLES
    if frame_count < 1:
        raise UndefinedMetricError("shorter than one frame")
    # Without the offset, linear prediction is singular for digital silence.
    frames = sliding_window_view(audio + _EPSILON, _FRAME_SAMPLES)[::_HOP_SAMPLES][:frame_count]
    return frames * np.hanning(_FRAME_SAMPLES + 2)[1:-1]


def compute_segmental_snr(clean: Floats, estimate: Floats) -> float:
    """Return the mean of the clamped per-frame SNRs in dB.

    Raises:
        UndefinedMetricError: If the signals are shorter than one frame.
    """
    reference = _split_frames(clean)
    error = reference - _split_frames(estimate)
    ratio = np.vecdot(reference, reference) / (np.vecdot(error, error) + _EPSILON)
    snr_db = 10 * np.log10(ratio + _EPSILON)
    return float(np.clip(snr_db, MIN_FRAME_SNR_DB, MAX_FRAME_SNR_DB).mean())


def _solve_lpc(autocorrelation: Doubles) -> Doubles:
    """Return each frame's prediction-error filter, by the Levinson-Durbin recursion."""
    taps = np.zeros_like(autocorrelation)
    taps[:, 0], error = 1, autocorrelation[:, 0]
    for order in range(1, _LPC_ORDER + 1):
        reflection = -np.vecdot(taps[:, :order], autocorrelation[:, order:0:-1]) / error
        taps[:, 1 : order + 1] += reflection[:, None] * taps[:, order - 1 :: -1]
        error = error * (1 - reflection**2)
    return taps


def _compute_autocorrelation(rows: Doubles) -> Doubles:
    length = rows.shape[1]
    return np.stack(
        [np.vecdot(rows[:, lag:], rows[:, : length - lag]) for lag in range(_LPC_ORDER + 1)], 1
    )


def _compute_log_likelihood_ratios(clean_frames: Doubles, estimate_frames: Doubles) -> Doubles:
    """Return log(bᵀRb / aᵀRa) per frame.

    R is the clean autocorrelation matrix; a and b are the clean and the estimated LPC filters.
    """
    autocorrelations = [_compute_autocorrelation(x) for x in (clean_frames, estimate_frames)]
    # R is symmetric Toeplitz, so aᵀRa = Σ r[k]·acf(a)[k], with each nonzero lag counted twice.
    lag_weights = autocorrelations[0] * np.where(np.arange(_LPC_ORDER + 1), 2, 1)
    with np.errstate(all="ignore"):
        clean_residual, estimate_residual = (
            np.vecdot(lag_weights, _compute_autocorrelation(_solve_lpc(r)))
            for r in autocorrelations
        )
        ratios: Doubles = np.log(estimate_residual / clean_residual)
    return np.where(np.isfinite(ratios), ratios, 2.0)  # Loizou's limit, for ill-conditioned frames.


def _compute_slopes_and_weights(frames: Doubles) -> tuple[Doubles, Doubles]:
    spectrum = fft.rfft(frames, _FFT_SIZE)
    level = 10 * np.log10(np.maximum((spectrum.real**2 + spectrum.imag**2) @ _FILTERBANK, 1e-10))
    slope = np.diff(level)
    band, rising = np.arange(slope.shape[1]), slope > 0
    # A band's nearest peak is at the end of its rising run, or at the start of its falling run.
    next_fall = np.minimum.accumulate(np.where(rising, len(band), band)[:, ::-1], 1)[:, ::-1]
    last_rise = np.maximum.accumulate(np.where(rising, band, -1), 1)
    peak = np.take_along_axis(level, np.where(rising, next_fall - 1, last_rise + 1), 1)
    below_maximum, below_peak = level.max(1, keepdims=True) - level[:, :-1], peak - level[:, :-1]
    return slope, 20 / (20 + below_maximum) / (1 + below_peak)


def _compute_slope_distances(clean_frames: Doubles, estimate_frames: Doubles) -> Doubles:
    """Return the weighted spectral slope (WSS) distance of each frame."""
    clean_slope, clean_weight = _compute_slopes_and_weights(clean_frames)
    estimate_slope, estimate_weight = _compute_slopes_and_weights(estimate_frames)
    return np.average((clean_slope - estimate_slope) ** 2, 1, clean_weight + estimate_weight)


def _compute_trimmed_mean(distances: Doubles) -> float:
    """Return the mean of the smallest 95 % of `distances`."""
    return float(np.sort(distances)[: max(round(0.95 * len(distances)), 1)].mean())


def compute_composite_scores(
    clean: Floats, estimate: Floats, pesq: float, ssnr: float
) -> dict[str, float]:
    """Return `csig`, `cbak` and `covl`, each from 1 to 5.

    Args:
        clean: The reference.
        estimate: The signal to score.
        pesq: The wide-band PESQ of the pair.
        ssnr: The segmental SNR of the pair in dB.

    Raises:
        UndefinedMetricError: If the signals are shorter than one frame.
    """
    frames = _split_frames(clean), _split_frames(estimate)
    llr = _compute_trimmed_mean(_compute_log_likelihood_ratios(*frames))
    wss = _compute_trimmed_mean(_compute_slope_distances(*frames))
    scores = {
        "csig": 3.093 - 1.029 * llr + 0.603 * pesq - 0.009 * wss,
        "cbak": 1.634 + 0.478 * pesq - 0.007 * wss + 0.063 * ssnr,
        "covl": 1.594 + 0.805 * pesq - 0.512 * llr - 0.007 * wss,
    }
    return {name: min(max(score, 1.0), 5.0) for name, score in scores.items()}
