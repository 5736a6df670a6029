"""The hum canceller, isolated by an identity model."""

from dataclasses import replace

import numpy as np
import pytest
from support import (
    CAUSAL,
    LOW_LATENCY,
    GainBackend,
    add_noise,
    apply_bandpass,
    load_speech,
    make_hum,
    measure_level_db,
    measure_snr_db,
)

from hushwave.runtime.engine import Engine
from hushwave.runtime.hum import HumCanceller

NON_CAUSAL = replace(CAUSAL, segment_frames=256, overlap_frames=32)
TIME = np.arange(8 * 16_000) / 16_000


def cancel_hum(audio, framing=CAUSAL, rate=16_000):
    return Engine(GainBackend(framing)).enhance(audio.astype(np.float32), rate)


def make_speech(rate=16_000):
    speech = add_noise(load_speech(rate, 8), rate, snr_db=35)
    return apply_bandpass(speech, rate, 0, 7_000)


@pytest.mark.parametrize("framing", [CAUSAL, LOW_LATENCY, NON_CAUSAL])
@pytest.mark.parametrize(
    ("frequency_hz", "harmonics"),
    [
        (50.03, range(1, 11)),
        (59.9, range(1, 30, 2)),
        (60.1, range(2, 13, 2)),
        (50.2, [1]),
        (49.8 + 0.04 * TIME, range(1, 11)),
        (60 + 0.1 * np.sin(2 * np.pi * TIME / 8), range(1, 11)),
        (50 + 0.05 * np.sin(2 * np.pi * TIME / 3), range(1, 21)),
    ],
    ids=["all", "odd", "even", "fundamental", "ramp", "wander", "fast wander"],
)
def test_hum_under_speech_is_reduced_by_15_db(framing, frequency_hz, harmonics):
    speech = make_speech()
    hum = 0.3 * speech.std() * make_hum(len(speech), 16_000, frequency_hz, harmonics)
    residual = cancel_hum(speech + hum, framing) - speech
    start = 2 * 16_000 if framing.causal else 0
    assert measure_level_db(residual[start:]) < measure_level_db(hum) - 15


@pytest.mark.parametrize("framing", [CAUSAL, NON_CAUSAL])
def test_quiet_hum_is_reduced_by_15_db(framing):
    speech = make_speech()
    hum = 10 ** (-25 / 20) * speech.std() * make_hum(len(speech), 16_000, 50.02)
    residual = cancel_hum(speech + hum, framing) - speech
    assert measure_level_db(residual[2 * 16_000 :]) < measure_level_db(hum) - 15


@pytest.mark.parametrize("framing", [CAUSAL, NON_CAUSAL])
@pytest.mark.parametrize(("shift_samples", "gain"), [(97, 1), (0, 0.4), (0, 2.5)])
def test_hum_is_reacquired_after_an_edit(framing, shift_samples, gain):
    speech = make_speech()
    hum = 0.2 * speech.std() * make_hum(len(speech), 16_000, 50)
    hum[50_000:] = gain * np.roll(hum, shift_samples)[50_000:]
    residual = cancel_hum(speech + hum, framing) - speech
    assert measure_level_db(residual[90_000:]) < measure_level_db(hum[90_000:]) - 15


@pytest.mark.parametrize("rate", [4_000, 11_025, 44_100])
def test_hum_is_reduced_at_any_rate_and_block_size(rate):
    speech = make_speech(rate)
    audio = speech + 0.3 * speech.std() * make_hum(len(speech), rate, 60)
    output = cancel_hum(audio, rate=rate)
    assert measure_level_db((output - speech)[2 * rate :]) < measure_level_db(audio - speech) - 15
    stream = Engine(GainBackend(CAUSAL)).stream(rate)
    streamed = [*map(stream.push, np.array_split(audio, 700)), stream.flush()]
    np.testing.assert_allclose(np.concatenate(streamed), output, rtol=0, atol=1e-5)


@pytest.mark.parametrize("framing", [CAUSAL, NON_CAUSAL])
@pytest.mark.parametrize("snr_db", [0, 60])
def test_audio_without_hum_is_bit_identical(framing, snr_db, monkeypatch):
    audio = add_noise(load_speech(seconds=20), snr_db=snr_db)
    actual = cancel_hum(audio, framing)
    monkeypatch.setattr(HumCanceller, "process", lambda self, spectra: spectra)
    np.testing.assert_array_equal(actual, cancel_hum(audio, framing))


@pytest.mark.parametrize("framing", [CAUSAL, NON_CAUSAL])
@pytest.mark.parametrize(("hum_gain", "harmonic_step"), [(0, 1), (0.2, 1), (0.2, 2)])
@pytest.mark.parametrize("pitch_hz", [100, 120.3, 151, 247, 300])
def test_held_note_near_a_harmonic_is_preserved(framing, hum_gain, harmonic_step, pitch_hz):
    audio, start = make_speech(), 4 * 16_000
    note = audio.std() * make_hum(len(audio) - start, 16_000, pitch_hz)
    harmonics = range(harmonic_step, 11, harmonic_step)
    hum = hum_gain * audio.std() * make_hum(len(audio), 16_000, 50.02, harmonics)
    audio[start:] = add_noise(note, snr_db=35)
    assert measure_snr_db(note, cancel_hum(audio + hum, framing)[start:]) > 15


def test_hum_that_starts_late_and_stops_is_followed():
    speech = np.tile(make_speech(), 2)
    hum = 0.3 * speech.std() * make_hum(len(speech), 16_000, 50)
    hum[: 3 * 16_000] = hum[10 * 16_000 :] = 0
    residual = (cancel_hum(speech + hum) - speech).reshape(-1, 16_000)
    for seconds in (slice(7, 9), slice(12, 16)):
        assert measure_level_db(residual[seconds]) < measure_level_db(0.3 * speech) - 15


def test_batch_finds_late_hum_as_a_stream_does():
    audio = np.tile(add_noise(load_speech(8_000, 6), 8_000, snr_db=35), (2, 5))
    audio[1, 20 * 8_000 :] += 0.3 * audio.std() * make_hum(10 * 8_000, 8_000, 50)
    engine = Engine(GainBackend(CAUSAL))
    actual = engine.stream_batch(8_000, 2).process(audio)
    expected = [engine.stream(8_000).process(row) for row in audio]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5)
    assert measure_snr_db(actual[0, -4 * 8_000 :], actual[1, -4 * 8_000 :]) > 25


@pytest.mark.parametrize("gain", [1e-6, 32_768])
def test_cancellation_is_invariant_to_input_level(gain):
    audio = make_speech() + 0.02 * make_hum(len(TIME), 16_000, 50)
    np.testing.assert_allclose(
        cancel_hum(gain * audio) / gain, cancel_hum(audio), rtol=0, atol=1e-4
    )


def test_no_hum_is_added_to_digital_silence():
    audio = make_speech() + 0.02 * make_hum(len(TIME), 16_000, 50)
    audio[4 * 16_000 : 7 * 16_000] = 0
    assert not cancel_hum(audio)[4 * 16_000 + 512 : 7 * 16_000 - 512].any()
