"""Writing Ogg files with the input's comment headers, video streams and chain structure."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from typing import Any

from hushwave.media import vorbis_comments
from hushwave.media.byte_io import copy_range
from hushwave.media.encoding import Packets, TrackEncoder
from hushwave.media.muxers.base import Muxer, OutputPlan
from hushwave.media.ogg_pages import Page, PageWriter, iterate_pages
from hushwave.media.tags import Levels
from hushwave.media.vorbis_comments import COMMENT_PREFIXES, STREAMINFO, VORBIS_COMMENT, FlacBlock

_PAGE_SECONDS = 0.5
_MIN_START_OFFSET_SECONDS = 0.1
_OPUS_GRANULE_RATE = 48_000


def _build_headers(
    encoder: TrackEncoder, blocks: list[FlacBlock], levels: Levels | None
) -> list[bytes]:
    """Return the header packets of a logical stream, with the metadata in `blocks`."""
    extradata = encoder.extradata or b""
    if encoder.codec == "flac":
        comments = vorbis_comments.merge_blocks(
            [each for each in blocks if each[0] == VORBIS_COMMENT]
        )
        others = [each for each in blocks if each[0] != VORBIS_COMMENT]
        info, *headers = vorbis_comments.serialize_flac_blocks(
            [(STREAMINFO, extradata), (VORBIS_COMMENT, comments.serialize(levels)), *others]
        )
        return [b"\x7fFLAC\1\0" + len(headers).to_bytes(2) + b"fLaC" + info, *headers]
    comments = vorbis_comments.merge_blocks(blocks)
    if encoder.codec == "opus":
        return [extradata, COMMENT_PREFIXES["opus"] + comments.serialize(levels)]
    comments.trailer = comments.trailer if comments.trailer[:1] == b"\1" else b"\1"  # Framing bit.
    vorbis: Any = encoder.encoder
    return [
        vorbis.headers[0],
        COMMENT_PREFIXES["vorbis"] + comments.serialize(levels),
        vorbis.headers[2],
    ]


class _LogicalStream:
    """Queues one track's packets, and writes them as pages."""

    def __init__(self, writer: PageWriter, encoder: TrackEncoder, headers: list[bytes]) -> None:
        self._writer, self._headers = writer, headers
        is_opus = encoder.codec == "opus"
        self.granule_rate = _OPUS_GRANULE_RATE if is_opus else encoder.encoder.sample_rate
        self._scale = self.granule_rate // encoder.encoder.sample_rate
        self._queue: deque[tuple[bytes, int]] = deque()
        self.position = 0
        self.is_flushed = False

    def append(self, packets: Packets) -> None:
        for packet in packets:
            if packet.size:
                self.position += (packet.duration or 0) * self._scale
                self._queue.append((bytes(packet), self.position))

    def write_header_page(self) -> None:
        """Write the identification header, or else all the other headers, once."""
        header_count = len(self._headers) if self._writer.page_count else 1
        self._writer.write_packets((packet, 0) for packet in self._headers[:header_count])
        del self._headers[:header_count]

    def write_until(self, position: float) -> None:
        """Write the packets up to the granule `position`, but hold one for the last page."""
        while self._headers:
            self.write_header_page()
        while len(self._queue) > 1 and self._queue[0][1] <= position:
            end = min(self._queue[0][1] + _PAGE_SECONDS * self.granule_rate, position)
            page = []
            while len(self._queue) > 1 and self._queue[0][1] <= end:
                page.append(self._queue.popleft())
            self._writer.write_packets(page)

    def write_last_page(self) -> None:
        self.write_until(self.position - _PAGE_SECONDS * self.granule_rate)
        if self._queue and self._queue[0][1] == 0:  # Vorbis: the first page sets the start time.
            self.write_until(self.position)
        self._writer.write_packets(self._queue, last=True)
        self._queue.clear()


class OggMuxer(Muxer):
    """Replaces the pages of the enhanced streams in an Ogg input, or writes a new Ogg file."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        super().__init__(plan, resources)
        self._copies_input = plan.same_format and not self.source.piped
        self._streams: dict[int, _LogicalStream] = {}
        self._indices_by_serial: dict[int, int] = {}
        self._pages: Iterator[Page] = iter(())
        self._page: Page | None = None
        self._link_index = 0
        self._start_link()

    def _start_link(self) -> None:
        source, plan = self.source, self.plan
        self._indices_by_serial.clear()
        for serial, (index, encoder) in zip(count(1), plan.encoders.items()):
            if self._copies_input:
                link = source.links[self._link_index]
                streams = vorbis_comments.list_ogg_audio_streams(source.file, link)
                serial, codec = streams[source.get_track_number(encoder.track) - 1]
                blocks = vorbis_comments.read_ogg_blocks(source.file, link, serial, codec)
                self._pages = iterate_pages(source.file, *link)
            else:
                blocks = [] if plan.audio_only else vorbis_comments.convert_metadata(source, index)
                # FFmpeg reads pictures only from the comments, also in Ogg FLAC.
                blocks = [(VORBIS_COMMENT, vorbis_comments.merge_blocks(blocks).serialize(None))]
            headers = _build_headers(encoder, blocks, plan.levels.get(index))
            stream = self._streams[index] = _LogicalStream(
                PageWriter(self.file, serial), encoder, headers
            )
            self._indices_by_serial[serial] = index
            start_seconds = (encoder.track.start_time or 0) * float(encoder.track.time_base)
            if (
                self._copies_input
                and not self._link_index
                and start_seconds > _MIN_START_OFFSET_SECONDS
            ):
                stream.position = round(start_seconds * stream.granule_rate)
        self._page = next(self._pages, None)

    def write_packets(self, index: int, packets: Packets) -> None:
        stream = self._streams[index]
        stream.append(packets)
        if self._copies_input:
            self._advance()
        else:
            stream.write_until(stream.position)

    def _advance(self) -> None:
        """Follow the input's page order, up to the first audio page that is not yet encoded."""
        while page := self._page:
            stream = self._streams.get(self._indices_by_serial.get(page.serial, -1))
            if stream is None:
                copy_range(self.source.file, page.offset, page.end, self.file)
            elif page.is_first:
                stream.write_header_page()
            elif not stream.is_flushed and (
                page.is_last or stream.position <= page.granule_position
            ):
                return
            elif page.is_last:
                stream.write_last_page()
            else:
                stream.write_until(page.granule_position)
            self._page = next(self._pages, None)

    def handle_format_change(self, index: int) -> None:
        link_index = self.plan.encoders[index].signal.link_index
        if link_index != self._link_index:
            self.finish()
        self._link_index = link_index
        self._start_link()

    def finish(self) -> None:
        for stream in self._streams.values():
            stream.is_flushed = True
            if not self._copies_input:
                stream.write_last_page()
        self._advance()
