"""Writing FLAC files with the input's metadata blocks."""

import struct
from array import array
from contextlib import ExitStack

from hushwave.media import vorbis_comments
from hushwave.media.byte_io import is_rewritable
from hushwave.media.encoding import Packets
from hushwave.media.muxers.base import Muxer, OutputPlan
from hushwave.media.tags import refresh_tag
from hushwave.media.vorbis_comments import SEEKTABLE, STREAMINFO, VORBIS_COMMENT

_SEEK_POINT = struct.Struct(">QQH")
_PLACEHOLDER_POINT = _SEEK_POINT.pack(2**64 - 1, 0, 0)
_PADDING_BLOCK = (1, bytes(4_096))
_MAX_BLOCK_BYTES = 2**24 - 1


class FlacMuxer(Muxer):
    """Copies every metadata block, and recomputes STREAMINFO and the seek table."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        ((index, encoder),) = plan.encoders.items()
        self._stream_info = encoder.extradata or b""
        self._frame_samples = encoder.encoder.template.cctx.frame_size
        self._frame_offsets = array("q", [0])
        self._is_rewritable = is_rewritable(self.file)
        self._copies_input = plan.same_format and not self.source.piped
        if self._copies_input:
            self._blocks = vorbis_comments.read_flac_blocks(self.source)
        else:
            blocks = [] if plan.audio_only else vorbis_comments.convert_metadata(self.source, index)
            self._blocks = [
                *(each for each in blocks if len(each[1]) <= _MAX_BLOCK_BYTES),
                _PADDING_BLOCK,
            ]
        self._write_header()

    def _write_header(self) -> None:
        levels, blocks = self.plan.file_levels, [(STREAMINFO, self._stream_info)]
        for block_type, data in self._blocks:
            if block_type == VORBIS_COMMENT and levels:
                data = vorbis_comments.parse_comments(data).serialize(levels)
            blocks.append(
                (block_type, self._update_seek_table(data) if block_type == SEEKTABLE else data)
            )
        leading_tags = self.source.leading_tags if self._copies_input else []
        self.file.writelines(refresh_tag(tag, levels) for tag in leading_tags)
        self.file.writelines([b"fLaC", *vorbis_comments.serialize_flac_blocks(blocks)])

    def _update_seek_table(self, table: bytes) -> bytes:
        point_count, offsets = len(table) // _SEEK_POINT.size, self._frame_offsets
        points = _SEEK_POINT.iter_unpack(table[: point_count * _SEEK_POINT.size])
        frames = sorted({sample // self._frame_samples for sample, _, _ in points})
        updated = [
            _SEEK_POINT.pack(frame * self._frame_samples, offsets[frame], self._frame_samples)
            for frame in frames
            if frame < len(offsets) - 1
        ]
        return b"".join(updated) + _PLACEHOLDER_POINT * (point_count - len(updated))

    def write_packets(self, index: int, packets: Packets) -> None:
        for packet in packets:
            if packet.has_sidedata("new_extradata"):  # With the final length and checksum.
                self._stream_info = bytes(packet.get_sidedata("new_extradata"))
            if packet.size:
                self.file.write(packet)
                if self._is_rewritable:
                    self._frame_offsets.append(self._frame_offsets[-1] + packet.size)

    def finish(self) -> None:
        if self._copies_input:
            levels = self.plan.file_levels
            self.file.writelines(refresh_tag(tag, levels) for tag in self.source.trailing_tags)
        if self._is_rewritable:
            end = self.file.tell()
            self.file.seek(0)
            self._write_header()
            self.file.seek(end)
