"""Muxers for fixed-size samples, which copy the input and overwrite only the sample bytes."""

import struct
import tempfile
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import av
import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.media import riff
from hushwave.media.byte_io import (
    PatchingCopier,
    Replacement,
    copy_range,
    is_rewritable,
    read_range,
)
from hushwave.media.demuxing import InputFile, get_codec_name
from hushwave.media.encoding import Packets, TrackEncoder
from hushwave.media.integrity import make_corrupt_input_error
from hushwave.media.muxers.base import Muxer, OutputPlan
from hushwave.media.tags import refresh_tag

CONTIGUOUS_DEMUXERS = ("wav", "aiff", "w64", "caf", "au", "sox", "ircam", "nistsphere")
INTERLEAVED_DEMUXERS = ("mxf", "avi", "voc")

_MXF_KEY_PREFIX = b"\x06\x0e\x2b\x34"
_MAX_RIFF_SIZE = 0xFFFF_FFFF


def has_same_sample_size(encoder: TrackEncoder) -> bool:
    """Return whether `encoder` produces exactly as many bytes as the input track has."""
    codec = encoder.codec
    if codec != get_codec_name(encoder.track) or codec in ("pcm_bluray", "pcm_dvd"):
        return False
    is_same_block = encoder.encoder.template.cctx.block_align == encoder.track.cctx.block_align
    return codec.startswith("pcm_") or (codec.startswith("adpcm_") and is_same_block)


def find_payload(source: InputFile, packet: "av.Packet[Any]") -> int:
    """Return the file offset of the data of `packet`. In MXF, `pos` is that of its KLV header."""
    offset = packet.pos or 0
    if source.family == "mxf":
        header = read_range(source.file, offset, 17)
        if header.startswith(_MXF_KEY_PREFIX):
            return offset + 17 + (header[16] & 0x7F if header[16] & 0x80 else 0)
    return offset


def can_overwrite_samples(plan: OutputPlan) -> bool:
    """Return whether the samples are stored verbatim, and keep their size."""
    source = plan.source
    if source.family not in (*CONTIGUOUS_DEMUXERS, *INTERLEAVED_DEMUXERS):
        return False
    if not all(map(has_same_sample_size, plan.encoders.values())):
        return False
    if source.span:
        is_patchable = source.head.startswith(b"RIFF") and source.size <= _MAX_RIFF_SIZE
        return source.span.finalized or is_patchable
    return all(
        read_range(source.file, find_payload(source, packet), packet.size) == bytes(packet)
        for encoder in plan.encoders.values()
        for packet in source.read_packets(encoder.track, 1)
    )


