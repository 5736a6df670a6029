"""Options that several commands share, and parsers of option values."""

import re
from pathlib import Path
from typing import Any

import click

from hushwave.atomic import check_overwrite
from hushwave.errors import HushwaveError
from hushwave.runtime.model_file import DEFAULT_FILE_MODEL, DEFAULT_STREAM_MODEL

_TIME_PATTERN = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,6}):)?(\d{1,9}(?:\.\d*)?|\.\d+)")

COUNT = click.IntRange(1)

model = click.option(
    "-m",
    "--model",
    metavar="NAME",
    help="A bundled model, a model file or a run directory. "
    f"Default: {DEFAULT_FILE_MODEL} for files, {DEFAULT_STREAM_MODEL} for pipes and live audio.",
)
max_attenuation = click.option(
    "--max-attenuation",
    type=float,
    metavar="DB",
    help="Limit the attenuation. 12 to 20 keeps some natural background sound.",
)
dereverb = click.option(
    "--dereverb",
    default=0.0,
    metavar="AMOUNT",
    help="Remove this fraction of the reverberation, from 0 (the default) to 1.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
threads = click.option("--threads", type=COUNT, metavar="N", help="Cores to use. Default: all.")


def check_output_writable(output: Path, overwrite: bool) -> None:
    """Raise `FileExistsError` if `output` exists and `overwrite` is false."""
    check_overwrite(output, overwrite)


def make_directory_option(name: str, text: str, **settings: Any) -> Any:
    return click.option(name, type=Path, metavar="DIR", help=text, **settings)


def parse_time(text: str) -> float:
    """Return the seconds of a time such as "75.5", "1:15.5" or "0:01:15.5".

    Raises:
        HushwaveError: If `text` has another form, or a field after a colon is 60 or more.
    """
    if match := _TIME_PATTERN.fullmatch(text.strip()):
        hours, minutes, seconds = (float(group or 0) for group in match.groups())
        if (not match[1] or minutes < 60) and (not match[2] or seconds < 60):
            return 3_600 * hours + 60 * minutes + seconds
    raise HushwaveError(f"the time is {text!r}; expected seconds or [H:]M:S, such as 1:15.5")


def parse_time_range(text: str) -> tuple[float, float]:
    """Return the start and end seconds of the value of `--exclude`."""
    try:
        start, end = map(parse_time, re.split("[-–]", text))
    except ValueError:
        start = end = 0
    if start >= end:
        raise HushwaveError(
            f"--exclude is {text!r}; expected START-END in seconds or [H:]M:S, "
            "with START before END, such as 0-0:12.5"
        )
    return start, end


def parse_loudness(text: str) -> float:
    """Return the value of `--loudness`, which may have a unit or a typographic minus sign."""
    try:
        return float(text.replace("−", "-").upper().strip().removesuffix("LUFS"))
    except ValueError:
        raise HushwaveError(f"--loudness is {text!r}; expected LUFS, such as -16") from None


def parse_track_number(text: str) -> int:
    """Return the value of `--track`."""
    try:
        return int(text)
    except ValueError:
        raise HushwaveError(f"--track is {text!r}; expected a number from 1") from None
