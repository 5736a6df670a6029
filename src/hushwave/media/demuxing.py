"""Opening an input file or pipe."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Discard, Stream

from hushwave.errors import HushwaveError
from hushwave.media import boxes, ogg_pages, riff, tags
from hushwave.media.byte_io import FileWindow, is_seekable, read_range
from hushwave.media.formats import DEMUXERS, RAW_CODECS
from hushwave.media.integrity import check_not_truncated, find_matroska_end
from hushwave.media.timestamps import unwrap_timestamps
from hushwave.runtime.samples import check_format

ELEMENTARY_STREAMS = ("mp3", "aac", "ac3", "eac3", "flac", "wv", "tta")
"""Demuxers of one encoded track that taggers surround with ID3 and APE tags."""

MUXER_TAG_PATTERN = re.compile(
    r"encoder|software|duration|major_brand|minor_version|compatible_brands|handler_name"
    r"|vendor_id|itunsmpb|product_\w+|\w+_umid|(generation_)?uid|company_name|application_platform"
    r"|toolkit_version_num|modification_date|operational_pattern_ul"
    r"|has(video|audio|metadata|keyframes|cuepoints)|canseektoend|(data|video|audio)size|totalframes"
    r"|last(keyframe)?timestamp|lastkeyframelocation",
    re.IGNORECASE,
)
"""Matches the tags that describe an encoding, and that each muxer therefore writes itself."""

_HEAD_BYTES = 512
_MAX_PIPE_HEADER_BYTES = 1 << 20
_MIN_PROBE_SCORE = 26
_NO_PROBING = {"probesize": "32", "max_probe_packets": "1"}
"""For formats whose header is sufficient: FFmpeg would otherwise read seconds of audio."""


@dataclass(frozen=True)
class RawPcm:
    """The format of headerless samples.

    Attributes:
        rate: The sample rate in Hz.
        channels: The number of interleaved channels.
        encoding: One of s16le, s24le, s32le, f32le, f64le, u8, mulaw and alaw.

    Raises:
        HushwaveError: If a value is out of range.
    """

    rate: int
    channels: int = 1
    encoding: str = "s16le"

    def __post_init__(self) -> None:
        check_format(self.rate, self.channels)
        if self.encoding not in RAW_CODECS:
            expected = ", ".join(RAW_CODECS)
            raise HushwaveError(f"raw encoding is {self.encoding!r}; expected one of {expected}")


class _PipeReader:
    """Returns the bytes that are available without waiting for more, starting with `head`."""

    def __init__(self, file: Any) -> None:
        self._read = getattr(file, "read1", file.read)
        self.head = b""
        self.remaining_bytes: int | None = None
        while self._is_header_incomplete() and (data := self._read(4_096)):
            self.head += data

    def _is_header_incomplete(self) -> bool:
        if self.head[8:12] == b"WAVE" and len(self.head) < _MAX_PIPE_HEADER_BYTES:
            found = riff.find_samples(io.BytesIO(self.head))
            return not found or found[0] > len(self.head)
        return len(self.head) < 12

    def read(self, size: int) -> bytes:
        size = size if self.remaining_bytes is None else min(size, self.remaining_bytes)
        data, self.head = self.head[:size], self.head[size:]
        data = data or self._read(size)
        if self.remaining_bytes:
            self.remaining_bytes -= len(data)
        return data


def _open_container(reader: Any, demuxer: str | None, options: dict[str, str]) -> InputContainer:
    """FFmpeg gets a file object and no name, so that a name is never parsed as a URL."""
    options = options | {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}
    try:
        return av.open(reader, "r", demuxer, container_options=options)
    except av.FFmpegError as error:
        raise HushwaveError(
            "not an audio or video file in a supported format, or its header is corrupt"
        ) from error


def _build_raw_options(sample_rate: int, layout: str) -> dict[str, str]:
    return _NO_PROBING | {"sample_rate": str(sample_rate), "ch_layout": layout}


def get_codec_name(stream: Stream) -> str:
    """Return the name of a stream's codec, which may differ from that of its decoder."""
    name = stream.cctx.codec.canonical_name if stream.cctx else stream.name or "unknown"
    return name.removesuffix("_latm")  # LATM is a framing of AAC, which muxers add.


def contains_audio(file: BinaryIO) -> bool:
    """Return whether the content of a seekable file is a container with an audio track."""
    if riff.find_samples(file):
        return True
    try:
        with _open_container(FileWindow(file, 0, file.seek(0, io.SEEK_END)), None, {}) as container:
            return container.probe_score >= _MIN_PROBE_SCORE and bool(container.streams.audio)
    except HushwaveError:
        return False


