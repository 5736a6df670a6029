"""Short-time spectra for the metrics and the plots."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hushwave.audio import Floats

WINDOW_SAMPLES, HOP_SAMPLES = 400, 100
"""The STFT settings of the QC-GAN paper."""


def compute_stft(
    audio: Floats, window_samples: int = WINDOW_SAMPLES, hop_samples: int = HOP_SAMPLES
) -> NDArray[np.complex128]:
    """Return the (frames, bins) STFT of (samples,) `audio`, with centered Hann windows."""
    padded = np.pad(audio, (window_samples // 2, window_samples - window_samples // 2))
    frames = sliding_window_view(padded, window_samples)[::hop_samples]
    return np.fft.rfft(frames * np.hanning(window_samples + 1)[:-1])


def compute_wrapped_distance(angle: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the distance of each `angle` from the nearest multiple of 2π, from 0 to π."""
    return np.abs(angle - 2 * np.pi * np.rint(angle / (2 * np.pi)))
