"""One output file: its encoders, its muxer and its verification."""

from contextlib import ExitStack

from av.stream import Stream

from hushwave.errors import HushwaveError
from hushwave.media.byte_io import is_rewritable
from hushwave.media.codec_settings import find_replaced_codec, is_lossless_codec, is_lossless_track
from hushwave.media.decoding import Block
from hushwave.media.demuxing import InputFile, get_codec_name
from hushwave.media.formats import RAW_CODECS, Format
from hushwave.media.muxers import in_place
from hushwave.media.muxers.base import Muxer, OutputPlan
from hushwave.media.streams import classify_stream, is_stream_expected
from hushwave.media.verification import verify_output

_SELF_DESCRIBING_CODECS = ("ac3", "eac3", "mp2", "mp3")


def supports_format_changes(source: InputFile, track: Stream, same_format: bool) -> bool:
    """Return whether the output can follow a change of sample rate or layout within `track`."""
    if not same_format or source.family == "wav":
        return False
    codec = get_codec_name(track)
    is_adts = track.name == "aac" and source.family in ("aac", "mpegts")
    return codec in _SELF_DESCRIBING_CODECS or is_adts or len(source.links) > 1


def _copies_streams(plan: OutputPlan) -> bool:
    """Return whether the output gets packets of input streams, other than cover art."""
    kinds = (
        classify_stream(plan.source, stream)
        for stream in plan.source.container.streams
        if stream.index not in plan.encoders
    )
    return not plan.audio_only and any(
        kind != "cover" and is_stream_expected(kind, plan.format, plan.same_format)
        for kind in kinds
    )


def _choose_muxer(plan: OutputPlan) -> type[Muxer]:
    """Import only the muxer that is needed, which shortens the start-up of the command."""
    source = plan.source
    copies_input = plan.same_format and not source.piped
    if copies_input and source.ignores_edit_lists:
        from hushwave.media.muxers.mp4 import Mp4Muxer

        return Mp4Muxer
    if copies_input and in_place.can_overwrite_samples(plan):
        is_contiguous = source.family in in_place.CONTIGUOUS_DEMUXERS
        return in_place.ContiguousSampleMuxer if is_contiguous else in_place.InterleavedSampleMuxer
    if plan.format.muxer == "flac":
        from hushwave.media.muxers.flac import FlacMuxer

        return FlacMuxer
    if plan.format.muxer == "ogg" and (
        copies_input or not (_copies_streams(plan) or plan.encoders.keys() - {min(plan.encoders)})
    ):
        from hushwave.media.muxers.ogg import OggMuxer

        return OggMuxer
    from hushwave.media.muxers.ffmpeg import FfmpegMuxer

    return FfmpegMuxer


def check_track_count(output_format: Format, track_count: int) -> None:
    """Raise `HushwaveError` if `output_format` cannot store `track_count` audio tracks."""
    if output_format.single_track and track_count > 1:
        raise HushwaveError(
            f"it has {track_count} audio tracks, but {output_format.muxer} stores one; "
            "write .mka, or select one with --track (tracks=)"
        )


def report_codec_changes(plan: OutputPlan) -> None:
    """Log each codec that had to be replaced. From lossless to lossy, that is a loss."""
    for encoder in plan.encoders.values():
        if plan.same_format and (codec := find_replaced_codec(encoder.track, encoder.codec)):
            message = f"no {codec} encoder is available for this track; writing {encoder.codec}"
            if is_lossless_track(encoder.track) and not is_lossless_codec(encoder.codec):
                plan.policy.report_loss(f"{message}, which is lossy", "write .mkv")
            else:
                plan.policy.notify(message)


class Output:
    """Encodes blocks into the file of `plan`. The caller closes `resources` afterwards."""

    def __init__(self, plan: OutputPlan, resources: ExitStack) -> None:
        self._plan = plan
        self._is_pipe = not is_rewritable(plan.file)
        report_codec_changes(plan)
        self.muxer = _choose_muxer(plan)(plan, resources)

    def write_block(self, index: int, block: Block) -> None:
        """Append `block` to the track with stream `index`."""
        encoder, muxer = self._plan.encoders[index], self.muxer
        if block.format != encoder.signal:
            if encoder.duration_seconds:
                muxer.write_packets(index, encoder.flush())
            encoder.restart(block.format)
            muxer.handle_format_change(index)
        if isinstance(muxer, in_place.ContiguousSampleMuxer):
            muxer.track_peaks(block.samples)
        for packets in encoder.encode(block):
            muxer.write_packets(index, packets)
        if self._is_pipe:
            self._plan.file.flush()

    def finish(self) -> None:
        """Complete the file, and verify it if it can be read back.

        Raises:
            DataLossError: If it differs from the input, unless losses are allowed.
        """
        plan = self._plan
        for index, encoder in plan.encoders.items():
            self.muxer.write_packets(index, encoder.flush())
        self.muxer.finish()
        plan.file.flush()
        if not self._is_pipe and plan.file.readable() and plan.format.muxer not in RAW_CODECS:
            verify_output(plan, self.muxer.dropped_indices)
            plan.file.seek(0, 2)
