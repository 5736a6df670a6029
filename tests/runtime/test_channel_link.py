"""Multichannel audio: linked, independent and identical channels."""

import numpy as np
import pytest
from support import (
    CAUSAL,
    SEGMENTED,
    GainBackend,
    add_noise,
    load_speech,
    make_noisy_speech,
    measure_snr_db,
)

from hushwave.runtime.channel_link import ChannelLink
from hushwave.runtime.engine import Engine
from hushwave.runtime.stft import get_stft


@pytest.mark.parametrize(
    ("rate", "delay_samples", "pan_gain"), [(16_000, 8, 0.25), (16_000, 0, 0.1), (48_000, 0, -0.25)]
)
def test_panned_voice_keeps_its_position(enhancer, rate, delay_samples, pan_gain):
    speech = load_speech(rate, 4)
    voices = np.stack([speech, pan_gain * np.roll(speech, delay_samples)])
    audio = np.stack([add_noise(voice, rate, 10, seed) for seed, voice in enumerate(voices)])
    output = enhancer.enhance(audio, rate)
    gains_db = 20 * np.log10(np.vecdot(output, voices) / np.vecdot(voices, voices))
    assert gains_db[1] == pytest.approx(gains_db[0], abs=0.5)
    assert measure_snr_db(speech, output[0]) > (
        measure_snr_db(speech, enhancer.enhance(audio[0], rate)) - 0.5
    )


@pytest.mark.parametrize("noise_seed", [0, 1], ids=["same noise", "different noise"])
def test_different_voices_are_enhanced_independently(enhancer, noise_seed):
    speech = load_speech(seconds=6)
    audio = np.stack([add_noise(speech), add_noise(np.roll(speech, 50_000), seed=noise_seed)])
    for row, output in zip(audio, enhancer.enhance(audio, 16_000), strict=True):
        # A common noise is linked in the first frames, until the model recognizes it as noise.
        np.testing.assert_allclose(output[4_000:], enhancer.enhance(row, 16_000)[4_000:], atol=1e-6)


def test_scaled_inverted_and_silent_channels_match_mono(enhancer):
    audio, gains = make_noisy_speech(48_000, 2), np.array([[1], [-1], [0], [0.3], [1]], np.float32)
    output = enhancer.enhance(gains * audio, 48_000)
    np.testing.assert_allclose(output, gains * enhancer.enhance(audio, 48_000), rtol=0, atol=1e-4)
    assert not output[2].any()


@pytest.mark.parametrize("framing", [CAUSAL, SEGMENTED])
def test_identical_channels_are_computed_once(framing):
    first, second = (make_noisy_speech(seconds=1, seed=seed) for seed in range(2))
    frame_counts = []
    for audio in ([first], [first, first], [first, second, first, second]):
        backend = GainBackend(framing)
        Engine(backend).enhance(np.array(audio), 16_000)
        frame_counts.append(backend.frame_count)
    assert frame_counts == [frame_counts[0], frame_counts[0], 2 * frame_counts[0]]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("framing", [CAUSAL, SEGMENTED])
def test_channels_that_diverge_late_stay_correct(framing, threads):
    audio = np.tile(make_noisy_speech(8_000, 3), (3, 1))
    audio[1, 10_001:] *= -0.5
    audio[2, 17_000:] = 0
    output = Engine(GainBackend(framing), threads).enhance(audio, 8_000)
    np.testing.assert_allclose(output, audio, rtol=0, atol=1e-5)


@pytest.mark.parametrize("channel_count", [2, 3])
@pytest.mark.parametrize("has_high_band", [False, True])
def test_single_frames_match_blocks(channel_count, has_high_band):
    rng, stft = np.random.default_rng(0), get_stft(CAUSAL, 16_000)
    noisy = rng.standard_normal((channel_count, 120, 2 * 257), np.float32).view(np.complex64)
    noisy[1:, 30:] = 0.5 * noisy[0, 30:]  # The strength passes from 0 to 1.
    enhanced = noisy[..., :256] * rng.random((channel_count, 120, 256), np.float32)
    gains = rng.random((channel_count, 120, 9), np.float32)
    no_gains = [None] * channel_count
    expected, expected_gains = ChannelLink(stft, channel_count).process(
        list(noisy), list(enhanced), list(gains) if has_high_band else no_gains
    )
    link = ChannelLink(stft, channel_count)
    for index in range(120):
        actual_gains = link.process_frame(
            list(noisy[:, index]),
            list(enhanced[:, index]),
            list(gains[:, index]) if has_high_band else no_gains,
        )
        if has_high_band:
            np.testing.assert_allclose(actual_gains, np.array(expected_gains)[:, index], atol=1e-4)
    np.testing.assert_allclose(enhanced, expected, atol=1e-4)
    np.testing.assert_allclose(enhanced[1, -1], 0.5 * enhanced[0, -1], atol=1e-5)
