"""The per-channel stages before and after the model."""

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.backend import Backend, State
from hushwave.runtime.channel_model import create_channel_model
from hushwave.runtime.frame_transform import FrameTransform
from hushwave.runtime.high_band import get_high_band
from hushwave.runtime.hum import HumCanceller
from hushwave.runtime.stft import Spectra, Stft


class Channel:
    """The state of one signal: hum canceller, model, segment overlap, high band and overlap-add."""

    def __init__(self, backend: Backend, stft: Stft, live: bool, state: State) -> None:
        self._stft = stft
        if live and stft.matrix_dft:
            self.frame_transform = FrameTransform(stft)
        self._hum_canceller = HumCanceller(stft)
        self.model = create_channel_model(backend, stft.model_bin_count, live, state)
        self._noisy_overlap = np.empty((0, stft.bin_count), np.complex64)
        self._enhanced_overlap = np.empty((0, stft.model_bin_count), np.complex64)
        self._high_band = get_high_band(stft)
        if self._high_band:
            self._high_band_state = np.zeros(self._high_band.state_size, np.float32)
        self._output_tail = np.zeros(stft.synthesis_samples - stft.hop_samples, np.float32)

    def analyze_frame(self, frame: Floats) -> Spectra:
        """Return the hum-free spectrum of (window_samples,), which the next call overwrites.

        This method, `enhance_frame` and `synthesize_frame` need the fewest NumPy calls for a single
        frame. They require `live` and `stft.matrix_dft`.
        """
        noisy = self.frame_transform.analyze(frame)
        self._hum_canceller.process_frame(noisy)
        return noisy

    def enhance_frame(self) -> Spectra:
        """Return the model's output for the latest `analyze_frame`, which the caller may modify."""
        transform = self.frame_transform
        self.model.enhance_frame(transform.noisy_parts, transform.enhanced_parts)  # type: ignore[union-attr]
        return transform.enhanced

    def synthesize_frame(self, high_gain: Floats | None) -> Floats:
        """Return the hop that the frame of `enhance_frame` completes."""
        transform = self.frame_transform
        if high_gain is not None:
            high_bins = slice(-len(high_gain), None)
            np.multiply(transform.noisy[high_bins], high_gain, transform.output[high_bins])
        return transform.synthesize(self._output_tail)

    def analyze(self, frames: Floats) -> Spectra:
        """Return the hum-free spectra of (frames, window_samples)."""
        return self._hum_canceller.process(self._stft.analyze(frames))

    def analyze_segment(self, frames: Floats, output_count: int) -> Spectra:
        """Like `analyze`, for a segment whose frames from `output_count` on start the next one."""
        noisy = np.concatenate(
            [self._noisy_overlap, self.analyze(frames[len(self._noisy_overlap) :])]
        )
        self._noisy_overlap = noisy[output_count:]
        return noisy

    def cross_fade(self, enhanced: Spectra, output_count: int) -> Spectra:
        """Blend a segment with the previous one, and return its first `output_count` frames."""
        overlap_count = len(self._enhanced_overlap)
        fade_out = np.linspace(1, 0, overlap_count + 2, dtype=np.float32)[1:-1, None]
        enhanced[:overlap_count] += fade_out * (self._enhanced_overlap - enhanced[:overlap_count])
        self._enhanced_overlap = enhanced[output_count:]
        return enhanced[:output_count]

    def estimate_high_band_gain(self, noisy: Spectra, enhanced: Spectra) -> Floats | None:
        """Return the gains above the crossover, or None if the sample rate has no high band."""
        if not self._high_band:
            return None
        gain, self._high_band_state = self._high_band.estimate_gain(
            noisy, enhanced, self._high_band_state
        )
        return gain

    def synthesize(self, noisy: Spectra, enhanced: Spectra, high_gain: Floats | None) -> Floats:
        """Return the samples that these frames complete: one hop per frame."""
        if self._high_band and high_gain is not None:
            enhanced = self._high_band.join_bands(noisy, enhanced, high_gain)
        frames, hop = self._stft.synthesize(enhanced), self._stft.hop_samples
        parts = frames.reshape(len(frames), -1, hop)
        sums = np.zeros((len(frames) + parts.shape[1] - 1, hop), np.float32)
        for lag in range(parts.shape[1]):
            sums[lag : lag + len(frames)] += parts[:, lag]
        samples, tail_size = sums.reshape(-1), len(self._output_tail)
        samples[:tail_size] += self._output_tail
        self._output_tail = samples[-tail_size:]
        return samples[:-tail_size]
