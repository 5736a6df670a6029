"""The chunk structure of WAV, AIFF, Wave64 and CAF files.

FFmpeg does not report a truncated data chunk, and drops the chunks that it does not parse, such
as markers, iXML and loops.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

from hushwave.errors import HushwaveError
from hushwave.media.byte_io import copy_range, read_range
from hushwave.media.integrity import TAG_SIGNATURES, make_corrupt_input_error

_MAX_CHUNK_COUNT = 1_000
_MAX_TRAILING_GARBAGE_BYTES = 512
BEXT_UNSET = b"\xff\x7f"
_BEXT_VERSION_OFFSET, _BEXT_LOUDNESS_OFFSET = 346, 412  # EBU Tech 3285.
_DATA_CHUNKS = (b"data", b"SSND")
_MUXER_CHUNKS = (
    *_DATA_CHUNKS,
    *(b"fmt ", b"fact", b"ds64", b"COMM", b"FVER", b"wave"),
    *(b"desc", b"kuki", b"pakt", b"chan", b"CHAN", b"PEAK", b"peak", b"JUNK", b"free"),
)


@dataclass(frozen=True)
class ChunkLayout:
    """The header geometry of one chunked format. Sizes are in bytes."""

    byte_order: Literal["little", "big"]
    header_size: int = 12
    name_size: int = 4
    length_size: int = 4
    alignment: int = 2
    length_includes_header: bool = False


class Chunk(NamedTuple):
    """A chunk's name, header offset, payload offset and declared payload size."""

    name: bytes
    offset: int
    start: int
    size: int


@dataclass(frozen=True)
class SampleSpan:
    """The byte range of the samples. If `finalized` is false, the header's size is wrong."""

    start: int
    size: int
    finalized: bool


def detect_layout(head: bytes) -> ChunkLayout | None:
    """Return the layout of the file that starts with `head`, or None if it is not chunked."""
    if head[8:12] == b"WAVE" and head[:4] in (b"RIFF", b"RF64", b"BW64", b"RIFX"):
        return ChunkLayout("big" if head[:4] == b"RIFX" else "little")
    if head[:4] == b"FORM" and head[8:12] in (b"AIFF", b"AIFC"):
        return ChunkLayout("big")
    if head[:4] == b"riff":
        return ChunkLayout("little", 40, 16, 8, 8, length_includes_header=True)
    if head[:4] == b"caff":
        return ChunkLayout("big", 8, 4, 8, 1)
    return None


def iterate_chunks(file: BinaryIO, layout: ChunkLayout) -> Iterator[Chunk]:
    """Yield the top-level chunks, up to the first invalid chunk header."""
    offset, header_size = layout.header_size, layout.name_size + layout.length_size
    rf64_data_size, padding, file_size = None, 0, file.seek(0, io.SEEK_END)
    for _ in range(_MAX_CHUNK_COUNT):
        if offset > file_size:
            return
        if padding == 1 and _is_chunk_name(read_range(file, offset - 1, 4)):
            offset -= 1  # Some writers omit the pad byte after an odd size.
        header = read_range(file, offset, header_size)
        if len(header) < header_size:
            return
        name, size = header[:4], int.from_bytes(header[layout.name_size :], layout.byte_order)
        size = max(size - header_size * layout.length_includes_header, 0)
        if name == b"ds64":
            rf64_data_size = int.from_bytes(file.read(16)[8:], "little")
        elif name == b"data" and rf64_data_size is not None:
            size = rf64_data_size
        yield Chunk(name, offset, offset + header_size, size)
        padding = -size % layout.alignment
        offset += header_size + size + padding


def _is_chunk_name(name: bytes) -> bool:
    return len(name) == 4 and all(32 <= byte < 127 for byte in name)


def is_placeholder_size(size: int) -> bool:
    """Return whether `size` is what FFmpeg, SoX or arecord write for an unknown length."""
    return size == 0 or 0x7F00_0000 <= size <= 0x8000_0100 or 0xFFFF_0000 <= size <= 0xFFFF_FFFF


def find_samples(file: BinaryIO) -> tuple[int, int] | None:
    """Return the offset and declared size of a WAV or AIFF file's samples, or None."""
    layout = detect_layout(read_range(file, 0, 12))
    if layout and layout.length_size == 4:
        for chunk in iterate_chunks(file, layout):
            if chunk.name == b"SSND":
                header_size = 8 + int.from_bytes(read_range(file, chunk.start, 4))
                return chunk.start + header_size, max(chunk.size - header_size, 0)
            if chunk.name == b"data":
                return chunk.start, chunk.size
    return None


