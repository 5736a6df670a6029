"""The STFT of one frame at a time, in preallocated buffers."""

import math
from typing import Any

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.samples import check_model_output
from hushwave.runtime.stft import MAX_MATRIX_ANALYSIS_SIZE, Spectra, Stft


class FrameTransform:
    """`Stft.analyze` and `synthesize` for live audio, where each NumPy call or view counts.

    It requires `stft.matrix_dft`. In a copy, all buffers are zero.

    Attributes:
        history: (1, window_samples - hop_samples): the samples before the next `append_hop`.
        noisy: (bins,): the result of `analyze`.
        output: (bins,): the input of `synthesize`. It starts at zero.
        enhanced: The model's bins of `output`.
        noisy_parts: The model's bins of `noisy` in its layout, (2, model bins), as a view.
        enhanced_parts: The same view of `output`.
    """

    def __init__(self, stft: Stft) -> None:
        assert stft.matrix_dft is not None
        self._stft, dft = stft, stft.matrix_dft
        q_count, p_count = dft.twiddles.shape
        hop = stft.hop_samples
        self._frame, self._windowed = np.zeros((2, stft.window_samples), np.float32)
        self._frame_start, self._last_hop = self._frame[:-hop], self._frame[-hop:]
        self.history = self._frame[None, hop:]
        self._history_row = self.history[0]
        self._windowed_columns = self._windowed.reshape(p_count, q_count).T
        self._partial = np.zeros_like(dft.twiddles)
        self._partial_parts = self._partial.view(np.float32)
        self._partial_rows = self._partial_parts.T
        self._synthesized = self._windowed[-stft.synthesis_samples :]
        self._synthesized_rows = self._synthesized.reshape(-1, q_count)
        self._synthesized_head, self._synthesized_tail = self._synthesized.reshape(2, hop)
        self._synthesized_values = self._synthesized.data  # Indexing it creates no NumPy scalar.

        spectra = np.zeros((2, len(dft.second), p_count), np.complex64)
        self._noisy_matrix, self._output_matrix = spectra
        self.noisy, self.output = spectra.reshape(2, -1)[:, : stft.bin_count]
        self.enhanced = self.output[: stft.model_bin_count]
        parts = spectra.view(np.float32).reshape(2, -1, 2)
        self.noisy_parts, self.enhanced_parts = parts[:, : stft.model_bin_count].mT
        self._output_values = parts[1].reshape(-1).data

        self._first, self._twiddles, self._second = dft.first, dft.twiddles, dft.second
        self._analysis_window = stft.analysis_window
        # The inverse is the conjugate transpose, with each bin counted for its mirror image.
        self._inverse_first = dft.first[-len(self._synthesized_rows) :]
        self._inverse_twiddles, self._inverse_second = dft.twiddles.conj(), dft.second.conj().T
        self._synthesis_window = stft.synthesis_window * (2 / stft.window_samples)
        self._nyquist_index = stft.window_samples

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameTransform, (self._stft,)  # A copy of the views would not share their memory.

    def append_hop(self, samples: Floats) -> Floats:
        """Return the frame of `history` and then (hop_samples,), and advance `history`."""
        self._frame_start[...] = self._history_row
        self._last_hop[...] = samples
        return self._frame

    def analyze(self, frame: Floats) -> Spectra:
        """Transform (window_samples,) into `noisy`, and return that."""
        if len(frame) > MAX_MATRIX_ANALYSIS_SIZE:
            return np.fft.rfft(frame * self._stft.fft_window, norm="forward", out=self.noisy)
        np.multiply(frame, self._analysis_window, self._windowed)
        self._windowed_columns.dot(self._first, self._partial_parts)
        self._partial *= self._twiddles
        self._second.dot(self._partial, self._noisy_matrix)
        return self.noisy

    def synthesize(self, overlap: Floats) -> Floats:
        """Return the hop that `output` completes. Its bins at 0 Hz and Nyquist are modified.

        Args:
            overlap: (hop_samples,): the end of the previous frame, replaced by that of this one.

        Raises:
            HushwaveError: If `output` is not finite.
        """
        self._output_values[0] *= 0.5  # These bins have no mirror image.
        self._output_values[self._nyquist_index] *= 0.5
        self._inverse_second.dot(self._output_matrix, self._partial)
        self._partial *= self._inverse_twiddles
        self._inverse_first.dot(self._partial_rows, self._synthesized_rows)
        if not math.isfinite(self._synthesized_values[0]):  # Every sample depends on every bin.
            check_model_output(self._synthesized)
        self._synthesized *= self._synthesis_window
        samples = self._synthesized_head + overlap
        overlap[...] = self._synthesized_tail
        return samples
