"""Augmentations in the frequency domain: speed, equalization and band limits share one FFT."""

from functools import lru_cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from hushwave.audio import MODEL_RATE, Floats

Spectrum = NDArray[np.complex64]

_EQ_KNOTS_HZ = (0, 60, 150, 350, 700, 1_400, 2_800, 5_000, 8_000)
_DIRECT_PATH_SAMPLES = 80
_DEREVERBERATED_RT60_S = 0.12


@lru_cache(maxsize=8)
def compute_bin_frequencies(sample_count: int) -> Floats:
    """Return the frequency in Hz of each bin of a real FFT of `sample_count` samples."""
    return np.fft.rfftfreq(sample_count, 1 / MODEL_RATE).astype(np.float32)


def db_to_amplitude(gain_db: float) -> float:
    return float(10 ** (gain_db / 20))


def compute_rms(audio: Floats) -> float:
    return float(np.sqrt(np.vdot(audio, audio) / max(audio.size, 1)))


def compute_normalization_gain(spectrum: Spectrum) -> np.float32:
    """Return the gain that gives the waveform unit RMS (by Parseval's theorem); 1 for silence."""
    energy = float(np.vdot(spectrum, spectrum).real)
    return np.float32(np.sqrt(2 / energy) * (len(spectrum) - 1) if energy else 1)


def normalize_power(spectrum: Spectrum) -> Spectrum:
    return spectrum * compute_normalization_gain(spectrum)


def sample_source_length(sample_count: int, speed_range: float, rng: Generator) -> int:
    """Return a length that, resampled to `sample_count`, changes the speed by ±`speed_range`."""
    if not speed_range:
        return sample_count
    speed = 1 + rng.uniform(-1, 1) * speed_range
    return int(fft.next_fast_len(int(sample_count * speed), real=True))


def compute_resampled_spectrum(audio: Floats, sample_count: int) -> Spectrum:
    """Resample `audio` to `sample_count` samples by truncating or zero-padding its spectrum."""
    spectrum = np.zeros(sample_count // 2 + 1, np.complex64)
    bins = fft.rfft(audio)[: len(spectrum)]
    spectrum[: len(bins)] = bins
    return spectrum


def sample_eq_curve(sample_count: int, depth_db: float, rng: Generator) -> Floats:
    """Return a smooth random gain per bin: peaks about an octave wide, plus a tilt."""
    knot_count = len(_EQ_KNOTS_HZ)
    shape = rng.uniform(-1, 1, knot_count) + rng.uniform(-1, 1) * np.linspace(-1, 1, knot_count)
    gains = 10 ** (shape * rng.uniform(0, depth_db) / 20)
    return np.interp(compute_bin_frequencies(sample_count), _EQ_KNOTS_HZ, gains).astype(np.float32)


def align_and_damp_rir(rir: Floats, max_samples: int, rng: Generator) -> Floats:
    """Move the direct path of an impulse response to lag 0, and shorten its decay at random."""
    rir = np.append(rir, np.float32(0))  # A corrupt file yields no samples.
    rir = rir[int(np.abs(rir).argmax()) :][:max_samples]
    decay_per_sample = np.float32(-rng.uniform(0, 20) / MODEL_RATE)
    return rir * np.exp(np.arange(len(rir), dtype=np.float32) * decay_per_sample)


def extract_early_response(rir: Floats) -> Floats:
    """Return the dereverberation target of `rir`: its direct path, then a fast decay.

    Unlike truncation, a decay leaves the target sounding like a small dry room.
    """
    lags = (np.arange(len(rir), dtype=np.float32) - _DIRECT_PATH_SAMPLES).clip(0)
    return rir * np.exp(lags * np.float32(-np.log(1_000) / _DEREVERBERATED_RT60_S / MODEL_RATE))


def sample_band_limit(sample_count: int, rng: Generator) -> Floats:
    """Return the gain per bin of a telephone channel, a lower sample rate or a lossy codec."""
    bands_hz = [(300, 3_400), (0, 4_000), (0, 4_000), (0, 5_512), (0, rng.uniform(3_500, 7_500))]
    low_hz, high_hz = bands_hz[rng.integers(len(bands_hz))]
    gain = sample_low_pass(sample_count, high_hz, rng)
    if low_hz:
        transition_hz = np.float32(rng.uniform(30, 250))
        gain *= ((compute_bin_frequencies(sample_count) - low_hz) / transition_hz + 1).clip(
            0, 1
        ) ** 2
    return gain


def sample_low_pass(sample_count: int, stop_hz: float, rng: Generator) -> Floats:
    """Return a gain per bin that reaches zero at `stop_hz`, with a random transition width."""
    transition_hz = np.float32(rng.uniform(10, 500))
    distance_hz = np.float32(stop_hz) - compute_bin_frequencies(sample_count)
    return (distance_hz / transition_hz).clip(0, 1) ** 2


def _generate_white_spectrum(bin_count: int, rng: Generator) -> Spectrum:
    return rng.standard_normal(2 * bin_count, np.float32).view(np.complex64)


def generate_colored_noise(sample_count: int, rng: Generator) -> Spectrum:
    """Return noise with a slope between blue and brown; a quarter of the time with hum."""
    hz = compute_bin_frequencies(sample_count)
    white = _generate_white_spectrum(len(hz), rng)
    spectrum = normalize_power(white * (hz + 30) ** np.float32(rng.uniform(-1.1, 0.3)))
    if rng.random() < 0.25:
        spectrum += generate_hum(sample_count, rng) * db_to_amplitude(rng.uniform(-10, 20))
    return spectrum


def generate_hum(sample_count: int, rng: Generator, pitch_hz: float = 0) -> Spectrum:
    """Return stationary harmonics of `pitch_hz` (random if 0), as from mains or a motor."""
    pitch_hz = pitch_hz or float(rng.choice([50, 60, rng.uniform(40, 1_000)]))
    harmonics_hz = np.arange(pitch_hz, MODEL_RATE / 2, pitch_hz)[: rng.integers(1, 30)]
    spectrum = np.zeros(sample_count // 2 + 1, np.complex64)
    amplitudes = _generate_white_spectrum(len(harmonics_hz), rng)
    bins = (harmonics_hz * sample_count / MODEL_RATE).astype(int)
    spectrum[bins] = amplitudes * harmonics_hz ** -rng.uniform(0, 1.5)
    return normalize_power(spectrum)


def generate_rumble(sample_count: int, rng: Generator) -> Spectrum:
    """Return noise that falls steeply above a low corner frequency, as from traffic or wind."""
    hz = compute_bin_frequencies(sample_count)
    low_hz = hz[: len(hz) // 4]
    white = _generate_white_spectrum(len(low_hz), rng)
    spectrum = np.zeros(len(hz), np.complex64)
    spectrum[: len(low_hz)] = white / (1 + np.square(low_hz / np.float32(rng.uniform(15, 150))))
    return normalize_power(spectrum)


def sample_gain_envelope(sample_count: int, rng: Generator) -> Floats:
    """Return a gain per sample that drifts or steps, as when a car passes or a machine starts."""
    knots = np.sort(rng.uniform(0, sample_count, rng.integers(2, 5)))
    if rng.random() < 0.5:
        knots[1] = min(knots[1], knots[0] + 160)
    levels_db = rng.uniform(-rng.uniform(6, 40), 0, len(knots))
    gains = 10 ** ((levels_db - levels_db.max()) / 20)
    return np.interp(np.arange(sample_count), knots, gains).astype(np.float32)
