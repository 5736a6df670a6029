"""Suppression above 7.5 kHz, with the bundled `stream` model."""

import numpy as np
import pytest
from support import apply_bandpass, load_speech, measure_level_db

RATE = 48_000


def measure_band_power(audio, low_hz, high_hz):
    """Return the power of a band in each 20 ms block."""
    return np.square(apply_bandpass(audio, RATE, low_hz, high_hz)).reshape(-1, 960).mean(1)


@pytest.fixture(scope="module")
def speech():
    return load_speech(RATE, 4)


@pytest.fixture(scope="module")
def vowels(speech):
    low, high = measure_band_power(speech, 100, 3_000), measure_band_power(speech, 4_000, 24_000)
    return (low > 0.3 * speech.var()) & (low > 300 * high)


def make_hiss(speech, snr_db):
    hiss = np.random.default_rng(0).standard_normal(len(speech), np.float32)
    return hiss * np.float32(speech.std() * 10 ** (-snr_db / 20))


@pytest.mark.parametrize("frequency_hz", [9_000, 15_700])
def test_whine_is_reduced_by_15_db_during_speech(enhancer, speech, frequency_hz):
    speech = apply_bandpass(speech, RATE, 0, 8_000)  # All output above that is residual noise.
    whine = 0.2 * speech.std() * np.sin(2 * np.pi * frequency_hz * np.arange(len(speech)) / RATE)
    output = enhancer.enhance(speech + whine + make_hiss(speech, 40), RATE)
    active = measure_band_power(speech, 100, 24_000) > 0.1 * speech.var()
    residual = measure_band_power(output, frequency_hz - 20, frequency_hz + 20)[active].mean()
    assert 10 * np.log10(residual) < measure_level_db(whine) - 15


@pytest.mark.parametrize(("snr_db", "low_hz"), [(30, 0), (20, 0), (20, 9_000)])
def test_hiss_is_reduced_by_10_db_under_vowels(enhancer, speech, vowels, snr_db, low_hz):
    speech = apply_bandpass(speech, RATE, 0, 8_000)
    hiss = apply_bandpass(make_hiss(speech, snr_db), RATE, low_hz, 24_000)
    before, after = (
        measure_band_power(audio, 9_000, 20_000)[vowels].sum()
        for audio in (hiss, enhancer.enhance(speech + hiss, RATE))
    )
    assert after < before / 10


@pytest.mark.parametrize("snr_db", [np.inf, 40])
def test_speech_is_preserved_on_both_sides_of_the_crossover(enhancer, speech, snr_db):
    output = enhancer.enhance(speech + make_hiss(speech, snr_db), RATE)
    for band in ((7_000, 7_500), (7_500, 8_000), (8_000, 24_000)):
        before, after = (measure_level_db(apply_bandpass(x, RATE, *band)) for x in (speech, output))
        assert after == pytest.approx(before, abs=1)


@pytest.mark.parametrize("snr_db", [10, 30])
def test_output_and_residual_have_no_step_at_the_crossover(enhancer, speech, snr_db):
    audio = speech + make_hiss(speech, snr_db)
    output = enhancer.enhance(audio, RATE)
    active = measure_band_power(speech, 100, 24_000) > 0.1 * speech.var()
    for signal in (output, audio - output):
        below, above = (
            10 * np.log10(measure_band_power(signal, *band) / measure_band_power(audio, *band))
            for band in ((7_200, 7_450), (7_550, 7_800))
        )
        for blocks in (active, ~active):
            assert above[blocks].mean() == pytest.approx(below[blocks].mean(), abs=3)


def test_hiss_is_reduced_by_10_db_in_speech_with_sibilants(enhancer, speech):
    hiss = make_hiss(speech, 30)
    # The difference between the outputs for the two polarities of the hiss is the residual hiss.
    positive, negative = (enhancer.enhance(speech + sign * hiss, RATE) for sign in (1, -1))
    active = measure_band_power(speech, 100, 24_000) > 0.1 * speech.var()
    before, after = (
        measure_band_power(audio, 9_000, 20_000)[active].sum()
        for audio in (hiss, (positive - negative) / 2)
    )
    assert after < before / 10


@pytest.mark.parametrize("gain", [1e-4, 32_768])
def test_high_band_is_invariant_to_input_level(enhancer, speech, gain):
    audio = speech + make_hiss(speech, 20)
    scaled = enhancer.enhance(audio * np.float32(gain), RATE) / gain
    np.testing.assert_allclose(scaled, enhancer.enhance(audio, RATE), rtol=0, atol=1e-4)
