"""Writing containers with FFmpeg's muxers."""

import io
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import av
from av.container import Flags
from av.stream import Disposition, Stream

from hushwave.errors import HushwaveError
from hushwave.media import asf, riff
from hushwave.media.byte_io import is_rewritable
from hushwave.media.demuxing import ELEMENTARY_STREAMS, get_codec_name
from hushwave.media.encoding import Packets, TrackEncoder
from hushwave.media.muxers.base import Muxer, OutputPlan
from hushwave.media.muxers.mp4 import copy_movie_metadata
from hushwave.media.streams import classify_stream, describe_stream, is_stream_expected
from hushwave.media.tags import read_trailing_tags, refresh_tag, refresh_value

_BROADCAST_TAGS = ("time_reference", "origination_date", "coding_history", "umid")
_MAX_INTERLEAVE_MICROSECONDS = 20_000_000
_MAX_MPEG_DELAY_MICROSECONDS = 700_000


class _CallbackWriter:
    """FFmpeg's view of the output: without a name or `close`, and starting at `start`.

    PyAV prints a traceback for all but the first exception in its callbacks, so this stores the
    first `error` instead of raising it.
    """

    def __init__(self, file: BinaryIO, *, seekable: bool) -> None:
        self._file, self._seekable = file, seekable
        self._start = file.tell() if seekable else 0
        self.error: OSError | None = None
        self.is_discarding = False

    def seekable(self) -> bool:
        return self._seekable

    def write(self, data: bytes) -> None:
        if not self.is_discarding:
            try:
                self._file.write(data)
                if not self._seekable:
                    self._file.flush()
            except OSError as error:
                self.error, self.is_discarding = error, True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return (
                self._file.seek(offset + self._start * (whence == io.SEEK_SET), whence)
                - self._start
            )
        except OSError as error:
            self.error, self.is_discarding = self.error or error, True
            return offset

    def tell(self) -> int:
        return self._file.tell() - self._start


def _add_adts_header(packet: "av.Packet[Any]", configuration: bytes) -> "av.Packet[Any]":
    """Make an AAC-LC packet self-describing. A muxer's header follows only the first format."""
    fields = int.from_bytes(configuration[:2])
    rate_index, channel_configuration = fields >> 7 & 15, fields >> 3 & 15
    header = 0xFFF1_4000_001F_FC | rate_index << 34 | channel_configuration << 30
    framed = av.Packet((header | (packet.size + 7) << 13).to_bytes(7) + bytes(packet))
    framed.time_base, framed.is_keyframe = packet.time_base, True
    framed.pts, framed.dts, framed.duration = packet.pts, packet.dts, packet.duration
    return framed


