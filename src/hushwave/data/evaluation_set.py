"""A fixed test set: the same utterances under every noise type and SNR."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile

from hushwave.atomic import atomic_directory
from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.audio_io import list_audio_files, read_mono, read_sample_count
from hushwave.data.augment import compute_rms, db_to_amplitude
from hushwave.data.corpus import hash_name
from hushwave.errors import HushwaveError

_MAX_PEAK = 0.9
_MAX_ATTEMPTS = 20


def list_noise_types(directory: Path) -> dict[str, list[Path]]:
    """Group noise files by type: each subdirectory is one, and so is each top-level file."""
    types = defaultdict(list)
    for path in map(Path, list_audio_files(directory)):
        relative = path.relative_to(directory)
        types[relative.parts[0] if relative.parent.name else relative.stem].append(path)
    if not types:
        raise HushwaveError(f"{directory}: no audio files in this directory")
    return types


def _sample_utterances(directory: Path, count: int, seed: int) -> Iterator[tuple[str, Floats]]:
    files = list(list_audio_files(directory))
    utterance_count = 0
    for index in np.random.default_rng(seed).permutation(len(files)):
        if (speech := read_mono(files[index])).any():
            yield f"{utterance_count:04d}_{Path(files[index]).stem}.wav", speech
            if (utterance_count := utterance_count + 1) == count:
                return
    if not utterance_count:
        raise HushwaveError(f"{directory}: no audio files with sound in this directory")


def _sample_noise(files: list[Path], sample_count: int, rng: np.random.Generator) -> Floats:
    seconds = sample_count / MODEL_RATE
    for _ in range(_MAX_ATTEMPTS):
        path = files[rng.integers(len(files))]
        max_start_s = max(read_sample_count(path) - sample_count, 0) / MODEL_RATE
        noise = np.resize(
            read_mono(path, rng.uniform(0, max_start_s), seconds), sample_count
        )  # Short files loop.
        if noise.any():
            return noise
    raise HushwaveError(f"{path}: silent, so no SNR can be set with it")


def _write_pair(root: Path, name: Path, clean: Floats, noisy: Floats) -> None:
    scale = _MAX_PEAK / max(np.abs(noisy).max(), np.abs(clean).max(), _MAX_PEAK)
    for subdirectory, audio in (("clean", clean), ("noisy", noisy)):
        path = root / subdirectory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        buffer = io.BytesIO()  # soundfile's callbacks would print a write error and ignore it.
        soundfile.write(buffer, audio * scale, MODEL_RATE, "PCM_24", format="WAV")
        path.write_bytes(buffer.getbuffer())


def write_test_set(
    speech: Path,
    noise: Path,
    output_directory: Path,
    snrs_db: Sequence[float],
    count: int,
    seed: int,
) -> int:
    """Write `clean/` and `noisy/`, each with NOISE/SNRdB/NAME.wav, and return the pair count."""
    types, pair_count = list_noise_types(noise), 0
    with atomic_directory(output_directory) as partial_directory:
        for index, (name, clean) in enumerate(_sample_utterances(speech, count, seed)):
            for noise_type, files in types.items():
                # The same noise crop at every SNR, independent of the other noise types.
                noise_audio = _sample_noise(
                    files, len(clean), np.random.default_rng([seed, index, hash_name(noise_type)])
                )
                for snr_db in dict.fromkeys(snrs_db):
                    noisy = clean + noise_audio * (
                        compute_rms(clean) / compute_rms(noise_audio) * db_to_amplitude(-snr_db)
                    )
                    _write_pair(
                        partial_directory, Path(noise_type, f"{snr_db:g}dB", name), clean, noisy
                    )
                    pair_count += 1
    return pair_count
