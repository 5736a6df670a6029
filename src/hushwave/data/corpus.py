"""A directory of audio, indexed once and then read one crop at a time."""

import hashlib
import logging
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path, PurePath

import numpy as np
from platformdirs import user_cache_path

from hushwave.atomic import atomic_path, write_atomically
from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.audio_io import list_audio_files, read_mono, read_sample_count
from hushwave.data.pack import INDEX_NAME, Clip, decode_shard, get_shard_path, read_pack_index
from hushwave.data.speakers import SpeakerResolver
from hushwave.errors import HushwaveError
from hushwave.parallel import map_in_threads

log = logging.getLogger(__name__)

MAX_DECODED_HOURS = 30
"""A corpus up to this duration (3.5 GB), or a pack, is decoded once into the cache."""

_INDEX_VERSION = b"1"
_CACHE_DTYPE = np.dtype(np.float16)  # 11 significant bits at any level.


class Corpus:
    """Mono 16 kHz crops of the files in a directory tree or a pack. No audio stays in memory.

    Attributes:
        lengths: The sample count of each file.
        speaker_ids: `hash_name` of each file's speaker.
        subdirectory_ids: `hash_name` of each file's top-level subdirectory.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        root = Path(os.environ.get("HUSHWAVE_CACHE") or user_cache_path("hushwave"))
        cache_directory = root / hashlib.sha256(os.fsencode(self.directory)).hexdigest()[:16]
        stem = cache_directory / _compute_fingerprint(directory)
        self._index_path, self._names_path, self._audio_path = (
            stem.with_suffix(suffix) for suffix in (".npz", ".names", ".audio")
        )
        if not self._index_path.exists():
            self._build_cache()
        with np.load(self._index_path) as index:
            self.lengths: np.ndarray = index["lengths"]
            self.speaker_ids: np.ndarray = index["speakers"]
            self.subdirectory_ids: np.ndarray = index["kinds"]
            self._name_ends: np.ndarray = index["name_ends"]
        self._audio_ends = np.cumsum(self.lengths)
        self._is_decoded = self._audio_path.exists()

    def __len__(self) -> int:
        return len(self.lengths)

    def read_name(self, index: int) -> str:
        """Return the path of file `index`, relative to the directory."""
        start = int(self._name_ends[index - 1]) if index else 0
        size = int(self._name_ends[index]) - start
        return os.fsdecode(np.fromfile(self._names_path, np.uint8, size, offset=start).tobytes())

    def read_names(self) -> list[str]:
        names = self._names_path.read_bytes()
        return [os.fsdecode(names[start:end]) for start, end in pairwise([0, *self._name_ends])]

    def read(self, index: int, start: int = 0, sample_count: int | None = None) -> Floats:
        """Read up to `sample_count` samples of file `index`; fewer or none if it is corrupt."""
        remaining = max(int(self.lengths[index]) - start, 0)
        sample_count = remaining if sample_count is None else min(sample_count, remaining)
        if self._is_decoded:
            offset = (int(self._audio_ends[index]) - remaining) * _CACHE_DTYPE.itemsize
            audio = np.fromfile(self._audio_path, _CACHE_DTYPE, sample_count, offset=offset)
            return audio.astype(np.float32)
        path = self.directory / self.read_name(index)
        return _try_read_mono(path, start / MODEL_RATE, sample_count / MODEL_RATE)[:sample_count]

    def _build_cache(self) -> None:
        log.info("indexing %s", self.directory)
        self._index_path.parent.mkdir(parents=True, exist_ok=True)
        for path in self._index_path.parent.glob("[!.]*"):
            if path.stem != self._index_path.stem:
                path.unlink(missing_ok=True)
        if (self.directory / INDEX_NAME).exists():
            clips = self._cache_audio(_decode_pack(self.directory))
        else:
            clips = list_clips(self.directory)
            if sum(clip.sample_count for clip in clips) <= MAX_DECODED_HOURS * 3600 * MODEL_RATE:
                clips = self._cache_audio(decode_clips(self.directory, clips))
        if not clips:
            raise HushwaveError(f"{self.directory}: no readable audio files in this directory")
        names = [os.fsencode(clip.name) for clip in clips]
        write_atomically(self._names_path, b"".join(names))
        with atomic_path(self._index_path) as partial_path, partial_path.open("wb") as file:
            np.savez(
                file,
                lengths=np.array([clip.sample_count for clip in clips], np.int64),
                speakers=np.array([hash_name(clip.speaker) for clip in clips], np.uint32),
                kinds=np.array(
                    [hash_name(PurePath(clip.name).parts[0]) for clip in clips], np.uint32
                ),
                name_ends=np.cumsum([len(name) for name in names]),
            )

    def _cache_audio(self, decoded: Iterable[tuple[Clip, Floats]]) -> list[Clip]:
        clips, limit = [], np.finfo(_CACHE_DTYPE).max
        with atomic_path(self._audio_path) as partial_path, partial_path.open("wb") as file:
            for clip, audio in decoded:
                file.write(audio.clip(-limit, limit).astype(_CACHE_DTYPE).tobytes())
                clips.append(clip)
        return clips


def hash_name(name: str) -> int:
    """Return the ID of a speaker or a subdirectory, which is the same in every corpus."""
    return zlib.crc32(os.fsencode(name))


def list_clips(directory: Path) -> list[Clip]:
    """Describe the readable audio files in a directory tree from their headers."""
    resolve_speaker, clips = SpeakerResolver(directory), []
    for path in list_audio_files(directory):
        try:
            if sample_count := read_sample_count(path):
                name = Path(path).relative_to(directory)
                clips.append(Clip(name.as_posix(), resolve_speaker(name), sample_count))
        except HushwaveError as error:
            log.warning("skipping %s", error)
    return clips


def decode_clips(directory: Path, clips: list[Clip]) -> Iterator[tuple[Clip, Floats]]:
    """Yield each clip that can be decoded, with its actual length, and its audio."""
    signals = map_in_threads(_try_read_mono, [directory / clip.name for clip in clips])
    for clip, audio in zip(clips, signals, strict=True):
        if len(audio):
            yield replace(clip, sample_count=len(audio)), audio


def _decode_pack(directory: Path) -> Iterator[tuple[Clip, Floats]]:
    shards = read_pack_index(directory).shards
    paths = [get_shard_path(directory, index) for index in range(len(shards))]
    return chain.from_iterable(map_in_threads(decode_shard, paths, shards))


def _try_read_mono(path: Path, start_s: float = 0, duration_s: float | None = None) -> Floats:
    try:
        return read_mono(path, start_s, duration_s)
    except HushwaveError as error:
        log.warning("skipping %s", error)
        return np.empty(0, np.float32)


def _compute_fingerprint(directory: Path) -> str:
    digest = hashlib.sha256(_INDEX_VERSION)
    prefix_length = len(str(directory))
    for path in chain(list_audio_files(directory), map(str, directory.glob(INDEX_NAME))):
        stat = os.stat(path) if os.path.exists(path) else os.lstat(path)
        digest.update(os.fsencode(f"{path[prefix_length:]}\0{stat.st_size}\0{stat.st_mtime_ns}\0"))
    return digest.hexdigest()[:16]
