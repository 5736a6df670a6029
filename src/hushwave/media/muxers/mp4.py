"""Splicing new audio into a copy of an MP4 or QuickTime file.

Only the audio packets, their sample tables and the chunk offsets change. Data tracks, timecode,
edit lists, spatial audio boxes and metadata are copied without being parsed.
"""

import io
import struct
from array import array
from contextlib import ExitStack
from typing import Any, BinaryIO

import av
import numpy as np
from av.stream import Discard

from hushwave.errors import HushwaveError
from hushwave.media import boxes
from hushwave.media.boxes import Box
from hushwave.media.byte_io import Replacement, is_rewritable
from hushwave.media.demuxing import get_codec_name
from hushwave.media.encoding import Packets, TrackEncoder
from hushwave.media.muxers.base import OutputPlan
from hushwave.media.muxers.in_place import InterleavedSampleMuxer, has_same_sample_size
from hushwave.media.tags import refresh_movie_tags

_SAMPLE_TABLE = (b"mdia", b"minf", b"stbl")
_MAX_PACKETS_PER_CHUNK = 32
_MAX_UINT32 = 0xFFFF_FFFF
_SAMPLE_ENTRY_SIZES = {0: 28, 1: 44, 2: 64}
_CODEC_BOXES = (
    *(b"esds", b"wave", b"alac", b"dOps", b"dfLa", b"dac3", b"dec3", b"damr"),
    *(b"ddts", b"udts", b"dmlp", b"btrt", b"srat", b"pcmC"),
)


def _build_table(box_type: bytes, rows: np.ndarray, prefix: bytes = b"", dtype: str = ">u4") -> Box:
    return Box(box_type, bytes(4) + prefix + len(rows).to_bytes(4) + rows.astype(dtype).tobytes())


def _find_run_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.diff(values, prepend=-1))


def _read_sample_entry(description: Box) -> Box:
    """Parse the first entry of an audio stsd box."""
    entry = boxes.parse_box(b"stsd", description.data, 8).children[0]
    return boxes.parse_box(entry.type, entry.data, _SAMPLE_ENTRY_SIZES.get(entry.data[9], 28))


def _copy_sample_entry_extensions(original: Box, description: Box) -> bytes:
    """Return the payload of `description` plus the codec-independent boxes of `original`."""
    entry = _read_sample_entry(description)
    extensions = [
        box for box in _read_sample_entry(original).children if box.type not in _CODEC_BOXES
    ]
    types = {box.type for box in extensions}
    entry.children = [box for box in entry.children if box.type not in types] + extensions
    return bytes(4) + (1).to_bytes(4) + entry.serialize()


def _has_same_configuration(encoder: TrackEncoder) -> bool:
    track, extradata = encoder.track, encoder.extradata or b""
    if encoder.codec != get_codec_name(track):
        return False
    if encoder.codec == "aac":  # The object type, the sample rate and the channel configuration.
        is_same = (track.cctx.extradata or b"")[:2] == extradata[:2]
        return is_same and track.profile == "LC" and extradata[1] & 0x78 > 0
    return encoder.codec in ("ac3", "mp3", "mp2")


