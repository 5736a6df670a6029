"""The signal path for many mono streams, with one NumPy or model call for all of them."""

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.batch_model import BatchModel, Rows
from hushwave.runtime.dry_mix import DryMix
from hushwave.runtime.high_band import get_high_band
from hushwave.runtime.hum import BatchHumCanceller
from hushwave.runtime.onnx_backend import OnnxBackend
from hushwave.runtime.samples import check_model_output
from hushwave.runtime.speech_probability import compute_speech_probability
from hushwave.runtime.stft import get_stft, view_frames


class BatchProcessor:
    """Computes `Stream.process` for each row of float32 (streams, samples)."""

    def __init__(
        self, backend: OnnxBackend, rate: int, stream_count: int, max_attenuation_db: float | None
    ) -> None:
        self._latency_samples = backend.framing.compute_latency_samples(rate)
        self._stft = stft = get_stft(backend.framing, rate)
        self._dry_mix = DryMix(max_attenuation_db)
        self._hum_canceller = BatchHumCanceller(stft, stream_count)
        self._model = BatchModel(backend, stft.model_bin_count, stream_count)
        self._high_band = get_high_band(stft)
        state_size = self._high_band.state_size if self._high_band else 0
        self._high_band_state = np.zeros((stream_count, state_size), np.float32)
        self._input_tail = np.zeros((stream_count, stft.window_samples - 1), np.float32)
        self._output_tail = np.zeros((stream_count, self._latency_samples), np.float32)
        self._sample_counts = np.zeros(stream_count, np.int64)  # Since each stream's reset.
        self._last_spectra = np.zeros((2, stream_count, stft.model_bin_count), np.complex64)

    def get_speech_probability(self) -> Floats:
        """Return the probability of speech in the latest frame of each stream."""
        return compute_speech_probability(*self._last_spectra)

    def reset(self, index: int) -> None:
        """Restore the initial state of one stream."""
        self._hum_canceller.reset(index)
        self._model.reset(index)
        self._high_band_state[index] = self._input_tail[index] = self._output_tail[index] = 0
        self._sample_counts[index] = self._last_spectra[:, index] = 0

    def process(self, samples: Floats) -> Floats:
        """Enhance at least one finite sample of every stream. `samples` is not retained."""
        stft, latency = self._stft, self._latency_samples
        stream_count, sample_count = samples.shape
        inputs = np.empty((stream_count, stft.window_samples - 1 + sample_count), np.float32)
        np.concatenate([self._input_tail, samples], 1, inputs)
        outputs = np.zeros((stream_count, latency + sample_count), np.float32)
        outputs[:, :latency] = self._output_tail
        # The frame that ends at sample i of the block starts at i in `inputs` and in `outputs`.
        input_frames = view_frames(inputs, 0, sample_count, 1, stft.window_samples)
        output_frames = view_frames(outputs, 0, sample_count, 1, stft.synthesis_samples)
        # A stream's frames are aligned to its own reset, so each row has its own offset.
        offsets = (-self._sample_counts - 1) % stft.hop_samples
        for start in range(0, sample_count, stft.hop_samples):
            if len(rows := np.flatnonzero(offsets < sample_count - start)):
                indices = rows, offsets[rows] + start
                output_frames[indices] += self._enhance_frames(input_frames[indices], rows)

        enhanced = outputs[:, :sample_count]
        if self._dry_mix.is_active:
            enhanced = self._dry_mix.apply(inputs[:, -latency - sample_count : -latency], enhanced)
        for row in np.flatnonzero(self._sample_counts < latency):
            enhanced[row, : latency - self._sample_counts[row]] = 0  # Precedes the stream's start.
        self._input_tail, self._output_tail = inputs[:, sample_count:], outputs[:, sample_count:]
        self._sample_counts += sample_count
        return enhanced

    def _enhance_frames(self, frames: Floats, rows: Rows) -> Floats:
        """Return the windowed output for one frame of each of `rows`."""
        noisy = self._stft.analyze(frames)
        self._hum_canceller.process(noisy, rows)
        nonsilent = noisy.any(1) if np.count_nonzero(noisy[:, 1]) < len(rows) else None
        if nonsilent is None:
            enhanced = self._model.enhance(noisy, rows)
        else:
            enhanced = np.zeros((len(rows), self._stft.model_bin_count), np.complex64)
            if nonsilent.any():
                enhanced[nonsilent] = self._model.enhance(noisy[nonsilent], rows[nonsilent])
        check_model_output(enhanced)
        self._last_spectra[0, rows] = noisy[:, : enhanced.shape[1]]
        self._last_spectra[1, rows] = enhanced
        if self._high_band:
            gain, self._high_band_state[rows] = self._high_band.estimate_gain(
                noisy, enhanced, self._high_band_state[rows]
            )
            enhanced = self._high_band.join_bands(noisy, enhanced, gain)
        return self._stft.synthesize(enhanced)
