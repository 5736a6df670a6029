"""The timestamps of decoded audio, and discontinuities in MPEG streams."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import Any

import av

_MAX_HELD_PACKET_COUNT = 500
_MIN_RESET_SECONDS = 0.1


class Clock:
    """Maps the elapsed seconds of a track's samples to the container's timestamps.

    The two differ by a constant, except after a gap or when the recorder's clocks drift. One
    anchor is stored each time that the difference changes.
    """

    def __init__(self) -> None:
        self._elapsed, self._offsets = array("d"), array("d")

    def observe(self, elapsed: float, time: float, tolerance: float) -> float:
        """Record that the sample at `elapsed` has timestamp `time`, and return the jump there."""
        jump = time - elapsed - self._offsets[-1] if self._offsets else 0.0
        if not self._offsets or abs(jump) > tolerance:
            self._elapsed.append(elapsed)
            self._offsets.append(time - elapsed)
        return jump

    def get_time(self, elapsed: float) -> float:
        """Return the timestamp, in seconds, of the sample at `elapsed`."""
        index = max(bisect_right(self._elapsed, elapsed + 1e-7) - 1, 0)
        return elapsed + (self._offsets[index] if self._offsets else 0.0)


class _Unwrapper:
    def __init__(self) -> None:
        self.offset = 0.0
        self.ends: dict[int, float] = {}
        self.held: list[av.Packet[Any]] = []
        self.restarts: dict[int, float] = {}

    def shift(self, packet: "av.Packet[Any]") -> "av.Packet[Any]":
        if packet.dts is not None:
            if packet.stream and packet.stream.type in ("audio", "video"):
                end = (packet.dts + (packet.duration or 1)) * float(packet.time_base)
                self.ends[packet.stream_index] = end
            ticks = round(self.offset / float(packet.time_base))
            packet.dts += ticks
            packet.pts = None if packet.pts is None else packet.pts + ticks
        return packet

    def release(self) -> list["av.Packet[Any]"]:
        self.offset += max((self.ends[i] - time for i, time in self.restarts.items()), default=0)
        held, self.held, self.restarts = self.held, [], {}
        return [self.shift(packet) for packet in held]


def unwrap_timestamps(packets: Iterable["av.Packet[Any]"]) -> Iterator["av.Packet[Any]"]:
    """Keep timestamps increasing where they restart, as in concatenated transport streams.

    Streams restart at different packets. Those after a restart are held until every audio and
    video stream has restarted, so that one offset, which keeps them in sync, fits all of them.
    """
    state = _Unwrapper()
    for packet in packets:
        index = packet.stream_index
        if packet.dts is not None and index in state.ends:
            time = packet.dts * float(packet.time_base)
            duration = (packet.duration or 0) * float(packet.time_base)
            if time + duration < state.ends[index] - _MIN_RESET_SECONDS:
                state.restarts.setdefault(index, time)
        if index in state.restarts or (state.restarts and index not in state.ends):
            state.held.append(packet)
            if len(state.restarts) == len(state.ends) or len(state.held) > _MAX_HELD_PACKET_COUNT:
                yield from state.release()
        else:
            yield state.shift(packet)
    yield from state.release()
