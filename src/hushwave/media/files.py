"""Opening the input and the outputs of `enhance_file`."""

import errno
import io
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import BinaryIO

from hushwave.atomic import check_overwrite, open_output
from hushwave.errors import HushwaveError
from hushwave.media.byte_io import is_seekable
from hushwave.media.formats import RAW_SUFFIXES, get_conversion_format
from hushwave.media.options import FileOptions
from hushwave.media.transcode import Destination, transcode
from hushwave.runtime.engine import Engine

File = str | os.PathLike[str] | BinaryIO


def _get_name(file: File | None) -> str:
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ""


def _is_same_file(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return bool(first and second) and os.path.realpath(first) == os.path.realpath(second)


def _prepare_destination(
    file: File, suffix: str | None, source_name: str, overwrite: bool, outputs: ExitStack
) -> Destination:
    """Check the output now, and create it when the input has proved valid."""
    if suffix is not None and suffix not in RAW_SUFFIXES:
        get_conversion_format(suffix)
    if not isinstance(file, str | os.PathLike):
        return Destination(lambda: file, suffix)
    path = Path(file)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, "is a directory", str(path))
    if path.exists() and not path.is_file():  # A named pipe or a device is never replaced.
        return Destination(cache(lambda: outputs.enter_context(path.open("wb"))), suffix)
    check_overwrite(
        path, overwrite, "is the input" if _is_same_file(source_name, str(path)) else "exists"
    )
    source_path = Path(source_name) if os.path.isfile(source_name) else None

    @cache
    def open_file() -> BinaryIO:
        return outputs.enter_context(open_output(path, overwrite=overwrite, source=source_path))

    directory = next(each for each in Path(os.path.realpath(path)).parents if each.is_dir())
    return Destination(open_file, suffix, str(directory))


def enhance_file(
    engine: Engine,
    source: File,
    destination: File,
    options: FileOptions,
    *,
    overwrite: bool,
    format: str | None,
    residual_output: File | None,
) -> None:
    """Implement `Enhancer.enhance_file`, which documents the arguments."""
    name, output_name, residual_name = map(_get_name, (source, destination, residual_output))
    suffix = ("." + format.lstrip(".") if format else Path(output_name).suffix).lower()
    keeps_container = suffix in ("", Path(name).suffix.lower())  # Even if the suffix is wrong.
    try:
        # The input closes first: Windows cannot replace a file that is open.
        with ExitStack() as outputs, ExitStack() as inputs:
            is_path = isinstance(source, str | os.PathLike)
            reader: BinaryIO = inputs.enter_context(open(source, "rb")) if is_path else source  # type: ignore[arg-type,assignment]
            output = _prepare_destination(
                destination, None if keeps_container else suffix, name, overwrite, outputs
            )
            residual = None
            if residual_output is not None:
                if _is_same_file(residual_name, name) or _is_same_file(residual_name, output_name):
                    raise HushwaveError(
                        f"the residual output is {residual_name}; expected a file other than "
                        "the input and the output"
                    )
                residual_suffix = Path(residual_name).suffix.lower() or ".wav"
                residual = _prepare_destination(
                    residual_output, residual_suffix, name, overwrite, outputs
                )
            live = not is_seekable(reader)
            # Tags after the audio, and a second pass, need random access to the input.
            is_stored = output.spool_directory or isinstance(destination, io.BytesIO)
            if live and (options.loudness_lufs is not None or (is_stored and not options.raw)):
                spool = inputs.enter_context(tempfile.TemporaryFile(dir=output.spool_directory))
                shutil.copyfileobj(reader, spool)
                if not spool.tell():
                    raise HushwaveError("the pipe is empty")
                reader = spool
            transcode(
                engine,
                reader,
                output,
                options,
                name=name or "input",
                residual_destination=residual,
                live=live,
            )
    except HushwaveError as error:
        raise type(error)(f"{name or 'input'}: {error}") from error
    except OSError as error:
        error.filename = error.filename or (name if error.errno == errno.EIO else output_name)
        raise
