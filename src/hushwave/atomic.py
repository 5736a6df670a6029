"""Files that appear under their final name only when they are complete."""

import errno
import os
import shutil
import sys
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hushwave.errors import HushwaveError
from hushwave.permissions import restrict_permissions

if sys.platform != "win32":
    import fcntl

_commit_lock = threading.Lock()
_open_partial_files: set[Path] = set()


def _get_partial_prefix(path: Path) -> str:
    return f".hushwave-{zlib.crc32(os.fsencode(path.name)):08x}"


def _make_partial_path(path: Path) -> Path:
    return path.with_name(f"{_get_partial_prefix(path)}.{os.urandom(4).hex()}.part")


def check_overwrite(path: Path, overwrite: bool, cause: str = "exists") -> None:
    """Raise `FileExistsError` if `path` exists and `overwrite` is false."""
    if path.exists() and not overwrite:
        message = f"{cause}; to replace it, pass --overwrite (overwrite=True)"
        raise FileExistsError(errno.EEXIST, message, str(path))


def _commit(partial: Path, path: Path, overwrite: bool) -> None:
    """Give the content of `partial` to `path`, and to every hard link of `path`."""
    if not path.is_file():
        partial.replace(path)
        return
    check_overwrite(path, overwrite, "was created by another process")
    with partial.open("rb" if os.name == "posix" else "r+b") as file:
        # Without fsync before the rename, a crash can replace `path` with an incomplete file.
        os.fsync(file.fileno())
        if path.stat().st_nlink > 1:
            with path.open("r+b") as target:
                size, old_size = partial.stat().st_size, path.stat().st_size
                try:  # Append first, so that a full disk leaves the old content intact.
                    file.seek(target.seek(min(old_size, size)))
                    if size > old_size:
                        shutil.copyfileobj(file, target)
                        target.flush()
                except OSError:
                    os.truncate(path, old_size)
                    raise
                with suppress(OSError):
                    shutil.copymode(partial, path)
                file.seek(target.seek(0))
                shutil.copyfileobj(file, target)
                target.truncate()
            return
    partial.replace(path)


@contextmanager
def atomic_path(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a hidden path for a file or a directory, and rename it to `path` on success.

    Raises:
        FileExistsError: If `path` is a file by then, and `overwrite` is false.
    """
    path = Path(os.path.realpath(path)) if path.is_symlink() else path
    partial = _make_partial_path(path)
    try:
        yield partial
        if path.is_file():
            check_overwrite(path, overwrite, "was created by another process")
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            restrict_permissions(partial, 0o600, None, path)
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a new hidden directory, and rename it to `path` on success.

    Raises:
        HushwaveError: If `path` is a directory that is not empty.
    """
    if path.exists() and any(path.iterdir()):
        raise HushwaveError(f"{path}: not empty; expected a new or empty directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path.resolve()) as partial:
        partial.mkdir()
        yield partial


def _get_default_mode(path: Path) -> int:
    """Return the mode of a new file beside `path`. Reading the umask is not thread-safe."""
    probe = _make_partial_path(path)
    with probe.open("xb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777
    probe.unlink(missing_ok=True)
    return mode


@contextmanager
def open_output(path: Path, *, overwrite: bool, source: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a readable and writable file whose content becomes that of `path` on success.

    Symbolic and hard links are written through, and a replaced file keeps its owner and mode.

    Args:
        path: The output. Missing parent directories are created.
        overwrite: Whether to replace an existing file.
        source: A file whose permissions limit those of the output.

    Raises:
        FileExistsError: If `path` exists at the end, and `overwrite` is false.
    """
    name, path = str(path), Path(os.path.realpath(path))
    partial = _make_partial_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _commit_lock:
            default_mode = _get_default_mode(path)
            _open_partial_files.add(partial)
            file = open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    except OSError as error:
        error.filename = name
        raise
    try:
        with file:
            _try_lock(file)  # Marks it as in use for `remove_partial_files`.
            yield file
            file.flush()
            with _commit_lock:
                restrict_permissions(
                    partial, default_mode, source, path if path.is_file() else None
                )
                if os.name != "posix":  # Windows cannot rename an open file.
                    file.close()
                _commit(partial, path, overwrite)
    finally:
        partial.unlink(missing_ok=True)
        _open_partial_files.discard(partial)


def _try_lock(file: BinaryIO) -> bool:
    """Return false if another process has locked `file`."""
    if sys.platform != "win32":  # There, a file that is open cannot be deleted.
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True


def abort_outputs() -> None:
    """Delete the partial files of `open_output`, and block every later call, before an exit."""
    _commit_lock.acquire()
    for partial in list(_open_partial_files):
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to `path`. Text is UTF-8, with undecodable file name bytes escaped."""
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        path.write_bytes(data)
        return
    with atomic_path(path) as partial:
        partial.write_bytes(data)


def remove_partial_files(paths: Iterable[Path]) -> None:
    """Delete the partial files that killed processes left for `paths`."""
    prefixes = defaultdict(set)
    for path in paths:
        path = Path(os.path.realpath(path)) if path.is_symlink() else path
        prefixes[path.parent].add(_get_partial_prefix(path))
    for directory, expected in prefixes.items():
        for partial in directory.glob(".hushwave-*.part"):
            if partial.name.rsplit(".", 2)[0] in expected:
                with suppress(OSError):
                    with partial.open("rb") as file:
                        is_abandoned = _try_lock(file)
                    if is_abandoned:
                        partial.unlink()
