"""Which of an input's streams an output container is expected to contain."""

from av.stream import Disposition, Stream

from hushwave.media.boxes import find_track
from hushwave.media.demuxing import InputFile, get_codec_name
from hushwave.media.formats import Format


def classify_stream(source: InputFile, stream: Stream) -> str:
    """Return the stream's type, "cover" for a picture, or "generated" if muxers rebuild it.

    The generated streams are timecode, chapter and navigation tracks. A broadcast's stream that
    has no packets at the start, and usually none at all, is "undescribed".
    """
    parameters = getattr(stream.cctx, "sample_rate", getattr(stream.cctx, "width", None))
    if parameters == 0 and source.family == "mpegts" and stream.type in ("audio", "video"):
        return "undescribed"
    if stream.disposition & Disposition.attached_pic:
        return "cover"
    if stream.type not in ("data", "unknown"):
        return stream.type
    track = source.movie and find_track(source.movie, stream.id)
    handler = track and track.find(b"mdia", b"hdlr")
    is_chapter_track = bool(source.container.chapters()) and (
        handler.data[8:12] in (b"text", b"sbtl") if handler else source.family == "mov"
    )
    is_index = stream.name in ("dvd_nav_packet", "epg") or source.family == "ogg"
    return "generated" if is_chapter_track or is_index or "timecode" in stream.metadata else "data"


def is_stream_expected(kind: str, output_format: Format, same_format: bool) -> bool:
    """Return whether a stream of `kind` belongs in the output. A conversion to .wav drops video."""
    if kind in ("generated", "undescribed"):
        return False
    if kind == "cover":
        return same_format or output_format.cover
    if kind == "attachment":
        return output_format.muxer == "matroska"
    if kind == "audio":
        return same_format or not output_format.single_track
    return same_format or output_format.video


def describe_stream(stream: Stream) -> str:
    """Return a name for error messages, such as "video track 0 (h264)"."""
    return f"{stream.type} track {stream.index} ({get_codec_name(stream)})"