def read_sample_span(file: BinaryIO) -> SampleSpan | None:
    """Locate a WAV or AIFF file's samples, and check their declared size against the file's.

    Raises:
        HushwaveError: If the file is truncated.
    """
    if not (found := find_samples(file)):
        return None
    start, size = found
    available = file.seek(0, io.SEEK_END) - start
    if size > available:
        if is_placeholder_size(size) and available >= 0:
            return SampleSpan(start, available, finalized=False)
        raise make_corrupt_input_error(
            f"truncated: {size - available} of its {size} bytes of audio are missing"
        )
    # A recorder that crashed, or passed 4 GiB, leaves more samples where the next chunk should be.
    following, remainder = read_range(file, start + size, 9), available - size
    if not remainder or following.startswith(TAG_SIGNATURES) or _is_chunk(following, remainder):
        return SampleSpan(start, size, finalized=True)
    finalized = size > 0 and remainder <= _MAX_TRAILING_GARBAGE_BYTES
    return SampleSpan(start, size if finalized else available, finalized)


def _is_chunk(data: bytes, max_size: int) -> bool:
    """Return whether `data` starts with a chunk header, with or without a pad byte before it."""
    return any(
        len(header) == 8
        and _is_chunk_name(header[:4])
        and min(int.from_bytes(header[4:], "little"), int.from_bytes(header[4:])) <= max_size
        for header in (data[:8], data[1:])
    )


def read_rifx_format(file: BinaryIO) -> tuple[str, int, int]:
    """Return the raw demuxer name, sample rate and channel count of a big-endian WAV file.

    FFmpeg rejects its extensible header, and reads the samples of the plain one as little-endian.
    """
    chunks = (each for each in iterate_chunks(file, ChunkLayout("big")) if each.name == b"fmt ")
    header = b"".join(read_range(file, each.start, 28) for each in chunks).ljust(28, b"\0")
    tag, channel_count, sample_rate, _, frame_size = struct.unpack_from(">HHIIH", header)
    tag = max(header[24:28]) if tag == 0xFFFE else tag  # Writers differ on the GUID's byte order.
    bits = 8 * frame_size // max(channel_count, 1)
    demuxers = {(1, 8): "u8", (3, 32): "f32be", (3, 64): "f64be", (6, 8): "alaw", (7, 8): "mulaw"}
    demuxers |= {(1, each): f"s{each}be" for each in (16, 24, 32)}
    if (tag, bits) not in demuxers:
        raise HushwaveError(f"cannot decode big-endian WAV with format tag {tag} and {bits} bits")
    return demuxers[tag, bits], sample_rate, channel_count


def find_broadcast_loudness(file: BinaryIO) -> int | None:
    """Return the offset of the five loudness fields of a version 2 bext chunk, if they are set."""
    for chunk in iterate_chunks(file, ChunkLayout("little")):
        if chunk.name == b"bext" and chunk.size >= _BEXT_LOUDNESS_OFFSET + 10:
            data = read_range(file, chunk.start, _BEXT_LOUDNESS_OFFSET + 10)
            version = int.from_bytes(data[_BEXT_VERSION_OFFSET:][:2], "little")
            if version >= 2 and data[-10:] not in (bytes(10), 5 * BEXT_UNSET):
                return chunk.start + _BEXT_LOUDNESS_OFFSET
    return None


def list_metadata_chunks(file: BinaryIO, span: SampleSpan | None) -> list[Chunk]:
    """Return the complete chunks that neither contain nor describe the encoded samples."""
    layout, file_size = detect_layout(read_range(file, 0, 12)), file.seek(0, io.SEEK_END)
    end = span.start if span and not span.finalized else file_size
    return [
        chunk
        for chunk in (iterate_chunks(file, layout) if layout else ())
        if chunk.name not in _MUXER_CHUNKS
        and _is_chunk_name(chunk.name)
        and chunk.start + chunk.size <= end
    ]


def append_chunks(source: BinaryIO, chunks: list[Chunk], output: BinaryIO) -> None:
    """Copy `chunks` to the end of `output`, a readable file of the same format."""
    head = read_range(output, 0, 12)
    layout = detect_layout(head)
    assert layout is not None
    for chunk in chunks:
        output.write(bytes(-output.seek(0, io.SEEK_END) % layout.alignment))
        copy_range(source, chunk.offset, chunk.start + chunk.size, output)
    output.write(bytes(-output.seek(0, io.SEEK_END) % layout.alignment))
    size = output.tell() - (0 if layout.length_includes_header else 8)
    if head[:4] != b"caff":  # CAF has no total size.
        offset, width = (20, 8) if head[:4] == b"RF64" else (layout.name_size, layout.length_size)
        output.seek(offset)
        output.write(size.to_bytes(width, layout.byte_order))
