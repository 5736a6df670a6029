"""Our own models keep vocal sounds that are not speech, and remove reverberation on request.

The signals come from a source-filter synthesizer that is independent of the training mixer's.
"""

import numpy as np
import pytest
import soxr
from scipy import signal
from support import load_speech, make_pink_noise, measure_level_db

import hushwave
from hushwave.metrics.intrusive import compute_pesq

SAMPLE_RATE = 16_000
VOWEL_FORMANTS_HZ = ((700, 90), (1_150, 110), (2_500, 160), (3_400, 220))


def apply_formants(source, bandwidth_scale=1):
    for frequency_hz, bandwidth_hz in VOWEL_FORMANTS_HZ:
        radius = np.exp(-np.pi * bandwidth_scale * bandwidth_hz / SAMPLE_RATE)
        angle = 2 * np.pi * frequency_hz / SAMPLE_RATE
        source = signal.lfilter([1], [1, -2 * radius * np.cos(angle), radius**2], source)
    return source


def synthesize_vowel(pitch_hz):
    phase = 2 * np.pi * np.cumsum(pitch_hz) / SAMPLE_RATE
    source = sum(np.cos(k * phase) / k for k in range(1, int(7_000 / pitch_hz.max())))
    return apply_formants(source + 0.02 * np.random.default_rng(0).standard_normal(len(source)))


def synthesize_sound(name):
    time = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE
    if name.endswith("note"):
        base_hz = 130 if name == "low note" else 440
        return synthesize_vowel(base_hz * (1 + 0.02 * np.sin(2 * np.pi * 5.5 * time)))
    if name == "laugh":
        burst_time = time % 0.2
        pitch_hz = 520 * (1 - 0.08 * time) * (1.1 - burst_time)
        return synthesize_vowel(pitch_hz) * np.exp(-(((burst_time - 0.08) / 0.035) ** 2))
    if name == "squeal":
        return soxr.resample(load_speech(), 2 * SAMPLE_RATE, SAMPLE_RATE)
    if name == "whisper":
        breath = np.diff(np.random.default_rng(0).standard_normal(len(time)), prepend=0)
        return apply_formants(breath, 3) * np.sin(np.pi * time / 0.35).clip(0)
    return (np.sin(2 * np.pi * 770 * time) + np.sin(2 * np.pi * 1_336 * time)) * (time % 0.3 < 0.15)


@pytest.mark.parametrize(
    "any_enhancer", ["studio", "stream", "stream-large", "stream-low-latency"], indirect=True
)
@pytest.mark.parametrize("name", ["low note", "high note", "laugh", "squeal", "whisper", "keypad"])
def test_enhance_keeps_vocal_sound_within_3_db(any_enhancer, name):
    speech, sound = load_speech(seconds=3), synthesize_sound(name)
    sound *= speech.std() / sound.std()
    clean = np.concatenate([speech, sound]).astype(np.float32)

    output = any_enhancer.enhance(
        clean + 0.03 * speech.std() * make_pink_noise(len(clean)), SAMPLE_RATE
    )

    assert measure_level_db(output[len(speech) :]) > measure_level_db(sound) - 3


def test_dereverb_approaches_dry_speech_and_leaves_it_unharmed():
    dry, time = load_speech(), np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
    rir = (
        np.random.default_rng(0).standard_normal(len(time)) * 1_000 ** (-time / 0.5) * (time > 0.01)
    )
    rir *= 0.6 / np.linalg.norm(rir)
    rir[0] = 1
    reverberant = signal.fftconvolve(dry, rir)[: len(dry)].astype(np.float32)

    kept, halved, removed = (
        hushwave.enhance(reverberant, SAMPLE_RATE, dereverb=amount) for amount in (0, 0.5, 1)
    )

    assert compute_pesq(reverberant, kept) > 4
    assert compute_pesq(dry, removed) > compute_pesq(dry, kept) + 0.4
    np.testing.assert_allclose(halved, (kept + removed) / 2, atol=1e-4)
    assert compute_pesq(dry, hushwave.enhance(dry, SAMPLE_RATE, dereverb=1)) > 4
