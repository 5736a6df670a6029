"""The box structure of MP4 and QuickTime files."""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from hushwave.media.byte_io import read_range
from hushwave.media.integrity import check_not_truncated

FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip", b"pnot")
_CONTAINER_TYPES = (b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl", b"udta", b"meta")
_MAX_DEPTH = 8


class BoxSpan(NamedTuple):
    """A box's type, and the offsets of its header, its payload and its end."""

    type: bytes
    offset: int
    start: int
    end: int


def iterate_spans(file: BinaryIO, start: int, end: int) -> Iterator[BoxSpan]:
    """Yield consecutive boxes from `start`. The last one may extend beyond `end`."""
    while start + 8 <= end:
        header = read_range(file, start, 16)
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        elif size == 0 and header[4:8] == b"mdat":
            size = end - start
        if size < header_size:
            return
        yield BoxSpan(header[4:8], start, start + header_size, start + size)
        start += size


def list_top_level_spans(file: BinaryIO, size: int) -> list[BoxSpan]:
    """Return the top-level boxes, without any trailer that a camera appended.

    Raises:
        HushwaveError: If the file is truncated.
    """
    spans = list(iterate_spans(file, 0, size))
    if spans and spans[-1].type in (b"mdat", b"moov", b"moof"):
        check_not_truncated(spans[-1].end, size)
    return [span for span in spans if span.end <= size]


@dataclass
class Box:
    """A box whose payload is `data`, then `children`, then `trailer`."""

    type: bytes
    data: bytes = b""
    children: list["Box"] = field(default_factory=list)
    trailer: bytes = b""

    def find(self, *path: bytes) -> "Box | None":
        """Return the first descendant at `path`, a sequence of box types."""
        return next(iter(self.find_all(*path)), None)

    def find_all(self, *path: bytes) -> list["Box"]:
        """Return every descendant at `path`."""
        if not path:
            return [self]
        matches = (child for child in self.children if child.type == path[0])
        return [box for child in matches for box in child.find_all(*path[1:])]

    def serialize(self) -> bytes:
        payload = b"".join([self.data, *(each.serialize() for each in self.children), self.trailer])
        return struct.pack(">I4s", 8 + len(payload), self.type) + payload


def parse_box(box_type: bytes, payload: bytes, data_size: int = 0, depth: int = 0) -> Box:
    """Parse the children that follow `data_size` bytes of `payload`. Unknown boxes stay opaque."""
    box, end = Box(box_type, payload[:data_size]), data_size
    for span in iterate_spans(io.BytesIO(payload), data_size, len(payload)):
        if span.end > len(payload):
            break
        content, end = payload[span.start : span.end], span.end
        is_container = span.type in (*_CONTAINER_TYPES, b"ilst", b"----") and depth < _MAX_DEPTH
        # MP4's meta box starts with a version field, and QuickTime's does not.
        version_size = 4 if span.type == b"meta" and content[4:8] != b"hdlr" else 0
        box.children.append(
            parse_box(span.type, content, version_size, depth + 1)
            if is_container
            else Box(span.type, content)
        )
    box.trailer = payload[end:]
    return box


def read_movie(file: BinaryIO, spans: list[BoxSpan]) -> Box | None:
    """Parse the first moov box among the top-level `spans`."""
    for span in spans:
        if span.type == b"moov":
            return parse_box(b"moov", read_range(file, span.start, span.end - span.start))
    return None


def read_header_field(header: Box | None) -> int:
    """Return the time scale of an mvhd or mdhd box, or the track ID of a tkhd box."""
    data = header.data if header else b""
    offset = 20 if data[:1] == b"\1" else 12
    return int.from_bytes(data[offset : offset + 4])


def find_track(movie: Box, track_id: int) -> Box | None:
    """Return the trak box with `track_id`."""
    tracks = movie.find_all(b"trak")
    return next((box for box in tracks if read_header_field(box.find(b"tkhd")) == track_id), None)


class Edit(NamedTuple):
    """The media from `media_start` to `media_end` plays at `start`. All are in seconds."""

    start: float
    media_start: float
    media_end: float


def read_edits(movie: Box, track: Box) -> list[Edit]:
    """Return the non-empty entries of the edit list of `track`."""
    movie_scale = read_header_field(movie.find(b"mvhd"))
    media_scale = read_header_field(track.find(b"mdia", b"mdhd"))
    edit_list = track.find(b"edts", b"elst")
    if not (edit_list and movie_scale and media_scale):
        return []
    entry = struct.Struct(">Qq4x" if edit_list.data[:1] == b"\1" else ">Ii4x")
    entries = edit_list.data[8:]
    edits, start = [], 0.0
    for duration, media_time in entry.iter_unpack(
        entries[: len(entries) // entry.size * entry.size]
    ):
        seconds = duration / movie_scale
        if media_time >= 0:
            media_start = media_time / media_scale
            edits.append(Edit(start, media_start, media_start + (seconds or float("inf"))))
        start += seconds
    return edits
