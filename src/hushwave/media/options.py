"""The settings of one `enhance_file` call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from hushwave.errors import HushwaveError
from hushwave.media.demuxing import RawPcm

OnProgress = Callable[[float, float], None]
"""Called with the seconds of audio processed, and the input's duration (zero if unknown)."""

MIN_LOUDNESS_LUFS, MAX_LOUDNESS_LUFS = -60, -5


def _is_valid_range(bounds: object) -> bool:
    if not (isinstance(bounds, Sequence) and len(bounds) == 2):
        return False
    return all(isinstance(each, Real) for each in bounds) and 0 <= bounds[0] < bounds[1] <= math.inf


@dataclass(frozen=True)
class FileOptions:
    """The keywords of `Enhancer.enhance_file`, which documents them.

    Raises:
        HushwaveError: If a loudness, a range or a track number is invalid.
    """

    raw: RawPcm | None = None
    on_progress: OnProgress | None = None
    loudness_lufs: float | None = None
    exclude: Sequence[tuple[float, float]] = ()
    tracks: Sequence[int] = ()
    allow_loss: bool = False

    def __post_init__(self) -> None:
        loudness = self.loudness_lufs
        if loudness is not None and not MIN_LOUDNESS_LUFS <= loudness <= MAX_LOUDNESS_LUFS:
            raise HushwaveError(
                f"the loudness is {loudness:g} LUFS; expected {MIN_LOUDNESS_LUFS} to "
                f"{MAX_LOUDNESS_LUFS}, such as -16"
            )
        for bounds in self.exclude:
            if not _is_valid_range(bounds):
                raise HushwaveError(
                    f"the excluded range is {bounds!r}; expected (start, end) in seconds, "
                    "with 0 <= start < end"
                )
        for number in self.tracks:
            if not isinstance(number, Integral) or number < 1:
                raise HushwaveError(f"the track number is {number!r}; expected 1 or more")
