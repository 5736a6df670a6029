"""The package's exception, and the formatting of error messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class HushwaveError(ValueError):
    """Audio, a file, a model or a setting is invalid. The message is one line with the cause."""


class Interrupted(BaseException):
    """A signal ended the command."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def escape_unprintable(text: str) -> str:
    """Replace control characters, which a file name may contain, with their escape sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_nearest_match(name: str, choices: Iterable[str]) -> str:
    """Return a message suffix that suggests the item of `choices` most similar to `name`."""
    from difflib import get_close_matches  # Not imported at start-up.

    matches = get_close_matches(name.lower(), list(choices), n=1, cutoff=0)
    return f"; the nearest valid one is {matches[0]}" if matches else ""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to a `HushwaveError` that names the `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HushwaveError(
            f"this needs {error.name}, which comes with the [{extra}] extra: "
            f"install hushwave[{extra}] (in a clone, pip install '.[{extra}]')"
        ) from error
