"""Reading corpus files as mono audio at `MODEL_RATE`. `hushwave.media` reads users' media."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from hushwave.audio import MODEL_RATE, Floats
from hushwave.errors import HushwaveError
from hushwave.runtime.samples import to_float

SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff", ".w64", ".caf"})


def list_audio_files(directory: Path) -> Iterator[str]:
    """Yield the audio files in a directory tree in sorted order, skipping hidden names."""
    if not directory.is_dir():
        raise HushwaveError(f"{directory}: no such directory")
    for parent, directories, names in os.walk(directory, followlinks=True):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in SUFFIXES:
                yield os.path.join(parent, name)


@contextmanager
def _open_sound_file(path: str | Path) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(os.fsencode(path) if os.name == "posix" else path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise HushwaveError(f"{path}: {error.error_string}") from error
    except HushwaveError as error:
        raise HushwaveError(f"{path}: {error}") from error


def read_sample_count(path: str | Path) -> int:
    """Return the length that the header declares, converted to `MODEL_RATE`."""
    with _open_sound_file(path) as file:
        return file.frames * MODEL_RATE // file.samplerate


def read_audio(
    path: str | Path, start_s: float = 0, duration_s: float | None = None
) -> tuple[Floats, int]:
    """Return the audio as (channels, samples), and the file's sample rate."""
    with _open_sound_file(path) as file:
        sample_rate = file.samplerate
        if start_s:
            file.seek(min(round(start_s * sample_rate), file.frames))
        frame_count = -1 if duration_s is None else round(duration_s * sample_rate)
        return to_float(file.read(frame_count, "float32", always_2d=True).T), sample_rate


def resample_to_model_rate(audio: Floats, sample_rate: int) -> Floats:
    """Average the channels and resample to `MODEL_RATE`."""
    mono: Floats = audio.mean(axis=0, dtype=np.float32) if audio.ndim == 2 else audio
    return mono if sample_rate == MODEL_RATE else soxr.resample(mono, sample_rate, MODEL_RATE)


def read_mono(path: str | Path, start_s: float = 0, duration_s: float | None = None) -> Floats:
    return resample_to_model_rate(*read_audio(path, start_s, duration_s))
