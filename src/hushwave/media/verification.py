"""Comparing a complete output with its input, before the output gets its name."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from av.stream import Discard, Stream

from hushwave.errors import HushwaveError
from hushwave.media.demuxing import MUXER_TAG_PATTERN, InputFile, get_codec_name
from hushwave.media.encoding import TrackEncoder
from hushwave.media.muxers.base import OutputPlan
from hushwave.media.streams import classify_stream, describe_stream, is_stream_expected
from hushwave.media.tags import LEVEL_KEY_PATTERN

_INDEXED_DEMUXERS = ("mov", "wav", "aiff", "w64", "au", "flac", "mxf")
"""Their headers give exact durations and packet counts, so their packets are not read again."""

_DURATION_TOLERANCE_SECONDS = 0.1
_DURATION_TOLERANCE_SAMPLES = 6_144  # The delay and the padding of any encoder.
_MAX_LISTED_DIFFERENCES = 4


class _PacketScan:
    """The packet count and the duration of each stream of an output."""

    def __init__(self, output: InputFile) -> None:
        self.counts: Counter[int] = Counter()
        self.durations: dict[int, float] = defaultdict(float)
        if output.family in _INDEXED_DEMUXERS:
            for stream in output.container.streams:
                self.counts[stream.index] = stream.frames
                self.durations[stream.index] = (stream.duration or 0) * float(stream.time_base)
            return
        starts: dict[int, int] = {}
        unparsed_streams = output.container.streams.video if output.family == "mpegts" else ()
        for stream in unparsed_streams:  # FFmpeg writes one PES packet per video packet.
            stream.discard = Discard.all
        for packet in output.demux():
            index, time_base = packet.stream_index, float(packet.time_base)
            if output.links or packet.pts is None:  # Each link of a chain restarts its timestamps.
                self.durations[index] += (packet.duration or 0) * time_base
            else:
                start = starts.setdefault(index, packet.pts)
                self.durations[index] = (packet.pts + (packet.duration or 0) - start) * time_base
        self.counts = output.packet_counts
        if unparsed_streams:
            counts = output.count_unparsed_packets()
            for stream in unparsed_streams:
                self.counts[stream.index] = counts[stream.index]


def _list_properties(stream: Any, same_format: bool) -> dict[str, object]:
    properties: dict[str, object] = {"codec": get_codec_name(stream)}
    if stream.type == "audio" and stream.cctx:
        properties["channel count"] = stream.cctx.layout.nb_channels
        properties["sample rate"] = stream.cctx.sample_rate
    elif stream.type == "video" and stream.cctx:
        properties["size"] = f"{stream.cctx.width}x{stream.cctx.height}"
        properties["sample aspect ratio"] = f"{float(stream.sample_aspect_ratio) or 1:.2f}"
    if same_format:
        properties["disposition"] = stream.disposition
    return properties


def _group_streams(source: InputFile) -> dict[str, list[Stream]]:
    groups = defaultdict(list)
    for stream in source.container.streams:
        groups[classify_stream(source, stream)].append(stream)
    return groups


def _get_expected_seconds(encoder: TrackEncoder, source: InputFile) -> float:
    if source.ignores_edit_lists and encoder.clock:
        return (encoder.track.duration or 0) * float(encoder.track.time_base)
    if encoder.clock:
        return encoder.clock.get_time(encoder.duration_seconds) - encoder.clock.get_time(0)
    return encoder.duration_seconds


def _compare_streams(
    plan: OutputPlan, output: InputFile, dropped_indices: set[int]
) -> Iterator[str]:
    source, scan, actual_groups = plan.source, _PacketScan(output), _group_streams(output)
    for kind, streams in _group_streams(source).items():
        is_expected = not plan.audio_only and is_stream_expected(
            kind, plan.format, plan.same_format
        )
        if kind == "undescribed" and not plan.audio_only:
            yield from (
                f"{describe_stream(each)} is missing"
                for each in streams
                if source.packet_counts[each.index]
            )
        expected_streams = [
            stream
            for stream in streams
            if stream.index in plan.encoders
            or (is_expected and stream.index not in dropped_indices)
        ]
        for stream in expected_streams[len(actual_groups[kind]) :]:
            yield f"{describe_stream(stream)} is missing"
        for stream, actual in zip(expected_streams, actual_groups[kind], strict=False):
            name, expected = describe_stream(stream), _list_properties(stream, plan.same_format)
            if encoder := plan.encoders.get(stream.index):
                expected = {"codec": encoder.codec}
                if not encoder.has_restarted:
                    expected["channel count"] = encoder.signal.channel_count
                    if encoder.codec != "opus":  # Always decoded at 48 kHz.
                        expected["sample rate"] = encoder.encoder.sample_rate
                seconds, actual_seconds = (
                    _get_expected_seconds(encoder, source),
                    scan.durations[actual.index],
                )
                tolerance = _DURATION_TOLERANCE_SAMPLES / encoder.encoder.sample_rate
                if abs(actual_seconds - seconds) > max(tolerance, _DURATION_TOLERANCE_SECONDS):
                    yield f"{name} lasts {actual_seconds:.2f} s instead of {seconds:.2f} s"
            elif kind not in ("cover", "attachment") and output.family != "mxf":
                count = (
                    stream.frames
                    if source.ignores_edit_lists
                    else source.packet_counts[stream.index]
                )
                # PCM is regrouped into packets, and MP4 pads subtitles with empty ones.
                is_regrouped = (
                    get_codec_name(stream).startswith("pcm_") and not source.ignores_edit_lists
                )
                if scan.counts[actual.index] < count and not is_regrouped:
                    yield f"{name} has {scan.counts[actual.index]} packets instead of {count}"
            properties = _list_properties(actual, plan.same_format)
            for key, value in expected.items():
                if properties.get(key) != value:
                    yield f"the {key} of {name} is {properties.get(key)} instead of {value}"
            # Muxers give every track the file's creation time.
            tags = {key: value for key, value in stream.metadata.items() if key != "creation_time"}
            if plan.same_format and (keys := _find_changed_tags(tags, actual.metadata)):
                yield f"{name} lacks the tags {keys}"


def _normalize_key(key: str) -> str:
    return key.lower().replace(" ", "_")  # Matroska's muxer writes upper case without spaces.


def _find_changed_tags(expected: Mapping[str, str], actual: Mapping[str, str]) -> str:
    items = {(_normalize_key(key), value) for key, value in actual.items()}
    return ", ".join(
        key
        for key, value in expected.items()
        if value
        and (_normalize_key(key), value) not in items
        and not (MUXER_TAG_PATTERN.fullmatch(key) or LEVEL_KEY_PATTERN.fullmatch(key))
    )


def _find_timecode(source: InputFile) -> str | None:
    dictionaries = [source.tags, *(stream.metadata for stream in source.container.streams)]
    values = (
        value for each in dictionaries for key, value in each.items() if key.lower() == "timecode"
    )
    return next(values, None)


def _list_chapters(source: InputFile) -> list[tuple[float, str]]:
    return [
        (float(chapter["start"] * chapter["time_base"]), chapter["metadata"].get("title", ""))
        for chapter in source.container.chapters()
    ]


def _compare_metadata(plan: OutputPlan, output: InputFile) -> Iterator[str]:
    source = plan.source
    if plan.format.video and (timecode := _find_timecode(source)) not in (
        None,
        _find_timecode(output),
    ):
        yield f"the timecode {timecode} is missing"
    if not (plan.same_format or plan.format.cover) and _group_streams(source)["cover"]:
        yield "the cover art is missing"
    chapters, actual_chapters = _list_chapters(source), _list_chapters(output)
    if len(actual_chapters) < len(chapters):
        yield f"it has {len(actual_chapters)} of {len(chapters)} chapters"
    elif plan.same_format:
        for (start, title), (actual_start, actual_title) in zip(
            chapters, actual_chapters, strict=False
        ):
            if abs(start - actual_start) > 0.002 or title != actual_title:
                yield f"the chapter at {start:.2f} s has changed"
    actual_tags = output.portable_tags
    if not plan.same_format:  # Containers spell keys differently, so compare only the values.
        values = {
            value.strip() for value in (*actual_tags.values(), *output.audio[0].metadata.values())
        }
        actual_tags = {
            key: value for key, value in source.portable_tags.items() if value.strip() in values
        }
    if keys := _find_changed_tags(source.portable_tags, actual_tags):
        yield f"it lacks the tags {keys}"
    if len(output.programs) < len(source.programs) and plan.same_format:
        yield f"its {len(source.programs)} programs are merged into one"
    if plan.same_format:
        tag_counts = [len(each.leading_tags) + len(each.trailing_tags) for each in (source, output)]
        if tag_counts[1] < tag_counts[0] or len(output.links) != len(source.links):
            yield "an ID3 tag, an APE tag or a link of the Ogg chain is missing"


def _join_differences(differences: list[str]) -> str:
    omitted_count = len(differences) - _MAX_LISTED_DIFFERENCES
    suffix = f", and {omitted_count} more" if omitted_count > 0 else ""
    return "; ".join(differences[:_MAX_LISTED_DIFFERENCES]) + suffix


def verify_output(plan: OutputPlan, dropped_indices: set[int]) -> None:
    """Read the complete output in `plan.file`, and report how it differs from the input.

    A conversion only logs the tags, chapters and timecode that its container cannot store.

    Args:
        plan: The plan that the output was written with.
        dropped_indices: The input streams whose loss has already been reported.

    Raises:
        HushwaveError: If the output cannot be read.
        DataLossError: If something is missing or changed, unless `plan.policy` allows losses.
    """
    try:
        output = InputFile(
            plan.file,
            keep_container=plan.same_format and plan.source.ignores_edit_lists,
            decodes=False,
        )
    except HushwaveError as error:
        seconds = max(encoder.duration_seconds for encoder in plan.encoders.values())
        if seconds < _DURATION_TOLERANCE_SECONDS and not plan.same_format:
            return  # FFmpeg cannot identify a stream of less than two frames.
        raise HushwaveError(
            f"the {plan.format.muxer} output cannot be read back ({error}); write .mkv or .wav"
        ) from error
    with output:
        differences = list(_compare_streams(plan, output, dropped_indices))
        omissions = [] if plan.audio_only else list(_compare_metadata(plan, output))
    if plan.same_format:
        differences += omissions
    elif omissions:
        plan.policy.notify(f"converted to {plan.format.muxer}: {_join_differences(omissions)}")
    if differences:
        plan.policy.report_loss(
            f"the output differs from the input: {_join_differences(differences)}"
        )
