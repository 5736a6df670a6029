"""Reading and writing Ogg pages (RFC 3533)."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from hushwave.media.byte_io import read_range
from hushwave.media.integrity import check_not_truncated, make_corrupt_input_error

_CONTINUED, _FIRST_PAGE, _LAST_PAGE = 1, 2, 4
_HEADER = struct.Struct("<5sBqIIIB")
_CAPTURE_PATTERN = b"OggS\0"
_MAX_SEGMENT_COUNT = 255
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    """A page's header fields, and the offsets of its header, its payload and its end."""

    offset: int
    start: int
    end: int
    flags: int
    granule_position: int
    serial: int
    lacing: bytes

    @property
    def is_first(self) -> bool:
        return bool(self.flags & _FIRST_PAGE)

    @property
    def is_last(self) -> bool:
        return bool(self.flags & _LAST_PAGE)


def iterate_pages(file: BinaryIO, offset: int, end: int) -> Iterator[Page]:
    """Yield the pages from `offset`, up to `end` or the first bytes that are not a page."""
    while offset < end:
        header = read_range(file, offset, _HEADER.size + _MAX_SEGMENT_COUNT)
        if not header.startswith(_CAPTURE_PATTERN) or len(header) < _HEADER.size:
            return
        _, flags, granule_position, serial, _, _, segment_count = _HEADER.unpack_from(header)
        lacing = header[_HEADER.size :][:segment_count]
        start = offset + _HEADER.size + segment_count
        yield Page(offset, start, start + sum(lacing), flags, granule_position, serial, lacing)
        offset = start + sum(lacing)


def iterate_packets(
    file: BinaryIO, pages: Iterable[Page], partial_packet: bytearray | None = None
) -> Iterator[bytes]:
    """Yield the packets of one logical stream. `partial_packet` carries over between calls."""
    packet = bytearray() if partial_packet is None else partial_packet
    for page in pages:
        payload, offset = read_range(file, page.start, page.end - page.start), 0
        for size in page.lacing:
            packet += payload[offset : offset + size]
            offset += size
            if size < 255:
                yield bytes(packet)
                packet.clear()


def list_links(file: BinaryIO, size: int) -> list[tuple[int, int]]:
    """Return the byte range of each link of a chained file. A plain file has one.

    Raises:
        HushwaveError: If the file is truncated.
    """
    starts, end, previous = [0], 0, None
    open_serials: set[int] = set()
    for page in iterate_pages(file, 0, size):
        if page.is_first and previous and not previous.is_first:
            starts.append(page.offset)
            open_serials.clear()
        if page.is_last:
            open_serials.discard(page.serial)
        elif page.is_first:
            open_serials.add(page.serial)
        previous, end = page, page.end
    check_not_truncated(end, size)
    if open_serials:
        raise make_corrupt_input_error(
            f"truncated or corrupt: the Ogg stream has no end-of-stream page at byte {end}"
        )
    return list(zip(starts, [*starts[1:], end], strict=True))


def _compute_checksum(page: bytes) -> bytes:
    """Ogg's CRC-32 is zlib's with the bit order reversed and without the two inversions."""
    reflected = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFF_FFFF) ^ 0xFFFF_FFFF
    return reflected.to_bytes(4).translate(_REVERSED_BITS)


class PageWriter:
    """Writes the pages of one logical stream."""

    def __init__(self, file: BinaryIO, serial: int) -> None:
        self._file, self._serial = file, serial
        self.page_count = 0
        self._flags = _FIRST_PAGE

    def write_packets(self, packets: Iterable[tuple[bytes, int]], *, last: bool = False) -> None:
        """Write (packet, granule position) pairs, and end the page after the final one."""
        lacing, payload, page_position = bytearray(), bytearray(), -1
        for packet, granule_position in packets:
            for offset in range(0, len(packet) + 1, 255):
                if len(lacing) == _MAX_SEGMENT_COUNT:
                    self._write_page(lacing, payload, page_position)
                    lacing, payload, page_position = bytearray(), bytearray(), -1
                    self._flags = _CONTINUED if offset else 0
                payload += (segment := packet[offset : offset + 255])
                lacing.append(len(segment))
            page_position = granule_position
        if lacing or last:
            self._flags |= _LAST_PAGE * last
            self._write_page(lacing, payload, page_position if lacing else 0)

    def _write_page(self, lacing: bytearray, payload: bytearray, granule_position: int) -> None:
        fields = self._flags, granule_position, self._serial, self.page_count, 0, len(lacing)
        page = _HEADER.pack(_CAPTURE_PATTERN, *fields) + lacing + payload
        self._file.write(page[:22] + _compute_checksum(page) + page[26:])
        self.page_count += 1
        self._flags = 0
