"""ID3, APE and MP4 tags as bytes, with only the sample-dependent values rewritten."""

import math
import re
import struct
from dataclasses import dataclass
from typing import BinaryIO

from hushwave.media.boxes import Box
from hushwave.media.byte_io import read_range

LEVEL_KEY_PATTERN = re.compile(
    r"replaygain_(track|album)_(gain|peak)|r128_(track|album)_gain|itunnorm|RVA2", re.IGNORECASE
)
"""Matches the tags whose values depend on the level of the samples."""

_REPLAYGAIN_REFERENCE_LUFS = -18
_R128_REFERENCE_LUFS = -23
_ID3_ENCODINGS = ("latin-1", "utf-16", "utf-16-be", "utf-8")
_MAX_LYRICS3_V1_BYTES = 5_120


@dataclass(frozen=True)
class Levels:
    """Measurements of an output track.

    Attributes:
        loudness_lufs: The integrated loudness.
        peak: The largest absolute sample value.
        gain_db: The gain that loudness normalization applied.
    """

    loudness_lufs: float
    peak: float
    gain_db: float = 0.0


def refresh_value(key: str, value: str, levels: Levels | None) -> str:
    """Return the value of the tag `key` for audio with `levels`. Most tags are unchanged."""
    if levels is None or not LEVEL_KEY_PATTERN.fullmatch(key):
        return value
    number = re.search(r"[-+]?\d+\.?\d*", value)
    previous = float(number[0][:20]) if number else 0.0
    gain_db = _REPLAYGAIN_REFERENCE_LUFS - levels.loudness_lufs
    match key.lower():
        case "replaygain_track_gain":
            return f"{gain_db:+.2f} dB"
        case "replaygain_track_peak":
            return f"{levels.peak:.6f}"
        case "r128_track_gain":  # In 1/256 dB.
            return str(round(256 * (_R128_REFERENCE_LUFS - levels.loudness_lufs)))
        # Album values depend on other files, so they only follow what is known to have changed.
        case "replaygain_album_gain" if levels.gain_db:
            return f"{previous - levels.gain_db:+.2f} dB"
        case "r128_album_gain" if levels.gain_db:
            return str(round(previous - 256 * levels.gain_db))
        case "replaygain_album_peak" if levels.peak > previous:
            return f"{levels.peak:.6f}"
        case "itunnorm" if len(fields := value.split()) == 10:
            power = 10 ** (-gain_db / 10)
            for index, amount in (
                (0, 1_000 * power),
                (2, 2_500 * power),
                (6, 32_767 * levels.peak),
            ):
                fields[index : index + 2] = [f"{min(math.ceil(amount), 65_534):08X}"] * 2
            return " " + " ".join(fields)
    return value


def refresh_utf8_value(key: bytes, value: bytes, levels: Levels | None) -> bytes:
    """Apply `refresh_value` to encoded text, preserving invalid UTF-8."""
    text = refresh_value(key.decode("latin-1"), value.decode(errors="surrogateescape"), levels)
    return text.encode(errors="surrogateescape")


def _decode_synchsafe(data: bytes) -> int:
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(reversed(data)))


def _encode_synchsafe(size: int) -> bytes:
    return bytes(size >> shift & 0x7F for shift in (21, 14, 7, 0))


def _get_id3_size(header: bytes) -> int:
    """Return the size of the ID3v2 tag with this header or footer, including both."""
    return 10 + _decode_synchsafe(header[6:10]) + 10 * (header[3] == 4 and header[5] & 0x10 > 0)


def read_leading_tags(file: BinaryIO) -> list[bytes]:
    """Return the ID3v2 and APE tags at the start of a file."""
    tags, offset = [], 0
    while len(header := read_range(file, offset, 32)) == 32:
        if header.startswith(b"ID3"):
            size = _get_id3_size(header)
        elif header.startswith(b"APETAGEX"):
            size = 32 + int.from_bytes(header[12:16], "little")
        else:
            break
        tags.append(read_range(file, offset, size))
        offset += size
    return tags


def read_trailing_tags(file: BinaryIO, start: int, end: int) -> list[bytes]:
    """Return the ID3v1, ID3v2, APE and Lyrics3 tags between `start` and the file's `end`."""
    tags: list[bytes] = []
    while end - start >= 32:
        tail = read_range(file, end - _MAX_LYRICS3_V1_BYTES, min(end, _MAX_LYRICS3_V1_BYTES))
        if tail[-32:-24] == b"APETAGEX":
            has_header = tail[-9] & 0x80 > 0
            size = int.from_bytes(tail[-20:-16], "little") + 32 * has_header
        elif tail[-10:-7] == b"3DI":
            size = _get_id3_size(tail[-10:])
        elif tail.endswith(b"LYRICS200") and tail[-15:-9].isdigit():
            size = 15 + int(tail[-15:-9])
        elif tail.endswith(b"LYRICSEND") and b"LYRICSBEGIN" in tail:
            size = len(tail) - tail.rindex(b"LYRICSBEGIN")
        elif tail[-128:-125] == b"TAG":
            size = 355 if tail[-355:-351] == b"TAG+" else 128
        else:
            break
        if not 0 < size <= end - start:
            break
        end -= size
        tags.insert(0, read_range(file, end, size))
    return tags


