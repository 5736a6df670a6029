"""The interface of the muxers."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, BinaryIO

import av

from hushwave.media.demuxing import InputFile
from hushwave.media.encoding import Packets, TrackEncoder
from hushwave.media.formats import Format
from hushwave.media.losses import LossPolicy
from hushwave.media.tags import Levels


@dataclass(frozen=True)
class OutputPlan:
    """Everything that determines an output file.

    Attributes:
        same_format: Whether `format` is the container of `source`.
        encoders: The encoder of each enhanced track, by stream index.
        levels: The measurements of those tracks, if tags need them.
        audio_only: Whether to omit every other stream, and the tags.
        spool_directory: The directory for temporary files, or None for the system's.
    """

    source: InputFile
    file: BinaryIO
    format: Format
    same_format: bool
    encoders: dict[int, TrackEncoder]
    levels: dict[int, Levels]
    policy: LossPolicy
    audio_only: bool = False
    spool_directory: str | None = None

    @property
    def file_levels(self) -> Levels | None:
        """The measurements for tags that apply to the whole file."""
        return next(iter(self.levels.values()), None)


class Muxer:
    """Writes one output. Its owner closes `resources` last, also after an error.

    Attributes:
        dropped_indices: The input streams whose loss has already been reported.
    """

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        self.plan, self.source, self.file, self.resources = plan, plan.source, plan.file, resources
        self.dropped_indices: set[int] = set()

    def handle_input_packet(self, packet: "av.Packet[Any]") -> None:
        """Receive every packet of the input, before it is decoded."""

    def write_packets(self, index: int, packets: Packets) -> None:
        """Write encoded packets of the track with stream `index`."""
        raise NotImplementedError

    def handle_format_change(self, index: int) -> None:
        """Receive notice that the encoder of the track with stream `index` has restarted."""

    def finish(self) -> None:
        """Complete the file."""
        raise NotImplementedError
