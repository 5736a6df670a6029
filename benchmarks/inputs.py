"""Benchmark inputs of any length, made by looping one recording."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
import soxr

AUDIO_VARIABLE = "HUSHWAVE_BENCHMARK_AUDIO"
"""The path of the recording. It is an environment variable so that subprocesses inherit it."""

_SPEECH_PATH = Path(__file__).parent.parent / "examples" / "speech.flac"


@cache
def _read_recording(sample_rate: int) -> np.ndarray:
    """Return the user's recording, or by default speech in pink noise at an SNR of 5 dB."""
    path = os.environ.get(AUDIO_VARIABLE)
    channels, file_rate = soundfile.read(path or _SPEECH_PATH, dtype="float32", always_2d=True)
    audio = soxr.resample(channels[:, 0], file_rate, sample_rate)
    if not path:
        spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(len(audio)))
        hz = np.fft.rfftfreq(len(audio), 1 / sample_rate)
        noise = np.fft.irfft(spectrum / np.sqrt(hz + 50), len(audio))
        audio += noise * audio.std() / noise.std() * 10 ** (-5 / 20)
    return audio


def add_hum(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Add 60 Hz mains hum with seven harmonics, which keeps the hum canceller active."""
    time = np.arange(sample_rate) / sample_rate
    second = sum(np.sin(2 * np.pi * 60 * harmonic * time) / harmonic for harmonic in range(1, 8))
    return audio + np.resize(0.3 * audio.std() * second, audio.shape[-1]).astype(np.float32)


def make_audio(seconds: float, sample_rate: int = 16_000, channel_count: int = 1) -> np.ndarray:
    """Return (samples,) or (channels, samples); each channel is offset by a further second."""
    audio = np.empty((channel_count, round(seconds * sample_rate)), np.float32)
    for index, channel in enumerate(audio):
        recording = np.roll(_read_recording(sample_rate), -index * sample_rate)
        for start in range(0, len(channel), len(recording)):
            channel[start : start + len(recording)] = recording[: len(channel) - start]
    return audio[0] if channel_count == 1 else audio


def write_wav(path: Path, seconds: int, sample_rate: int = 16_000, channel_count: int = 1) -> Path:
    """Write a 16-bit WAV file, one minute at a time, and return `path`."""
    minute = make_audio(min(seconds, 60), sample_rate, channel_count).T
    with soundfile.SoundFile(path, "w", sample_rate, channel_count, "PCM_16") as file:
        for start in range(0, seconds, 60):
            file.write(minute[: (seconds - start) * sample_rate])
    return path


def write_wav_directory(path: Path, file_count: int, seconds: int, sample_rate: int) -> Path:
    """Write `file_count` mono files into a new directory, and return `path`."""
    path.mkdir()
    for index in range(file_count):
        write_wav(path / f"{index}.wav", seconds, sample_rate)
    return path
