"""One-line error reports on stderr."""

import sys

from hushwave.errors import HushwaveError, escape_unprintable

REPORTED_ERRORS = (HushwaveError, OSError)


def report_error(error: Exception) -> None:
    """Print `error` with the name of its file, if it has one."""
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    sys.stderr.write(f"hushwave: {escape_unprintable(message)}\n")  # One write: threads share it.