class Mp4Muxer(InterleavedSampleMuxer):
    """Puts the new audio packets where the old ones were, on the same media timeline."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        assert self.source.movie is not None
        self._movie = self.source.movie
        self._timestamps = {index: array("q") for index in plan.encoders}
        self._sizes = {index: array("q") for index in plan.encoders}
        self._first_packets: dict[int, av.Packet[Any]] = {}
        self._is_rewritable = is_rewritable(self.file)
        for stream in self.source.container.streams:
            if stream.index not in plan.encoders:
                stream.discard = Discard.all

    def write_packets(self, index: int, packets: Packets) -> None:
        super().write_packets(index, packets)
        encoder = self.plan.encoders[index]
        scale = 1 / (encoder.encoder.sample_rate * float(encoder.track.time_base))
        for packet in packets:
            if packet.size:
                self._first_packets.setdefault(index, packet)
                self._timestamps[index].append(round((packet.pts or 0) * scale))
                self._sizes[index].append(packet.size)

    def finish(self) -> None:
        refresh_movie_tags(self._movie, self.plan.file_levels, same_timeline=True)
        run_sizes: dict[int, np.ndarray] = {}
        # For each chunk offset box, the input offsets to translate and the distances to add.
        offset_boxes: dict[int, tuple[Box, np.ndarray, np.ndarray | int]] = {}
        for index, encoder in self.plan.encoders.items():
            if has_same_sample_size(encoder) or not self._sizes[index]:
                run_sizes[index] = self.get_unchanged_sizes(index)
            else:
                run_sizes[index], entry = self._rebuild_sample_table(index)
                offset_boxes[id(entry[0])] = entry
        for box_type, dtype in ((b"stco", ">u4"), (b"co64", ">u8")):
            for box in self._movie.find_all(b"trak", *_SAMPLE_TABLE, box_type):
                count = min(int.from_bytes(box.data[4:8]), len(box.data[8:]) // int(dtype[2]))
                offsets = np.frombuffer(box.data[8:], dtype, count).astype(np.int64)
                offset_boxes.setdefault(id(box), (box, offsets, 0))
        run_ends = np.concatenate([track.run_ends for track in self.tracks.values()])
        run_growths = np.concatenate(
            [run_sizes[index] - track.get_run_sizes() for index, track in self.tracks.items()]
        )
        headers = self._resize_data_boxes(run_ends, run_growths)
        # The offsets depend on the size of moov, which depends on the width of the offsets.
        movie_size = -1
        while movie_size != len(movie := self._movie.serialize()):
            movie_size = len(movie)
            replacements = headers + self._replace_movie(movie)
            ends = np.append(run_ends, [each.end for each in replacements])
            order = ends.argsort()
            growths = np.append(run_growths, [each.growth for each in replacements])[order]
            shifts = np.append(0, growths.cumsum())
            for box, offsets, distances in offset_boxes.values():
                moved = offsets + shifts[ends[order].searchsorted(offsets, "right")] + distances
                box.type = b"co64" if moved.max(initial=0) > _MAX_UINT32 else box.type
                box.data = _build_table(
                    b"", moved, dtype=">u8" if box.type == b"co64" else ">u4"
                ).data
        self.write_file(run_sizes, headers + self._replace_movie(movie))

    def _replace_movie(self, movie: bytes) -> list[Replacement]:
        """Keep the position of moov, except in a pipe, whose reader needs it before the data."""
        spans = self.source.box_spans
        span = next(each for each in spans if each.type == b"moov")
        start = next(each.offset for each in spans if each.type in (b"moov", b"mdat"))
        if self._is_rewritable or start == span.offset:
            return [Replacement(span.offset, span.end, movie)]
        return [Replacement(start, start, movie), Replacement(span.offset, span.end, b"")]

    def _resize_data_boxes(self, run_ends: np.ndarray, growths: np.ndarray) -> list[Replacement]:
        replacements = []
        for span in self.source.box_spans:
            if growth := int(growths[(run_ends > span.start) & (run_ends <= span.end)].sum()):
                size = span.end - span.start + growth
                header = struct.pack(">I4sQ", 1, span.type, size + 16)
                if span.start - span.offset == 8 and size + 8 <= _MAX_UINT32:
                    header = struct.pack(">I4s", size + 8, span.type)
                replacements.append(Replacement(span.offset, span.start, header))
        return replacements

    def _rebuild_sample_table(
        self, index: int
    ) -> tuple[np.ndarray, tuple[Box, np.ndarray, np.ndarray]]:
        """Return the new size of each run, and the chunk offset box with its offsets."""
        encoder, track = self.plan.encoders[index], self.tracks[index]
        track_box = boxes.find_track(self._movie, encoder.track.id)
        table = track_box and track_box.find(*_SAMPLE_TABLE)
        if not (table and (description := table.find(b"stsd"))):
            raise HushwaveError(f"corrupt moov box: track {encoder.track.id} has no sample table")
        end_time = track.run_end_times[-1]
        timestamps = np.maximum.accumulate(self._timestamps[index])
        count = max(int(timestamps.searchsorted(end_time)), 1)  # Later packets are only padding.
        timestamps, sizes = timestamps[:count], np.array(self._sizes[index][:count])
        durations = np.diff(timestamps, append=max(end_time, timestamps[-1] + 1))
        duration_starts = _find_run_starts(durations)

        run_count = len(track.run_starts)
        runs = np.searchsorted(track.run_end_times, timestamps, "right").clip(max=run_count - 1)
        positions = np.arange(count) - runs.searchsorted(runs)
        chunk_starts = np.flatnonzero(positions % _MAX_PACKETS_PER_CHUNK == 0)
        chunk_lengths = np.diff(chunk_starts, append=count)
        length_starts = _find_run_starts(chunk_lengths)
        spool_offsets = sizes.cumsum() - sizes
        distances = (spool_offsets - spool_offsets[runs.searchsorted(runs)])[chunk_starts]

        if not _has_same_configuration(encoder):
            description.data = _copy_sample_entry_extensions(description, self._describe(index))
        is_wide = table.find(b"co64") is not None
        offset_box = Box(b"co64" if is_wide else b"stco")
        groups = [
            box for box in table.find_all(b"sbgp") if box.data[:1] + box.data[8:12] == b"\0\0\0\0\1"
        ]
        for box in groups:  # One group, such as AAC's pre-roll, that includes every packet.
            box.data = box.data[:12] + count.to_bytes(4) + box.data[16:]
        table.children = [
            description,
            _build_table(
                b"stts",
                np.column_stack(
                    [np.diff(duration_starts, append=count), durations[duration_starts]]
                ),
            ),
            _build_table(
                b"stsc",
                np.column_stack(
                    [length_starts + 1, chunk_lengths[length_starts], np.ones_like(length_starts)]
                ),
            ),
            _build_table(b"stsz", sizes, prefix=bytes(4)),
            offset_box,
            *table.find_all(b"sgpd"),
            *groups,
        ]
        run_sizes = np.bincount(runs, sizes, run_count).astype(np.int64)
        return run_sizes, (offset_box, np.array(track.run_starts)[runs[chunk_starts]], distances)

    def _describe(self, index: int) -> Box:
        """Return the stsd box that FFmpeg writes for the new packets."""
        encoder, packet, file = self.plan.encoders[index], self._first_packets[index], io.BytesIO()
        muxer = "mp4" if encoder.codec in ("opus", "flac") else self.plan.format.muxer
        with av.open(file, "w", muxer) as container:
            stream = container.add_stream_from_template(encoder.encoder.template, opaque=True)
            stream.cctx.extradata = encoder.extradata
            packet.stream = stream
            container.mux(packet)
        movie = boxes.read_movie(file, boxes.list_top_level_spans(file, len(file.getvalue())))
        description = movie and movie.find(b"trak", *_SAMPLE_TABLE, b"stsd")
        assert description is not None
        return description


def copy_movie_metadata(plan: OutputPlan, file: BinaryIO, stream_indices: list[int]) -> None:
    """Replace the metadata boxes that FFmpeg wrote at the end of `file` with the input's.

    Args:
        plan: The plan of an output whose input is also an MP4 or QuickTime file.
        file: The complete, readable output.
        stream_indices: The input stream of each output track.
    """
    original = plan.source.movie
    spans = boxes.list_top_level_spans(file, file.seek(0, io.SEEK_END))
    if not (original and spans[-1].type == b"moov" and (movie := boxes.read_movie(file, spans))):
        return
    refresh_movie_tags(original, plan.file_levels, same_timeline=False)
    for box_type in (b"udta", b"meta"):
        if replacements := original.find_all(box_type):
            movie.children = [box for box in movie.children if box.type != box_type] + replacements
    for track, index in zip(movie.find_all(b"trak"), stream_indices, strict=False):
        stream = plan.source.container.streams[index]
        original_track = boxes.find_track(original, stream.id)
        old, new = (box and box.find(*_SAMPLE_TABLE, b"stsd") for box in (original_track, track))
        if old and new and stream.type == "audio":
            new.data = _copy_sample_entry_extensions(old, new)
        elif original_track and stream.type == "data":
            for path in ((*_SAMPLE_TABLE, b"stsd"), (b"mdia", b"hdlr")):
                for target, box in zip(
                    track.find_all(*path), original_track.find_all(*path), strict=False
                ):
                    target.data = box.data
    file.seek(spans[-1].offset)
    file.write(movie.serialize())
    file.truncate()
