"""Reading a time range of any media file."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.media.decoding import Block, Decoder
from hushwave.media.demuxing import InputFile


def _decode_track(source: InputFile, decoder: Decoder) -> Iterator[Block]:
    for packet in source.demux():
        if packet.stream_index == decoder.track.index:
            yield from decoder.decode(packet)
    yield from decoder.flush()


def read_channels(
    path: Path, start_s: float, seconds: float, lead_s: float = 0
) -> tuple[Floats, int]:
    """Decode an excerpt of the first audio track.

    Args:
        path: The media file.
        start_s: The start of the excerpt, in seconds.
        seconds: The maximum duration of the excerpt.
        lead_s: The duration to include before `start_s`, at most `start_s`.

    Returns:
        An array of shape (channels, samples), and its sample rate.

    Raises:
        HushwaveError: If the file is invalid, or ends before `start_s`.
    """
    parts, position = [], 0
    try:
        with path.open("rb") as file, InputFile(file) as source:
            decoder = Decoder(source, source.audio[0])
            sample_rate = decoder.format.sample_rate
            start, end = (
                round(time * sample_rate) for time in (start_s - lead_s, start_s + seconds)
            )
            for block in _decode_track(source, decoder):
                parts.append(block.samples[:, max(start - position, 0) : end - position].copy())
                if (position := position + block.sample_count) >= end:
                    break
    except (HushwaveError, av.FFmpegError) as error:
        raise HushwaveError(f"{path}: {error}") from error
    if position <= round(start_s * sample_rate):
        raise HushwaveError(
            f"{path}: the excerpt starts at {start_s:g} s, but the audio lasts "
            f"{position / sample_rate:.2f} s"
        )
    return np.concatenate(parts, axis=1), sample_rate


def read_excerpt(path: Path, start_s: float, seconds: float) -> tuple[Floats, int]:
    """Return the first channel of `read_channels`, with shape (samples,), and its sample rate."""
    samples, sample_rate = read_channels(path, start_s, seconds)
    return samples[0], sample_rate