class FfmpegMuxer(Muxer):
    """Muxes the encoded tracks with copies of the other streams.

    Where the output has the input's tag format, the tags are copied as bytes around or into
    FFmpeg's output. Otherwise they pass through FFmpeg's flat dictionary.
    """

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        source, seekable = self.source, is_rewritable(self.file)
        is_file_of_same_family = not source.piped and source.family == plan.format.demuxer
        self._can_patch = (
            is_file_of_same_family and seekable and not plan.audio_only and self.file.readable()
        )
        self._copies_tag_blocks = (
            plan.same_format and not source.piped and source.family in ELEMENTARY_STREAMS
        )
        self._copies_chunks = self._can_patch and riff.detect_layout(source.head) is not None
        self._omits_tags = plan.audio_only or self._copies_tag_blocks or self._copies_chunks
        if self._copies_tag_blocks:
            self.file.writelines(refresh_tag(tag, plan.file_levels) for tag in source.leading_tags)
        elif self._can_patch and source.family == "asf":
            self.file.write(bytes(asf.count_reserved_bytes(source.file)))
        self._writer = _CallbackWriter(self.file, seekable=seekable)
        self._container = av.open(
            self._writer, "w", plan.format.muxer, container_options=self._build_options(seekable)
        )
        resources.callback(self._discard)
        self._streams: dict[int, Stream] = {}
        self._last_times: dict[int, float] = {}
        self._restarted_indices: set[int] = set()
        # Another container would show a broadcast's clock value as a late start.
        is_rebased = source.family in ("mpegts", "mpeg") and not plan.same_format
        self._origin = (source.container.start_time or 0) / av.time_base * is_rebased
        if self._omits_tags:
            self._container.flags |= Flags.bitexact.value  # Omits the encoder tag.
        else:
            self._copy_file_metadata()
        for stream in source.container.streams:  # In order, so that every track keeps its number.
            self._add_stream(stream)
        try:
            self._container.start_encoding()
        except av.FFmpegError as error:
            codecs = ", ".join(map(get_codec_name, self._streams.values()))
            raise HushwaveError(
                f"{plan.format.muxer} cannot store these streams ({codecs}); write .mkv"
            ) from error

    def _build_options(self, seekable: bool) -> dict[str, str]:
        plan, source = self.plan, self.source
        options = {"max_interleave_delta": str(_MAX_INTERLEAVE_MICROSECONDS)}
        if not seekable:
            options["flush_packets"] = "1"
        tags = {} if self._omits_tags else source.tags
        encoder = next(iter(plan.encoders.values()))
        match plan.format.demuxer:
            case "wav":
                options["rf64"] = "auto" if seekable else "never"
                options["write_bext"] = str(int(any(key in tags for key in _BROADCAST_TAGS)))
            case "aiff":
                options["write_id3v2"] = str(int(not self._omits_tags))
            case "mp3" if plan.format.muxer == "mp3":
                options["id3v2_version"] = "0" if self._omits_tags else "4"
                options["write_xing"] = str(int(not encoder.keeps_timeline))  # It holds the delay.
            case "aac":
                options["write_id3v2"] = str(int(bool(tags) and not source.piped))
            case "mov":
                flags = [] if seekable else ["frag_keyframe", "empty_moov"]
                if any(key.startswith("com.") for key in tags):  # A phone's location and model.
                    flags.append("use_metadata_tags")
                options["movflags"] = "+".join(flags) or "0"
                options["movie_timescale"] = str(encoder.encoder.sample_rate)  # An exact length.
                options["strict"] = "unofficial"  # Keeps Dolby Vision and 360° video boxes.
                if brand := tags.get("major_brand") if plan.same_format else plan.format.variant:
                    options["brand"] = brand.ljust(4)
            case "mpegts":
                options["mpegts_m2ts_mode"] = str(int(plan.format.variant == "m2ts"))
                delay = _MAX_MPEG_DELAY_MICROSECONDS
                if plan.same_format:
                    delay = min(delay, max(source.container.start_time or 0, 0) // 2)
                    options["mpegts_copyts"] = "1"
                    options["mpegts_flags"] = "latm" if encoder.track.name == "aac_latm" else "0"
                    for program in source.programs[:1]:
                        options["mpegts_service_id"] = str(program.program_num or 1)
                options["max_delay"] = str(delay)
        return options

    def _copy_file_metadata(self) -> None:
        source, metadata = self.source, self._container.metadata
        keeps_all = self.plan.same_format and source.family == "matroska"
        for key, value in (source.tags if keeps_all else source.portable_tags).items():
            metadata[key] = refresh_value(key, value, self.plan.file_levels)
        if self.plan.format.demuxer == "mpegts":
            for program in source.programs[:1]:
                metadata.update(program.metadata)
        if self.plan.format.video:  # Muxers rebuild a timecode track from this tag.
            for stream in source.container.streams.data:
                if "timecode" in stream.metadata:
                    metadata.setdefault("timecode", stream.metadata["timecode"])
        self._container.set_chapters(source.container.chapters())

    def _add_stream(self, stream: Stream) -> None:
        plan, kind = self.plan, classify_stream(self.source, stream)
        if encoder := plan.encoders.get(stream.index):
            self._add_encoded_stream(encoder)
        elif self._omits_tags or not is_stream_expected(kind, plan.format, plan.same_format):
            return
        elif kind == "cover" and plan.format.demuxer == "matroska":
            if not self.source.piped:
                mime_type, picture = self.source.read_cover(stream)
                name = stream.metadata.get("filename", f"cover.{mime_type.removeprefix('image/')}")
                attachment = self._container.add_attachment(name, mime_type, picture)
                attachment.metadata.update(stream.metadata | attachment.metadata)
        elif not (kind == "cover" and self._can_patch):  # Then it is among the copied boxes.
            self._add_copied_stream(stream, kind)

    def _add_encoded_stream(self, encoder: TrackEncoder) -> None:
        stream = self._container.add_stream_from_template(encoder.encoder.template, opaque=True)
        stream.cctx.extradata = encoder.extradata
        stream.cctx.initial_padding = encoder.delay_samples
        self._register_stream(stream, encoder.track)

    def _create_copy(self, original: Stream, kind: str) -> Any:
        """Return an output stream for the packets of `original`, or None if the muxer has none."""
        output_format = self.plan.format
        if kind == "data" and output_format.muxer == "mp4" and self._can_patch:
            # The muxer knows one data format. `copy_movie_metadata` restores the description.
            stream = self._container.add_data_stream("bin_data")
            stream.time_base = original.time_base
            return stream
        stores_data = output_format.muxer in ("mov", "mpegts", "nut", "mxf", "flv")
        if kind == "data" and not (stores_data and self.source.family == output_format.demuxer):
            return None
        try:
            return self._container.add_stream_from_template(original, opaque=True)
        except ValueError:
            return None

    def _add_copied_stream(self, original: Any, kind: str) -> None:
        output_format = self.plan.format
        if (stream := self._create_copy(original, kind)) is None:
            self.dropped_indices.add(original.index)
            remedy = "" if self.plan.same_format else "keep the input's extension"
            if kind in ("video", "audio") and output_format.muxer != "matroska":
                remedy = "write .mkv"
            self.plan.policy.report_loss(
                f"{describe_stream(original)} cannot be copied into {output_format.muxer}", remedy
            )
            return
        if original.type == "video":
            if original.sample_aspect_ratio:  # The container's value overrides the bitstream's.
                stream.cctx.sample_aspect_ratio = original.sample_aspect_ratio
            if self.source.family == output_format.demuxer in ("mov", "avi"):
                with suppress(ValueError):
                    stream.cctx.codec_tag = original.cctx.codec_tag  # Apple players need hvc1.
        self._register_stream(stream, original)

    def _register_stream(self, stream: Stream, original: Stream) -> None:
        # Blu-ray's TrueHD shares its PID with an AC-3 track.
        is_id_free = all(each.id != original.id for each in self._streams.values())
        if self.plan.same_format and self.source.family == "mpegts" and is_id_free:
            stream.id = original.id
        self._streams[original.index] = stream
        stream.disposition = original.disposition
        if not self._omits_tags:
            levels = self.plan.levels.get(original.index)
            for key, value in original.metadata.items():
                stream.metadata[key] = refresh_value(key, value, levels)

    def handle_input_packet(self, packet: "av.Packet[Any]") -> None:
        index = packet.stream_index
        if packet.size and index in self._streams and index not in self.plan.encoders:
            if (
                packet.pts is None
                and not self._streams[index].disposition & Disposition.attached_pic
            ):
                packet.pts = packet.dts if self.plan.format.demuxer == "matroska" else None
            self._mux(index, packet, self._origin)

    def handle_format_change(self, index: int) -> None:
        self._restarted_indices.add(index)

    def write_packets(self, index: int, packets: Packets) -> None:
        encoder = self.plan.encoders[index]
        for packet in packets:
            if encoder.codec == "aac" and index in self._restarted_indices:
                packet = _add_adts_header(packet, encoder.extradata or b"")
            # A backward step in the input's timestamps must not reorder packets.
            time_base = float(packet.time_base)
            if index in self._last_times:
                earliest = round(self._last_times[index] / time_base) + 1
                packet.pts = packet.dts = max(packet.pts or 0, earliest)
            self._last_times[index] = (packet.pts or 0) * time_base
            self._mux(index, packet, self._origin if encoder.clock else 0.0)

    def _mux(self, index: int, packet: "av.Packet[Any]", origin: float) -> None:
        if origin:
            ticks = round(origin / float(packet.time_base))
            packet.pts = None if packet.pts is None else packet.pts - ticks
            packet.dts = None if packet.dts is None else packet.dts - ticks
        packet.stream = self._streams[index]
        self._container.mux(packet)
        if self._writer.error:
            raise self._writer.error

    def finish(self) -> None:
        plan, source = self.plan, self.source
        self._container.close()
        if self._writer.error:
            raise self._writer.error
        if self._copies_tag_blocks:
            if self._writer.seekable():
                self.file.seek(0, io.SEEK_END)
            self.file.writelines(refresh_tag(tag, plan.file_levels) for tag in source.trailing_tags)
        elif self._copies_chunks:
            chunks = riff.list_metadata_chunks(source.file, source.span)
            riff.append_chunks(source.file, chunks, self.file)
            chunks_end = max((each.start + each.size for each in chunks), default=0)
            audio_end = source.span.start + source.span.size if source.span else source.size
            self.file.seek(0, io.SEEK_END)
            self.file.writelines(
                read_trailing_tags(source.file, max(chunks_end, audio_end), source.size)
            )
        elif self._can_patch and source.family == "asf":
            asf.copy_tag_objects(source.file, self.file)
        elif self._can_patch and source.movie:
            copy_movie_metadata(plan, self.file, list(self._streams))

    def _discard(self) -> None:
        """After an error, close without the trailer, which would make the file look complete."""
        self._writer.is_discarding = True
        with suppress(av.FFmpegError):
            self._container.close()
