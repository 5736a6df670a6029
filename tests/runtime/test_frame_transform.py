"""The matrix DFT and the single-frame transform, against `np.fft` and `Stft`."""

import numpy as np
import pytest
from support import CAUSAL, LOW_LATENCY

from hushwave.runtime.frame_transform import FrameTransform
from hushwave.runtime.stft import get_stft

pytestmark = [
    pytest.mark.parametrize("rate", [4_000, 8_000, 11_025, 16_000, 21_440, 44_100, 48_000]),
    pytest.mark.parametrize("framing", [CAUSAL, LOW_LATENCY]),
]


def test_analysis_matches_numpy_and_is_identical_for_any_frame_count(framing, rate):
    stft = get_stft(framing, rate)
    frames = np.random.default_rng(0).standard_normal((5, stft.window_samples), np.float32)
    spectra = stft.analyze(frames)
    expected = np.fft.rfft(frames.astype(np.float64) * stft.analysis_window)
    np.testing.assert_allclose(spectra, expected, rtol=0, atol=1e-6 * np.abs(expected).max())
    np.testing.assert_array_equal(FrameTransform(stft).analyze(frames[3]), spectra[3])


def test_synthesis_matches_numpy(framing, rate):
    stft = get_stft(framing, rate)
    transform, rng = FrameTransform(stft), np.random.default_rng(0)
    transform.output[:] = rng.standard_normal(2 * stft.bin_count).view(complex)
    overlap = rng.standard_normal(stft.hop_samples, np.float32)
    expected = stft.synthesize(transform.output) + np.pad(overlap, (0, stft.hop_samples))
    actual = np.concatenate([transform.synthesize(overlap), overlap])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-6)
