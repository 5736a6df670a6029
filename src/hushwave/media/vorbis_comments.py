"""Vorbis comments and FLAC metadata blocks: the tags of FLAC and Ogg files."""

import base64
import struct
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO

from av.stream import Disposition

from hushwave.media.byte_io import read_range
from hushwave.media.demuxing import InputFile
from hushwave.media.ogg_pages import iterate_packets, iterate_pages
from hushwave.media.tags import Levels, refresh_utf8_value

STREAMINFO, SEEKTABLE, VORBIS_COMMENT, PICTURE = 0, 3, 4, 6
"""FLAC metadata block types."""

COMMENT_PREFIXES = {"vorbis": b"\3vorbis", "opus": b"OpusTags"}
_OGG_AUDIO_CODECS = {
    b"\1vorbis": "vorbis",
    b"OpusHead": "opus",
    b"\x7fFLAC": "flac",
    b"Speex   ": "speex",
}
_PICTURE_KEY = b"METADATA_BLOCK_PICTURE="
_FRONT_COVER = 3
_STANDARD_KEYS = {"album_artist": "ALBUMARTIST", "track": "TRACKNUMBER", "disc": "DISCNUMBER"}

FlacBlock = tuple[int, bytes]


@dataclass
class Comments:
    """The vendor string, the KEY=value entries in order, and any binary data after them."""

    vendor: bytes = b"hushwave"
    entries: list[bytes] = field(default_factory=list)
    trailer: bytes = b""

    def serialize(self, levels: Levels | None) -> bytes:
        """Return the comment header, with its level values updated for `levels`."""
        parts = [struct.pack("<I", len(self.vendor)), self.vendor]
        parts.append(struct.pack("<I", len(self.entries)))
        for key, separator, value in (entry.partition(b"=") for entry in self.entries):
            entry = key + separator + refresh_utf8_value(key, value, levels)
            parts += [struct.pack("<I", len(entry)), entry]
        return b"".join(parts) + self.trailer


def parse_comments(data: bytes) -> Comments:
    """Parse a comment header that has no codec prefix."""
    offset = 4 + int.from_bytes(data[:4], "little")
    comments = Comments(data[4:offset])
    count, offset = int.from_bytes(data[offset : offset + 4], "little"), offset + 4
    while len(comments.entries) < count and offset + 4 <= len(data):
        end = offset + 4 + int.from_bytes(data[offset : offset + 4], "little")
        comments.entries.append(data[offset + 4 : end])
        offset = end
    comments.trailer = data[offset:]
    return comments


def read_flac_blocks(source: InputFile) -> list[FlacBlock]:
    """Return the (type, payload) of a FLAC file's metadata blocks, without STREAMINFO."""
    blocks, offset = [], sum(map(len, source.leading_tags)) + 4
    while len(header := read_range(source.file, offset, 4)) == 4:
        size = int.from_bytes(header[1:])
        blocks.append((header[0] & 0x7F, source.file.read(size)))
        offset += 4 + size
        if header[0] & 0x80:
            break
    return [block for block in blocks if block[0] != STREAMINFO]


def serialize_flac_blocks(blocks: list[FlacBlock]) -> list[bytes]:
    """Prefix each block with its header."""
    return [
        bytes([block_type | 0x80 * (index == len(blocks) - 1)]) + len(data).to_bytes(3) + data
        for index, (block_type, data) in enumerate(blocks)
    ]


def list_ogg_audio_streams(file: BinaryIO, link: tuple[int, int]) -> list[tuple[int, str]]:
    """Return the serial number and codec of each audio stream in the byte range `link`."""
    streams = []
    for page in iterate_pages(file, *link):
        if not page.is_first:
            break
        head = read_range(file, page.start, 8)
        codecs = (name for magic, name in _OGG_AUDIO_CODECS.items() if head.startswith(magic))
        streams += [(page.serial, codec) for codec in codecs]
    return streams


def read_ogg_blocks(
    file: BinaryIO, link: tuple[int, int], serial: int, codec: str
) -> list[FlacBlock]:
    """Return the comment header of one Ogg audio stream, and Ogg FLAC's other metadata blocks."""
    pages = (page for page in iterate_pages(file, *link) if page.serial == serial)
    blocks = []
    for packet in islice(iterate_packets(file, pages), 1, None):
        if codec != "flac":
            return [(VORBIS_COMMENT, packet[len(COMMENT_PREFIXES.get(codec, b"")) :])]
        if packet[:1] in (b"", b"\xff"):  # The sync code of the first audio frame.
            break
        if packet[0] & 0x7F != SEEKTABLE:
            blocks.append((packet[0] & 0x7F, packet[4:]))
    return blocks


def convert_metadata(source: InputFile, track_index: int) -> list[FlacBlock]:
    """Return a comment block and picture blocks for an input in another container."""
    if source.family == "flac" and not source.piped:
        blocks = [each for each in read_flac_blocks(source) if each[0] in (VORBIS_COMMENT, PICTURE)]
    elif len(source.links) == 1:
        position = [track.index for track in source.container.streams.audio].index(track_index)
        streams = list_ogg_audio_streams(source.file, source.links[0])[position : position + 1]
        blocks = [
            b for each in streams for b in read_ogg_blocks(source.file, source.links[0], *each)
        ]
    else:
        blocks = []
    entries = [
        e for kind, data in blocks if kind == VORBIS_COMMENT for e in parse_comments(data).entries
    ]
    if not entries:
        entries, blocks = _format_entries(source), _build_picture_blocks(source)
    pictures = [data for block_type, data in blocks if block_type == PICTURE]
    comments = Comments()
    for entry in entries:
        if entry[: len(_PICTURE_KEY)].upper() == _PICTURE_KEY:
            pictures.append(base64.b64decode(entry[len(_PICTURE_KEY) :] + b"=="))
        else:
            comments.entries.append(entry)
    return [(VORBIS_COMMENT, comments.serialize(None)), *((PICTURE, data) for data in pictures)]


def merge_blocks(blocks: list[FlacBlock]) -> Comments:
    """Return the comments of `blocks`, with each picture block as an entry."""
    headers = [data for block_type, data in blocks if block_type == VORBIS_COMMENT]
    comments = parse_comments(headers[0]) if headers else Comments()
    comments.entries += [
        _PICTURE_KEY + base64.b64encode(data)
        for block_type, data in blocks
        if block_type == PICTURE
    ]
    return comments


def _format_entries(source: InputFile) -> list[bytes]:
    tags = {_STANDARD_KEYS.get(key, key): value for key, value in source.portable_tags.items()}
    for index, chapter in enumerate(source.container.chapters()):
        minutes, milliseconds = divmod(
            round(1000 * chapter["start"] * chapter["time_base"]), 60_000
        )
        start = f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"
        tags[f"CHAPTER{index:03d}"] = start
        tags[f"CHAPTER{index:03d}NAME"] = chapter["metadata"].get("title", "")
    return [f"{key}={value}".encode(errors="surrogateescape") for key, value in tags.items()]


def _build_picture_blocks(source: InputFile) -> list[FlacBlock]:
    blocks = []
    for stream in source.container.streams.video:
        if stream.disposition & Disposition.attached_pic and not source.piped:
            mime_type, picture = source.read_cover(stream)
            header = struct.pack(">II", _FRONT_COVER, len(mime_type)) + mime_type.encode()
            fields = 0, stream.cctx.width, stream.cctx.height, 24, 0, len(picture)
            blocks.append((PICTURE, header + struct.pack(">6I", *fields) + picture))
    return blocks
