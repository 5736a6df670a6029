import numpy as np
import pytest
from support import apply_bandpass, load_speech, measure_level_db

from hushwave.data import synthesis

SAMPLE_RATE = 16_000


def measure_periodicity(audio):
    """The median over loud frames of the peak autocorrelation at pitch lags."""
    frames = np.diff(audio)[: (len(audio) - 1) // 640 * 640].reshape(-1, 640)
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames, 1_280)) ** 2)
    loud = correlation[correlation[:, 0] > np.median(correlation[:, 0])]
    return np.median(loud[:, 16:260].max(1) / loud[:, 0])


@pytest.mark.parametrize("seed", range(4))
def test_held_notes_are_periodic_and_whisper_is_not(seed):
    rng, speech = np.random.default_rng(seed), load_speech()[10_000:58_000]
    whisper = synthesis.synthesize_whisper(speech, rng)
    assert measure_periodicity(synthesis.synthesize_held_notes(speech, 32_000, rng)) > 0.55
    assert measure_periodicity(whisper) < 0.35
    assert measure_level_db(whisper) == pytest.approx(measure_level_db(speech), abs=4)


def test_keypad_tones_stay_in_the_scaled_dtmf_band():
    tones = synthesis.synthesize_keypad_tones(32_000, 2, np.random.default_rng(0))
    in_band = apply_bandpass(tones, SAMPLE_RATE, 2 * 650, 2 * 1_520)
    assert measure_level_db(tones - in_band) < measure_level_db(tones) - 20


@pytest.mark.parametrize("seed", range(4))
def test_rir_starts_with_the_direct_path_and_decays(seed):
    rir = synthesis.synthesize_rir(np.random.default_rng(seed))
    assert (rir[0], np.abs(rir).argmax()) == (1, 0)
    assert measure_level_db(rir[-1_600:]) < measure_level_db(rir[400:2_000]) - 30
