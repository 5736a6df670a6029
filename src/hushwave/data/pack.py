"""Reading a pack: a corpus stored as Opus shards and an index. `hushwave.packer` writes them."""

from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt, TypeAdapter, ValidationError

from hushwave.audio import Floats
from hushwave.data.audio_io import read_mono
from hushwave.errors import HushwaveError

INDEX_NAME = "hushwave-pack.json"


@dataclass(frozen=True)
class Clip:
    """One file of a corpus. `name` is its path relative to the corpus directory."""

    name: str
    speaker: str
    sample_count: PositiveInt


@dataclass(frozen=True)
class PackIndex:
    """The clips of each shard, in the order in which the shard concatenates them."""

    format: Literal[1]
    shards: list[list[Clip]]


def get_shard_path(directory: Path, shard_index: int) -> Path:
    return directory / f"{shard_index:05d}.opus"


def read_pack_index(directory: Path) -> PackIndex:
    """Raises `HushwaveError` if the index is invalid or a shard is missing."""
    path = directory / INDEX_NAME
    try:
        index = TypeAdapter(PackIndex).validate_json(path.read_bytes())
    except ValidationError as error:
        raise HushwaveError(f"{path}: not a pack index of format 1") from error
    for shard_index in range(len(index.shards)):
        if not (shard_path := get_shard_path(directory, shard_index)).is_file():
            raise HushwaveError(f"{shard_path}: missing shard; copy the whole pack")
    return index


def decode_shard(path: Path, clips: list[Clip]) -> list[tuple[Clip, Floats]]:
    """Return each clip with its audio. Raises `HushwaveError` if the shard is truncated."""
    audio = read_mono(path)
    ends = list(accumulate(clip.sample_count for clip in clips))
    if len(audio) < ends[-1]:
        raise HushwaveError(f"{path}: truncated shard: {len(audio)} samples, expected {ends[-1]}")
    return list(zip(clips, np.split(audio, ends)[:-1], strict=True))
