"""Random access to byte ranges of a file, and copying a file with some ranges replaced."""

import io
import os
import stat
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

from hushwave.errors import HushwaveError

_COPY_BYTES = 1 << 20


def is_seekable(file: Any) -> bool:
    """Return whether `file` supports random access. On Windows, a pipe claims that it does."""
    if not (hasattr(file, "seekable") and file.seekable()):
        return False
    if not isinstance(getattr(file, "raw", file), io.FileIO):
        return True
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def is_rewritable(file: Any) -> bool:
    """Return whether a muxer can seek back in the output `file` to finalize its header."""
    return is_seekable(file) and file.tell() == 0 and "a" not in str(getattr(file, "mode", ""))


def read_range(file: BinaryIO, start: int, size: int) -> bytes:
    """Read at most `size` bytes at offset `start`."""
    file.seek(max(start, 0))
    return file.read(size)


def copy_range(source: BinaryIO, start: int, end: int, destination: BinaryIO) -> None:
    """Append the bytes from `start` to `end` of `source` to `destination`, in constant memory."""
    for offset in range(start, end, _COPY_BYTES):
        size = min(_COPY_BYTES, end - offset)
        if len(data := read_range(source, offset, size)) < size:
            raise HushwaveError(f"truncated: the file ends before byte {end}")
        destination.write(data)


class FileWindow:
    """A read-only view of a byte range, with its own position and no name for FFmpeg to use."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._size, self._position = file, start, end - start, 0

    def read(self, size: int) -> bytes:
        size = max(min(size, self._size - self._position), 0)
        data = read_range(self._file, self._start + self._position, size) if size else b""
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, self._size)[whence] + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position


class Replacement(NamedTuple):
    """`data` replaces the input's bytes from `start` to `end`."""

    start: int
    end: int
    data: bytes

    @property
    def growth(self) -> int:
        return len(self.data) - (self.end - self.start)


class PatchingCopier:
    """Copies a file sequentially, applying replacements.

    A caller writes a range itself by calling `copy_until(start)`, writing to the destination,
    and setting `position` to the range's end.
    """

    def __init__(
        self, source: BinaryIO, destination: BinaryIO, replacements: Iterable[Replacement]
    ) -> None:
        self._source, self._destination = source, destination
        self._pending = sorted(replacements, reverse=True)
        self.position = 0

    def copy_until(self, end: int) -> None:
        """Copy from `position` to the input offset `end`."""
        while self._pending and self._pending[-1].end <= end:
            replacement = self._pending.pop()
            self._copy_unchanged(replacement.start)
            self._destination.write(replacement.data)
            self.position = replacement.end
        self._copy_unchanged(end)

    def _copy_unchanged(self, end: int) -> None:
        if end < self.position:
            raise HushwaveError(f"corrupt index: two byte ranges overlap at offset {end}")
        copy_range(self._source, self.position, end, self._destination)
        self.position = end
