"""The STFT of a model at any sample rate.

Nothing is resampled: the window has a fixed duration, so its first bins match the model's.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.runtime.framing import Framing
from hushwave.runtime.matrix_dft import MAX_MATRIX_DFT_SIZE, MatrixDft

Spectra = NDArray[np.complex64]

MAX_MATRIX_ANALYSIS_SIZE = 1_024
"""Above it, the FFT of many frames gains more than that of a single frame loses."""
_INTEGRATION_FRAMES = 32
"""The size of the triangular matrix in `integrate_frames`. The cost per frame grows with it."""


class Stft:
    """Immutable frame sizes and windows for one framing and sample rate."""

    def __init__(self, framing: Framing, rate: int) -> None:
        self.framing, self.rate = framing, rate
        self.hop_samples = framing.compute_hop_samples(rate)
        self.window_samples = self.hop_samples * framing.hops_per_window
        self.synthesis_samples = self.hop_samples * framing.synthesis_hops
        self.bin_count = self.window_samples // 2 + 1
        self.model_bin_count = min(framing.bins, self.bin_count)
        """The bins that the model takes. Below `MODEL_RATE`, its other inputs are zero."""
        self.has_high_band = self.window_samples > framing.window_samples

        # Scaled so that a signal has the same magnitudes as at `MODEL_RATE`.
        analysis, synthesis = framing.compute_windows(self.hop_samples)
        scale = framing.window_samples / self.window_samples
        self.analysis_window = analysis * scale
        self.fft_window = self.analysis_window * self.window_samples
        """The analysis window for an FFT with `norm="forward"`."""
        self.synthesis_window = synthesis[-self.synthesis_samples :] / scale
        self.matrix_dft = (
            MatrixDft(self.window_samples, self.hop_samples)
            if framing.causal
            and framing.synthesis_hops == 2
            and self.window_samples <= MAX_MATRIX_DFT_SIZE
            else None
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return get_stft, (self.framing, self.rate)

    def analyze(self, frames: Floats) -> Spectra:
        """Transform (..., window_samples) to (..., bin_count)."""
        if self.matrix_dft and self.window_samples <= MAX_MATRIX_ANALYSIS_SIZE:
            # An empty band holds only rounding errors, which a model amplifies. They must equal
            # those of `FrameTransform`, or else the output would depend on the block size.
            return self.matrix_dft.transform(frames * self.analysis_window)
        # With the default norm, NumPy computes in float64.
        spectra = np.fft.rfft(frames * self.fft_window, norm="forward")
        return spectra.astype(np.complex64, copy=False)

    def synthesize(self, spectra: Spectra) -> Floats:
        """Transform (..., bins) to windowed (..., synthesis_samples). Missing bins are zero."""
        if spectra.shape[-1] < self.bin_count:  # `irfft` is not vectorized if it has to pad.
            padded = np.zeros((*spectra.shape[:-1], self.bin_count), np.complex64)
            padded[..., : spectra.shape[-1]] = spectra
            spectra = padded
        frames = np.fft.irfft(spectra, self.window_samples)
        return frames[..., -self.synthesis_samples :] * self.synthesis_window


@lru_cache(maxsize=32)
def get_stft(framing: Framing, rate: int) -> Stft:
    """Return the shared `Stft` for these parameters."""
    return Stft(framing, rate)


def view_frames(
    rows: Floats, start: int, frame_count: int, hop_samples: int, frame_samples: int
) -> Floats:
    """Return a view of (rows, frame_count, frame_samples) into a C-contiguous (rows, samples)."""
    strides = rows.strides[0], hop_samples * rows.itemsize, rows.itemsize
    shape = len(rows), frame_count, frame_samples
    return np.ndarray(shape, np.float32, rows, start * rows.itemsize, strides)


def split_complex(spectra: Spectra, planar: Floats) -> None:
    """Copy the first bins of (frames, any bins) into a model's layout, (frames, 2, bins)."""
    spectra = spectra[:, : planar.shape[2]]
    planar[:, 0], planar[:, 1] = spectra.real, spectra.imag


def join_complex(planar: Floats) -> Spectra:
    """Return a model's (frames, 2, bins) as a new complex array of (frames, bins)."""
    spectra = planar[:, 0].astype(np.complex64)
    spectra.imag = planar[:, 1]
    return spectra


def integrate_frames(values: Floats, previous: Floats, decay: float) -> Floats:
    """Return y[t] = decay · y[t-1] + values[t] along axis -2, overwriting `values`.

    Args:
        values: (..., frames, n).
        previous: y[-1], which broadcasts to (..., 1, n).
        decay: The factor per frame.
    """
    for start in range(0, values.shape[-2], _INTEGRATION_FRAMES):
        block = values[..., start : start + _INTEGRATION_FRAMES, :]
        block[..., :1, :] += decay * previous
        if block.shape[-2] > 1:
            block[...] = _build_decay_matrix(block.shape[-2], decay) @ block
        previous = block[..., -1:, :]
    return values


@lru_cache(maxsize=64)
def _build_decay_matrix(frame_count: int, decay: float) -> Floats:
    index = np.arange(frame_count)
    return np.tril((decay**index).astype(np.float32)[np.abs(index[:, None] - index)])
