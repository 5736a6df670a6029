"""Copying the tag objects in the header of an ASF (WMA or WMV) file."""

import io
import struct
from typing import BinaryIO
from uuid import UUID

from hushwave.media.byte_io import read_range

_HEADER_SIZE, _EXTENSION_HEADER_SIZE, _OBJECT_HEADER_SIZE = 30, 46, 24
_FILE_PROPERTIES = UUID("8CABDCA1-A947-11CF-8EE4-00C00C205365").bytes_le
_HEADER_EXTENSION = UUID("5FBF03B5-A92E-11CF-8EE3-00C00C205365").bytes_le
_PADDING = UUID("1806D474-CADF-4509-A4BA-9AABCB96AAE8").bytes_le
_TAG_OBJECTS = (
    UUID("75B22633-668E-11CF-A6D9-00AA0062CE6C").bytes_le,  # Content description
    UUID("D2D0A440-E307-11D2-97F0-00A0C95EA850").bytes_le,  # Extended content description
    UUID("C5F8CBEA-5BAF-4877-8467-AA8C44FA4CCA").bytes_le,  # Metadata
    UUID("44231C94-9498-49D1-A141-1D134E457054").bytes_le,  # Metadata library
)


def _split_objects(data: bytes) -> list[bytes]:
    objects, offset = [], 0
    while (
        size := int.from_bytes(data[offset + 16 : offset + 24], "little")
    ) >= _OBJECT_HEADER_SIZE:
        objects.append(data[offset : offset + size])
        offset += size
    return objects


def read_header(file: BinaryIO, start: int = 0) -> bytes:
    """Return the header object at offset `start`."""
    size = int.from_bytes(read_range(file, start + 16, 8), "little")
    return read_range(file, start, min(size, file.seek(0, io.SEEK_END)))


def _merge_objects(objects: list[bytes], originals: list[bytes]) -> list[bytes]:
    tags = [each for each in originals if each.startswith(_TAG_OBJECTS)]
    merged = [each for each in objects if not each.startswith(_TAG_OBJECTS)] + tags
    positions = {each[:16]: index for index, each in enumerate(originals)}
    return sorted(merged, key=lambda each: positions.get(each[:16], len(originals)))


def count_reserved_bytes(source: BinaryIO) -> int:
    """Return the space that `copy_tag_objects` needs before the muxer's output."""
    return len(read_header(source)) + _OBJECT_HEADER_SIZE


def copy_tag_objects(source: BinaryIO, output: BinaryIO) -> None:
    """Extend the header of `output` over the reserved space, with the tags of `source`."""
    reserved_size = count_reserved_bytes(source)
    header, originals = (
        read_header(output, reserved_size),
        _split_objects(read_header(source)[_HEADER_SIZE:]),
    )
    extensions = b"".join(
        each[_EXTENSION_HEADER_SIZE:] for each in originals if each.startswith(_HEADER_EXTENSION)
    )
    objects = []
    for each in _merge_objects(_split_objects(header[_HEADER_SIZE:]), originals):
        if each.startswith(_FILE_PROPERTIES):
            each = each[:40] + struct.pack("<Q", output.seek(0, io.SEEK_END)) + each[48:]
        elif each.startswith(_HEADER_EXTENSION):
            children = _split_objects(each[_EXTENSION_HEADER_SIZE:])
            data = b"".join(_merge_objects(children, _split_objects(extensions)))
            size = struct.pack("<Q", _EXTENSION_HEADER_SIZE + len(data))
            each = each[:16] + size + each[24:42] + struct.pack("<I", len(data)) + data
        objects.append(each)
    header_size = reserved_size + len(header)
    padding_size = header_size - _HEADER_SIZE - sum(map(len, objects))
    objects.append((_PADDING + struct.pack("<Q", padding_size)).ljust(padding_size, b"\0"))
    output.seek(0)
    output.write(header[:16] + struct.pack("<QI", header_size, len(objects)) + header[28:30])
    output.writelines(objects)