class InputFile:
    """An open input, as a context manager.

    Args:
        file: A binary file or pipe.
        raw: The format of `file`, if it has no header.
        keep_container: Whether the output has the input's container. An unfragmented MP4 is then
            read without applying its edit lists, because the output keeps them.
        decodes: Whether the audio will be decoded. Otherwise, opening is faster.

    Attributes:
        family: The name of the demuxer.
        audio: The audio tracks that can be decoded.
        tags: FFmpeg's flat dictionary of the file's tags.
        span: The samples of a WAV or AIFF file.
        links: The byte range of each link of an Ogg file.
        movie: The moov box of an MP4 or QuickTime file.
        ignores_edit_lists: Whether packets are on the media timeline of an MP4 file.
        packet_counts: The number of non-empty packets that `demux` yielded, by stream index.

    Raises:
        HushwaveError: If the input is truncated, is not media, or has no decodable audio.
    """

    def __init__(
        self,
        file: BinaryIO,
        raw: RawPcm | None = None,
        *,
        keep_container: bool = False,
        decodes: bool = True,
    ) -> None:
        # FFmpeg searches the whole first packet of a WAV file for other codecs, at 30 ms per MB.
        self._wav_packet_bytes = 1 << 15 if decodes else 1 << 10
        self.file, self.piped = file, not is_seekable(file)
        self.family, self.head, self.size = "", b"", 0
        self.tags: dict[str, str] = {}
        self.span: riff.SampleSpan | None = None
        self.links: list[tuple[int, int]] = []
        self.box_spans: list[boxes.BoxSpan] = []
        self.movie: boxes.Box | None = None
        self.leading_tags: list[bytes] = []
        self.trailing_tags: list[bytes] = []
        self.ignores_edit_lists = False
        self.packet_counts: Counter[int] = Counter()
        self._demuxer: str | None = raw.encoding if raw else None
        self._options = _build_raw_options(raw.rate, f"{raw.channels} channels") if raw else {}
        with ExitStack() as stack:
            self._containers = stack
            self.container = self._open_pipe() if self.piped else self._open_file(keep_container)
            self.family = self.family or self.container.format.name.split(",")[0]
            self.tags |= self.container.metadata
            self.audio = self._list_decodable_tracks()
            self._containers = stack.pop_all()
        self.seconds = max(self.container.duration or 0, 0) / av.time_base
        if len(self.links) > 1:
            self.seconds = 0.0

    def __enter__(self) -> "InputFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._containers.close()

    def _open_range(self, start: int, end: int) -> InputContainer:
        return _open_container(FileWindow(self.file, start, end), self._demuxer, self._options)

    def _open_file(self, keep_container: bool) -> InputContainer:
        self.size = self.file.seek(0, io.SEEK_END)
        self._range = 0, self.size
        if not self._demuxer:
            self._probe_file(keep_container)
        container = self._containers.enter_context(self._open_range(*self._range))
        if container.format.name in ELEMENTARY_STREAMS:
            self.leading_tags = tags.read_leading_tags(self.file)
            audio_start = sum(map(len, self.leading_tags))
            self.trailing_tags = tags.read_trailing_tags(self.file, audio_start, self.size)
            hidden_tags = self.trailing_tags  # The demuxer would read them as audio.
            if container.format.name in ("wv", "tta"):  # These parse an APE tag at the very end.
                hidden_tags = [tag for tag in hidden_tags if tag.startswith(b"TAG")]
            if hidden_tags:
                self.tags, self._demuxer = dict(container.metadata), container.format.name
                self._range = 0, self.size - sum(map(len, hidden_tags))
                container = self._containers.enter_context(self._open_range(*self._range))
        return container

    def _probe_file(self, keep_container: bool) -> None:
        """Check the file's structure against its size, and choose the demuxer's arguments."""
        self.head = head = read_range(self.file, 0, _HEAD_BYTES)
        if not head:
            raise HushwaveError("the file is empty")
        self.span = span = riff.read_sample_span(self.file)
        if span and head.startswith(b"RIFX"):
            self._demuxer, sample_rate, channel_count = riff.read_rifx_format(self.file)
            check_format(sample_rate, channel_count)
            self._options = _build_raw_options(sample_rate, f"{channel_count} channels")
            self.family, self._range = "wav", (span.start, span.start + span.size)
        elif span and head[8:12] == b"WAVE":
            self._demuxer = "wav"
            self._options = _NO_PROBING | {
                "ignore_length": str(int(not span.finalized)),
                "max_size": str(self._wav_packet_bytes),
            }
        elif head[4:8] in boxes.FIRST_BOX_TYPES:
            self.box_spans = boxes.list_top_level_spans(self.file, self.size)
            self.movie = movie = boxes.read_movie(self.file, self.box_spans)
            is_fragmented = any(each.type == b"moof" for each in self.box_spans)
            if keep_container and movie and movie.find(b"trak") and not is_fragmented:
                self.ignores_edit_lists, self._options = True, {"ignore_editlist": "1"}
        elif head.startswith(b"\x1a\x45\xdf\xa3"):
            check_not_truncated(find_matroska_end(self.file), self.size)
        elif head.startswith(b"OggS"):
            self.links = ogg_pages.list_links(self.file, self.size)
            self._range = self.links[0]

    def _open_pipe(self) -> InputContainer:
        """FFmpeg's WAV demuxer waits for 64 kB, so it gets only the header of PCM audio."""
        pipe = _PipeReader(self.file)
        self.head = pipe.head
        if not (pipe.head or self._demuxer):
            raise HushwaveError("the pipe is empty")
        found = riff.find_samples(io.BytesIO(pipe.head))
        if found and pipe.head[8:12] == b"WAVE" and not self._demuxer:
            start, size = found
            if pipe.head.startswith(b"RIFX"):
                encoding, sample_rate, channel_count = riff.read_rifx_format(io.BytesIO(pipe.head))
                self._demuxer = encoding
                self._options = _build_raw_options(sample_rate, f"{channel_count} channels")
            else:
                self._probe_wav_header(pipe.head[:start])
            if self._demuxer:
                self.family, pipe.head = "wav", pipe.head[start:]
                pipe.remaining_bytes = None if riff.is_placeholder_size(size) else size
        return self._containers.enter_context(_open_container(pipe, self._demuxer, self._options))

    def _probe_wav_header(self, header: bytes) -> None:
        with _open_container(io.BytesIO(header), "wav", _NO_PROBING) as container:
            track = container.streams.audio[0]
            if (encoding := get_codec_name(track).removeprefix("pcm_")) in RAW_CODECS:
                self._demuxer, self.tags = encoding, dict(container.metadata)
                self._options = _build_raw_options(track.cctx.sample_rate, track.cctx.layout.name)

    def _list_decodable_tracks(self) -> list[av.AudioStream]:
        tracks = self.container.streams.audio
        if not tracks:
            raise HushwaveError("it has no audio track")
        decodable = [track for track in tracks if track.cctx and track.cctx.sample_rate]
        if not decodable:
            raise HushwaveError(
                f"its audio cannot be decoded: the codec ({get_codec_name(tracks[0])}) is "
                "unsupported, or the track is empty or corrupt"
            )
        for track in decodable:
            check_format(track.cctx.sample_rate, track.cctx.layout.nb_channels)
        return decodable

    @property
    def portable_tags(self) -> dict[str, str]:
        """The tags to write into another container. Ogg stores them on the track."""
        merged = self.tags | (self.audio[0].metadata if self.family == "ogg" else {})
        return {key: value for key, value in merged.items() if not MUXER_TAG_PATTERN.fullmatch(key)}

    @property
    def programs(self) -> list[Any]:
        """The programs that have streams. A broadcast recording also lists other channels."""
        return [program for program in self.container.programs if program.streams]

    @property
    def has_level_tags(self) -> bool:
        """Whether a tag, such as ReplayGain, depends on the level of the samples."""
        if self.span and self.family == "wav" and riff.find_broadcast_loudness(self.file):
            return True
        keys = [*self.tags, *(key for track in self.audio for key in track.metadata)]
        blocks = (*self.leading_tags, *self.trailing_tags)
        keys += [block.replace(b"\0", b"").decode("latin-1") for block in blocks]
        return any(map(tags.LEVEL_KEY_PATTERN.search, keys))

    def get_track_number(self, track: Stream) -> int:
        """Return the position of `track` among the audio tracks, counting from 1."""
        return [each.index for each in self.container.streams.audio].index(track.index) + 1

    def demux(self) -> Iterator["av.Packet[Any]"]:
        """Yield the packets of every stream, and of every link of a chained Ogg file."""
        packets = self.container.demux()
        if self.family in ("mpegts", "mpeg"):
            packets = unwrap_timestamps(packets)
        for packet in packets:
            self.packet_counts[packet.stream_index] += packet.size > 0
            yield packet
        for link in self.links[1:]:
            with self._open_range(*link) as container:
                indices = [track.index for track in container.streams.audio]
                if indices != [track.index for track in self.audio] or len(indices) > 1:
                    raise HushwaveError("a chained Ogg file must have one audio track in each link")
                yield from container.demux(audio=0)

    def read_packets(self, stream: Stream, max_count: int | None) -> Iterator["av.Packet[Any]"]:
        """Yield the first non-empty packets of `stream`, without advancing `demux`."""
        with self._open_range(*self._range) as container:
            for other in container.streams:
                other.discard = Discard.default if other.index == stream.index else Discard.all
            packets = container.demux(container.streams[stream.index])
            yield from islice((packet for packet in packets if packet.size), max_count)

    def count_unparsed_packets(self) -> Counter[int]:
        """Count each stream's packets as stored, which is faster than parsing MPEG video."""
        options = self._options | {"fflags": "+noparse+nofillin", "probesize": "32"}
        with _open_container(
            FileWindow(self.file, *self._range), self._demuxer, options
        ) as container:
            counts = Counter(
                packet.stream.id for packet in container.demux() if packet.size and packet.stream
            )
        return Counter({stream.index: counts[stream.id] for stream in self.container.streams})

    def read_cover(self, stream: Stream) -> tuple[str, bytes]:
        """Return the MIME type and the bytes of an attached picture."""
        subtype = get_codec_name(stream).replace("mjpeg", "jpeg")
        return f"image/{subtype}", b"".join(map(bytes, self.read_packets(stream, 1)))