def refresh_tag(tag: bytes, levels: Levels | None) -> bytes:
    """Return an ID3v2 or APE tag with its level values updated. Other tags are unchanged."""
    if levels and tag.startswith(b"ID3") and len(tag) > 10:
        return _refresh_id3(tag, levels)
    if levels and tag[-32:-24] == b"APETAGEX":
        return _refresh_ape(tag, levels)
    return tag


def _refresh_id3(tag: bytes, levels: Levels) -> bytes:
    version, flags = tag[3], tag[5]
    body = tag[10 : 10 + _decode_synchsafe(tag[6:10])]
    if flags & 0x80 and version < 4:  # Undo unsynchronization.
        body, flags = body.replace(b"\xff\0", b"\xff"), flags & ~0x80
    if flags & 0x40 and version > 2:  # Drop the extended header, whose CRC would be stale.
        size = _decode_synchsafe(body[:4]) if version == 4 else 4 + int.from_bytes(body[:4])
        body, flags = body[size:], flags & ~0x40
    name_size, header_size = (3, 6) if version == 2 else (4, 10)
    frames, offset = [], 0
    while re.fullmatch(rb"[A-Z0-9]{3,4}", name := body[offset : offset + name_size]):
        size_field = body[offset + name_size : offset + 2 * name_size]
        size = _decode_synchsafe(size_field) if version == 4 else int.from_bytes(size_field)
        frame_flags = body[offset + 2 * name_size : offset + header_size]
        content = body[offset + header_size :][:size]
        if not any(frame_flags[1:]):  # Otherwise compressed or encrypted.
            refreshed = _refresh_id3_frame(name, content, levels)
            if refreshed != content:
                content, count = refreshed, len(refreshed)
                size_field = _encode_synchsafe(count) if version == 4 else count.to_bytes(name_size)
        frames.append(name + size_field + frame_flags + content)
        offset += header_size + size
    body = b"".join(frames) + body[offset:]
    header = tag[3:5] + bytes([flags]) + _encode_synchsafe(len(body))
    return b"ID3" + header + body + (b"3DI" + header if version == 4 and flags & 0x10 else b"")


def _refresh_id3_frame(name: bytes, content: bytes, levels: Levels) -> bytes:
    if name == b"RVA2" and content.lower().startswith(b"track\0"):
        gain = round(512 * (_REPLAYGAIN_REFERENCE_LUFS - levels.loudness_lufs))
        peak = min(round(32_768 * levels.peak), 65_535)
        return content[:6] + struct.pack(">BhBH", 1, gain, 16, peak)  # The master channel.
    if name not in (b"TXXX", b"TXX", b"COMM", b"COM") or not content or content[0] > 3:
        return content
    encoding, text_start = _ID3_ENCODINGS[content[0]], 4 if name.startswith(b"COM") else 1
    text = content[text_start:].decode(encoding, "replace").replace("\ufeff", "")
    key, _, value = text.rstrip("\0").partition("\0")
    refreshed = refresh_value(key, value, levels)
    if refreshed == value:
        return content
    return content[:text_start] + f"{key}\0".encode(encoding) + refreshed.encode(encoding)


def _refresh_ape(tag: bytes, levels: Levels) -> bytes:
    header = tag[:32] if tag[-9] & 0x80 else b""
    items, remainder = [], tag[len(header) : -32]
    while (key_end := remainder.find(b"\0", 8)) > 0:
        end = key_end + 1 + int.from_bytes(remainder[:4], "little")
        value = refresh_utf8_value(remainder[8:key_end], remainder[key_end + 1 : end], levels)
        items.append(struct.pack("<I", len(value)) + remainder[4 : key_end + 1] + value)
        remainder = remainder[end:]
    body = b"".join(items) + remainder
    size = struct.pack("<I", len(body) + 32)
    return (header and header[:12] + size + header[16:]) + body + tag[-32:-20] + size + tag[-16:]


def refresh_movie_tags(movie: Box, levels: Levels | None, *, same_timeline: bool) -> None:
    """Update the freeform atoms of an MP4 `movie` in place.

    Unless `same_timeline` is true, remove iTunSMPB: the new edit list has the encoder delay.
    """
    for item_list in movie.find_all(b"udta", b"meta", b"ilst"):
        for item in item_list.find_all(b"----"):
            key = b"".join(box.data[4:] for box in item.find_all(b"name"))
            if key == b"iTunSMPB" and not same_timeline:
                item_list.children.remove(item)
            for box in item.find_all(b"data"):
                box.data = box.data[:8] + refresh_utf8_value(key, box.data[8:], levels)