class ContiguousSampleMuxer(Muxer):
    """Overwrites the one run of samples in a WAV, AIFF, CAF or similar file, without buffering."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        source, (encoder,) = self.source, plan.encoders.values()
        self._max_remainder = max(encoder.track.cctx.block_align, 8 * encoder.signal.channel_count)
        self._layout = riff.detect_layout(source.head)
        self._peak_chunk: riff.Chunk | None = None
        self._is_rewritable = is_rewritable(self.file)
        self._replacements = self._list_replacements() if source.span else []
        self._copier = PatchingCopier(source.file, self.file, self._replacements)
        self._peaks = np.zeros(encoder.signal.channel_count)
        self._peak_positions = [0] * encoder.signal.channel_count
        self._sample_count = 0
        self._end: int | None = None
        if source.span:
            self._begin(source.span.start)
            self._end = source.span.start + source.span.size

    def _begin(self, start: int) -> None:
        self._copier.copy_until(start)
        self._end = start

    def _list_replacements(self) -> list[Replacement]:
        source, layout, replacements = self.source, self._layout, []
        assert layout is not None
        assert source.span is not None
        if not source.span.finalized:
            data_size = struct.pack("<I", source.span.size)
            replacements.append(Replacement(source.span.start - 4, source.span.start, data_size))
        for chunk in riff.iterate_chunks(source.file, layout):
            if chunk.name == b"data" and not source.span.finalized:
                break
            if chunk.name == b"PEAK" and self._is_rewritable:
                self._peak_chunk = chunk
            elif chunk.name == b"PEAK":  # Its values are known only after it has been sent.
                replacements.append(Replacement(chunk.offset, chunk.offset + 4, b"JUNK"))
            elif chunk.name.lower() == b"id3 " and self.plan.levels:
                tag = refresh_tag(
                    read_range(source.file, chunk.start, chunk.size), self.plan.file_levels
                )
                tag += bytes((len(tag) - chunk.size) % 2)  # The pad byte stays valid.
                data = len(tag).to_bytes(4, layout.byte_order) + tag
                replacements.append(Replacement(chunk.start - 4, chunk.start + chunk.size, data))
        levels = self.plan.file_levels
        if (
            levels
            and source.family == "wav"
            and (offset := riff.find_broadcast_loudness(source.file))
        ):
            # The range, the true peak and the two maxima are not measured.
            data = struct.pack("<h", round(100 * levels.loudness_lufs)) + 4 * riff.BEXT_UNSET
            replacements.append(Replacement(offset, offset + len(data), data))
        growth = sum(each.growth for each in replacements)
        if (growth or not source.span.finalized) and source.head[:4] not in (b"RF64", b"BW64"):
            size = source.size - 8 + growth
            replacements.append(Replacement(4, 8, size.to_bytes(4, layout.byte_order)))
        return replacements

    def handle_input_packet(self, packet: "av.Packet[Any]") -> None:
        if not self.source.span and packet.size and packet.stream_index in self.plan.encoders:
            if self._end is None:
                self._begin(packet.pos or 0)
            self._end = (self._end or 0) + packet.size

    def track_peaks(self, samples: Floats) -> None:
        """Update the per-channel maxima with an array of shape (channels, samples)."""
        if self._peak_chunk:
            for channel, magnitudes in enumerate(np.abs(samples)):
                if magnitudes[position := int(magnitudes.argmax())] > self._peaks[channel]:
                    self._peaks[channel] = magnitudes[position]
                    self._peak_positions[channel] = self._sample_count + position
            self._sample_count += samples.shape[1]

    def write_packets(self, index: int, packets: Packets) -> None:
        for packet in packets:  # An ADPCM encoder pads the last block, which the input may not.
            data = memoryview(packet)[: (self._end or 0) - self._copier.position]
            self.file.write(data)
            self._copier.position += len(data)

    def finish(self) -> None:
        if (remainder := (self._end or 0) - self._copier.position) >= self._max_remainder:
            raise make_corrupt_input_error(
                f"corrupt audio data: {remainder} bytes cannot be decoded"
            )
        self._copier.copy_until(self.source.size)
        if (chunk := self._peak_chunk) and self._layout:
            entry = struct.Struct("<fI" if self._layout.byte_order == "little" else ">fI")
            positions = (position & _MAX_RIFF_SIZE for position in self._peak_positions)
            data = b"".join(map(entry.pack, self._peaks, positions))
            growth = sum(each.growth for each in self._replacements if each.end <= chunk.offset)
            self.file.seek(chunk.start + growth + 8)  # After the version and the timestamp.
            self.file.write(data[: max(chunk.size - 8, 0)])
            self.file.seek(0, 2)


@dataclass
class SpooledTrack:
    """A track's encoded bytes, and the runs of adjacent input packets that they replace.

    Attributes:
        run_starts: The input offset of each run.
        run_ends: The end offset of each run.
        run_end_times: The end timestamp of each run, in the input's time base.
    """

    spool: BinaryIO
    run_starts: "array[int]" = field(default_factory=lambda: array("q"))
    run_ends: "array[int]" = field(default_factory=lambda: array("q"))
    run_end_times: "array[int]" = field(default_factory=lambda: array("q"))

    def get_run_sizes(self) -> np.ndarray:
        return np.array(self.run_ends, np.int64) - np.array(self.run_starts, np.int64)


class InterleavedSampleMuxer(Muxer):
    """Overwrites samples that alternate with other streams, as in MXF and AVI."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        self.tracks = {
            index: SpooledTrack(
                resources.enter_context(tempfile.TemporaryFile(dir=plan.spool_directory))  # noqa: SIM115
            )
            for index in plan.encoders
        }

    def handle_input_packet(self, packet: "av.Packet[Any]") -> None:
        if packet.size and (track := self.tracks.get(packet.stream_index)):
            # Without a position, it continues a packet that a parser has split.
            start = track.run_ends[-1] if packet.pos is None else find_payload(self.source, packet)
            if not track.run_ends or start != track.run_ends[-1]:
                track.run_starts.append(start)
                track.run_ends.append(0)
                track.run_end_times.append(0)
            track.run_ends[-1] = start + packet.size
            track.run_end_times[-1] = (packet.pts or 0) + (packet.duration or 0)

    def write_packets(self, index: int, packets: Packets) -> None:
        self.tracks[index].spool.writelines(packets)

    def finish(self) -> None:
        self.write_file({index: self.get_unchanged_sizes(index) for index in self.tracks}, [])

    def get_unchanged_sizes(self, index: int) -> np.ndarray:
        """Return the run sizes of a track with fixed-size samples, after checking its length."""
        track = self.tracks[index]
        sizes = track.get_run_sizes()
        missing_bytes = int(sizes.sum()) - track.spool.tell()
        if missing_bytes > 8 * self.plan.encoders[index].signal.channel_count:
            raise HushwaveError(f"corrupt audio data: {missing_bytes} bytes cannot be decoded")
        track.spool.write(bytes(max(missing_bytes, 0)))
        return sizes

    def write_file(self, sizes: dict[int, np.ndarray], replacements: Iterable[Replacement]) -> None:
        """Copy the input, replacing each run with the next `sizes[index][run]` spooled bytes."""
        runs = np.concatenate(
            [
                np.column_stack(
                    [
                        track.run_starts,
                        track.run_ends,
                        sizes[index].cumsum(),
                        sizes[index],
                        np.full(len(track.run_starts), index),
                    ]
                ).astype(np.int64)
                for index, track in self.tracks.items()
            ]
        )
        copier = PatchingCopier(self.source.file, self.file, replacements)
        for run in runs[runs[:, 0].argsort()]:
            start, end, spool_end, size, index = run.tolist()
            copier.copy_until(start)
            copy_range(self.tracks[index].spool, spool_end - size, spool_end, self.file)
            copier.position = end
        copier.copy_until(self.source.size)
