"""Writing a pack (`hushwave.data.pack`). It needs PyAV, which reading one does not.

libsndfile also encodes Opus, but 20 times more slowly, because its complexity cannot be lowered.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path

import av
import numpy as np

from hushwave.atomic import atomic_directory
from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.corpus import decode_clips, list_clips
from hushwave.data.pack import INDEX_NAME, Clip, PackIndex, get_shard_path
from hushwave.errors import HushwaveError, escape_unprintable
from hushwave.parallel import map_in_threads

SHARD_SAMPLES = 600 * MODEL_RATE
"""A shard ends with the first clip that reaches this length. Shards are coded in parallel."""


def write_pack(directory: Path, output_directory: Path, bitrate_kbps: int) -> PackIndex:
    """Encode the audio files in a directory tree as mono 16 kHz Opus shards with an index.

    Raises:
        HushwaveError: If `directory` is a pack or has no audio, or `output_directory` is not empty.
    """
    if (directory / INDEX_NAME).exists():
        raise HushwaveError(f"{directory}: already a pack")
    clips = list_clips(directory)  # Before the output exists, which may be inside `directory`.
    with atomic_directory(output_directory) as partial_directory:
        shards = _group_into_shards(decode_clips(directory, clips))
        paths = map(partial(get_shard_path, partial_directory), count())
        index = PackIndex(
            1, list(map_in_threads(partial(_encode_shard, bitrate_kbps), shards, paths))
        )
        if not index.shards:
            raise HushwaveError(f"{directory}: no readable audio files in this directory")
        (partial_directory / INDEX_NAME).write_text(json.dumps(asdict(index)))
    return index


def _group_into_shards(
    decoded: Iterable[tuple[Clip, Floats]],
) -> Iterator[list[tuple[Clip, Floats]]]:
    shard, sample_count = [], 0
    for clip, audio in decoded:
        # JSON cannot represent the undecodable bytes that a file name may contain.
        name, speaker = escape_unprintable(clip.name), escape_unprintable(clip.speaker)
        shard.append((replace(clip, name=name, speaker=speaker), audio))
        sample_count += len(audio)
        if sample_count >= SHARD_SAMPLES:
            yield shard
            shard, sample_count = [], 0
    if shard:
        yield shard


def _encode_shard(bitrate_kbps: int, shard: list[tuple[Clip, Floats]], path: Path) -> list[Clip]:
    audio = np.concatenate([audio for _, audio in shard])
    with path.open("wb") as file, av.open(file, "w", "ogg") as container:
        # The low-delay application uses only the transform layer, which preserves the waveform.
        options = {"application": "lowdelay", "compression_level": "3"}
        stream = container.add_stream("libopus", MODEL_RATE, options, layout="mono", format="flt")
        stream.cctx.bit_rate = 1_000 * bitrate_kbps
        for start in range(0, len(audio), MODEL_RATE):
            frame = av.AudioFrame.from_ndarray(
                audio[None, start : start + MODEL_RATE], "flt", "mono"
            )
            frame.sample_rate, frame.pts = MODEL_RATE, start
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return [clip for clip, _ in shard]
