"""Synthetic signals that no training corpus has enough of: rooms, notes, whispers, keypad tones."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, signal
from scipy.ndimage import uniform_filter1d

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.augment import compute_bin_frequencies, compute_rms, db_to_amplitude

_FRAME_SAMPLES = 512
_WAVETABLE_SAMPLES = 4_096
_RIR_SAMPLES = 16_384
_KEYPAD_HZ = ((697, 770, 852, 941), (1_209, 1_336, 1_477))
_WINDOW = signal.get_window("hann", _FRAME_SAMPLES).astype(np.float32)


def synthesize_rir(rng: Generator) -> Floats:
    """Return a room impulse response with an RT60 of 0.2 to 1.3 s and the direct path at lag 0.

    Early reflections are sparse, and the tail decays faster at high frequencies.
    """
    rt60_s = np.exp(rng.uniform(np.log(0.2), np.log(1.3)))
    time = np.arange(_RIR_SAMPLES, dtype=np.float32) / MODEL_RATE
    density = np.clip((time / rng.uniform(0.02, 0.08)) ** 2, 0.02, 1)
    reflections = rng.standard_normal(_RIR_SAMPLES, np.float32) / np.sqrt(density)
    reflections *= (rng.random(_RIR_SAMPLES) < density) & (time > rng.uniform(0.002, 0.015))
    crossover = 1 / (1 + (compute_bin_frequencies(_RIR_SAMPLES) / rng.uniform(800, 4_000)) ** 2)
    low_band = fft.irfft(fft.rfft(reflections) * crossover)
    decay = np.float32(-np.log(1_000) / rt60_s) * time
    rir = low_band * np.exp(decay) + (reflections - low_band) * np.exp(decay / rng.uniform(0.4, 1))
    direct_to_reverberant_db = rng.uniform(-5, 14)
    rir *= db_to_amplitude(-direct_to_reverberant_db) / np.sqrt(rir @ rir)
    rir[0] = 1
    return rir


def synthesize_held_notes(speech: Floats, sample_count: int, rng: Generator) -> Floats:
    """Return one to four sung notes with the spectral envelope of a loud vowel of `speech`."""
    frames = _split_frames(speech, _FRAME_SAMPLES) * _WINDOW
    power = np.abs(fft.rfft(frames)) ** 2
    vowel_index = np.argsort(power[:, 3:48].sum(1))[-1 - rng.integers(min(8, len(frames)))]
    envelope = np.sqrt(np.convolve(power[vowel_index], np.hanning(11), "same"))
    envelope_hz = compute_bin_frequencies(_FRAME_SAMPLES)
    time = np.arange(sample_count) / MODEL_RATE

    onsets = np.sort(rng.integers(sample_count, size=rng.integers(4)))
    notes = rng.integers(-4, 5, 4).astype(float)[onsets.searchsorted(np.arange(sample_count))]
    semitones = uniform_filter1d(notes, rng.integers(300, 2_500))  # Portamento.
    semitones += rng.uniform(0.03, 0.4) * _sample_contour(time, 2.5, rng)  # Drift.
    semitones += rng.uniform(0.02, 0.12) * _sample_contour(time, 60, rng)  # Jitter.
    if rng.random() < 0.6:  # Vibrato.
        semitones += rng.uniform(0.1, 0.9) * np.sin(2 * np.pi * rng.uniform(4.5, 7) * time)
    # The squared draw favours low notes, which are the hardest to tell from hum and engines.
    base_hz = 85 * (750 / 85) ** (rng.random() ** 2)
    pitch_hz = base_hz * 2 ** (semitones / 12)

    harmonics = np.arange(1, int(rng.uniform(4_500, 7_800) / pitch_hz.max()) + 1)
    partials = np.zeros(_WAVETABLE_SAMPLES // 2 + 1, complex)
    phases = np.exp(2j * np.pi * rng.random(len(harmonics)))
    partials[harmonics] = np.interp(harmonics * base_hz, envelope_hz, envelope) * phases
    positions = (np.cumsum(pitch_hz) * (_WAVETABLE_SAMPLES / MODEL_RATE)).astype(np.int64)
    voice = fft.irfft(partials)[positions % _WAVETABLE_SAMPLES]

    breath_filter = fft.fftshift(fft.irfft(envelope * (envelope_hz + 300) ** 0.7))
    breath = signal.oaconvolve(rng.standard_normal(sample_count), breath_filter, "same")
    breath_gain = db_to_amplitude(rng.uniform(-38, -20))
    voice = _scale_to_rms(voice, 1) + _scale_to_rms(breath, breath_gain)
    fade = np.minimum(time / 0.06, (time[-1] - time) / 0.12).clip(0, 1)
    shimmer = 0.08 * _sample_contour(time, 3, rng) + 0.015 * _sample_contour(time, 40, rng)
    level = compute_rms(frames[vowel_index]) * rng.uniform(0.6, 2)
    return (voice * fade * 10**shimmer * level).astype(np.float32)


def synthesize_whisper(speech: Floats, rng: Generator) -> Floats:
    """Return `speech` slowed by up to 2.5 times, with its envelope excited by noise."""
    hop = _FRAME_SAMPLES // 2
    frame_count = len(speech) // hop + 1
    source_hop = int(hop / np.exp(rng.uniform(0, np.log(2.5))))
    padded = np.pad(speech, (hop, _FRAME_SAMPLES))
    power = np.abs(fft.rfft(_split_frames(padded, source_hop)[:frame_count] * _WINDOW)) ** 2
    # Smoothing over 300 to 500 Hz removes the harmonics and widens the formants.
    smoothing_bins = rng.integers(7, 12)
    smoothed = uniform_filter1d(uniform_filter1d(power, smoothing_bins), smoothing_bins)
    hz = compute_bin_frequencies(_FRAME_SAMPLES)
    # Without the glottal source, the spectrum falls steeply below the first formant.
    tilt = (hz / (hz + rng.uniform(300, 1_200))) ** rng.uniform(1.5, 3)
    excitation = rng.standard_normal((frame_count, 2 * len(hz)), np.float32).view(np.complex64)
    frames = fft.irfft(excitation * np.sqrt(np.abs(smoothed)) * tilt) * np.sqrt(_WINDOW)
    whisper = frames[:, hop:].copy()
    whisper[:-1] += frames[1:, :hop]
    source_rms = compute_rms(speech[: frame_count * source_hop])
    return _scale_to_rms(whisper.ravel()[: len(speech)], source_rms)


def synthesize_keypad_tones(sample_count: int, frequency_scale: float, rng: Generator) -> Floats:
    """Return DTMF tones of amplitude 1 each, at `frequency_scale` times their frequencies."""
    audio, start = np.zeros(sample_count, np.float32), 0
    while start < sample_count:
        tone = audio[start : start + int(rng.uniform(0.06, 0.3) * MODEL_RATE)]
        phase = np.arange(len(tone)) * (2 * np.pi * frequency_scale / MODEL_RATE)
        for frequencies_hz in _KEYPAD_HZ:
            tone += np.sin(rng.choice(frequencies_hz) * phase)
        start += len(tone) + int(rng.uniform(0.05, 0.5) * MODEL_RATE)
    return audio


def _split_frames(audio: Floats, hop_samples: int) -> Floats:
    return np.lib.stride_tricks.sliding_window_view(audio, _FRAME_SAMPLES)[::hop_samples]


def _sample_contour(
    time: NDArray[np.float64], rate_hz: float, rng: Generator
) -> NDArray[np.float64]:
    """Interpolate between standard normal values drawn `rate_hz` times a second."""
    knots = rng.standard_normal(int(time[-1] * rate_hz) + 2)
    return np.interp(time * rate_hz, np.arange(len(knots)), knots)


def _scale_to_rms(audio: Floats, rms: float) -> Floats:
    return (audio * (rms / (compute_rms(audio) or 1))).astype(np.float32)
