"""Measuring and normalizing BS.1770 loudness with FFmpeg's filters, in constant memory."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import numpy as np
from av.filter import Graph

from hushwave.audio import Floats
from hushwave.media.byte_io import read_range
from hushwave.media.codec_settings import get_named_layout
from hushwave.media.decoding import (
    BLOCK_VALUES,
    Block,
    SignalFormat,
    convert_to_frame,
    convert_to_samples,
)
from hushwave.media.encoding import TrackEncoder

MAX_TRUE_PEAK_DB = -1.0
LOUDNESS_TOLERANCE_LU = 0.5

_ABSOLUTE_GATE_LUFS = -70
_PEAK_MARGIN_DB = 0.1  # True-peak meters differ by about this much.
_TARGET_ERROR_LU = 0.15
_MAX_PASS_COUNT = 8
_MIN_CEILING_DB = -20
_MAX_LIMITING_DB = 24
_OVERSAMPLED_RATE = 176_400


class _FilterChain:
    """Runs arrays of shape (channels, samples) through a list of (name, arguments) filters."""

    def __init__(self, signal: SignalFormat, filters: list[tuple[str, str]]) -> None:
        self._layout, self._sample_rate = (
            av.AudioLayout(get_named_layout(signal)).name,
            signal.sample_rate,
        )
        self._graph, self._position = Graph(), 0
        self._graph.threads = 1
        source = self._graph.add_abuffer(
            sample_rate=signal.sample_rate,
            format="flt",
            layout=self._layout,
            time_base=av.AVRational(1, signal.sample_rate),
        )
        nodes = [self._graph.add(name, arguments) for name, arguments in filters]
        self._graph.link_nodes(source, *nodes, self._graph.add("abuffersink")).configure()

    def process(self, samples: Floats | None) -> list[Any]:
        """Return the frames that are complete. None ends the input."""
        if samples is None:
            self._graph.push(None)
        else:
            self._graph.push(
                convert_to_frame(samples, self._layout, self._sample_rate, self._position)
            )
            self._position += samples.shape[1]
        frames = []
        try:
            while True:
                frames.append(self._graph.pull())
        except (BlockingIOError, EOFError):
            return frames


@dataclass(frozen=True)
class Measurement:
    """Integrated loudness, which is None for silence or under 0.4 s, and linear peaks."""

    loudness_lufs: float | None
    sample_peak: float
    true_peak: float


def measure_loudness(blocks: Iterable[Block], *, true_peak: bool) -> Measurement:
    """Measure a track. Parts in different formats are averaged in power, by duration."""
    energy = seconds = sample_peak = max_true_peak = 0.0
    arguments = f"metadata=1:peak={'true' if true_peak else 'none'}"
    for signal, group in groupby(blocks, lambda block: block.format):
        graph, sample_count = _FilterChain(signal, [("ebur128", arguments)]), 0
        loudness = float(_ABSOLUTE_GATE_LUFS)
        for block in group:
            sample_count += block.sample_count
            sample_peak = max(sample_peak, float(np.abs(block.samples).max()))
            for frame in graph.process(block.samples)[-2:]:
                loudness = float(frame.metadata.get("lavfi.r128.I", loudness))
        # The filter reports every 100 ms, so silence is needed to obtain the peak of the end.
        silence = np.zeros((signal.channel_count, signal.sample_rate // 4), np.float32)
        for frame in graph.process(silence):
            max_true_peak = max(max_true_peak, float(frame.metadata.get("lavfi.r128.true_peak", 0)))
        if loudness > _ABSOLUTE_GATE_LUFS:
            energy += 10 ** (loudness / 10) * sample_count / signal.sample_rate
            seconds += sample_count / signal.sample_rate
    loudness_lufs = 10 * math.log10(energy / seconds) if seconds else None
    return Measurement(loudness_lufs, sample_peak, max(max_true_peak, sample_peak))


class BlockSpool:
    """Stores a track's samples in a temporary `file`, for repeated reading."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.segments: list[tuple[SignalFormat, int]] = []

    def append(self, block: Block) -> None:
        self._file.write(block.samples.T.tobytes())
        is_continued = self.segments and self.segments[-1][0] == block.format
        previous_count = self.segments.pop()[1] if is_continued else 0
        self.segments.append((block.format, previous_count + block.sample_count))

    def iterate_blocks(self) -> Iterator[Block]:
        offset = 0
        for signal, sample_count in self.segments:
            step = BLOCK_VALUES // signal.channel_count
            for start in range(0, sample_count, step):
                size = 4 * signal.channel_count * min(step, sample_count - start)
                values = np.frombuffer(read_range(self._file, offset, size), np.float32)
                offset += size
                yield Block(values.reshape(-1, signal.channel_count).T, signal)


@dataclass(frozen=True)
class Normalization:
    """A gain, followed by a true-peak limiter unless `ceiling_db` is None."""

    gain_db: float = 0.0
    ceiling_db: float | None = None

    def apply(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yield the normalized blocks, with the same length and alignment."""
        gain = np.float32(10 ** (self.gain_db / 20))
        scaled = (replace(block, samples=gain * block.samples) for block in blocks)
        if self.ceiling_db is None:
            yield from scaled
        else:
            for signal, group in groupby(scaled, lambda block: block.format):
                yield from _limit_true_peak(group, signal, self.ceiling_db)


def _limit_true_peak(
    blocks: Iterable[Block], signal: SignalFormat, ceiling_db: float
) -> Iterator[Block]:
    factor = min(math.ceil(_OVERSAMPLED_RATE / signal.sample_rate), 4)
    limiter = f"limit={10 ** (ceiling_db / 20)}:attack=5:release=60:level=0:latency=1"
    filters = [
        ("aresample", str(factor * signal.sample_rate)),
        ("alimiter", limiter),
        ("aresample", str(signal.sample_rate)),
        ("aformat", "sample_fmts=flt"),
    ]
    graph, pending_count = _FilterChain(signal, filters), 0

    def process(samples: Floats) -> Iterator[Block]:
        nonlocal pending_count
        for frame in graph.process(samples):
            if (output := convert_to_samples(frame)[:, :pending_count]).size:
                pending_count -= output.shape[1]
                yield Block(output, signal)

    for block in blocks:
        pending_count += block.sample_count
        yield from process(block.samples)
    while pending_count:  # Silence pushes out what the look-ahead holds.
        yield from process(np.zeros((signal.channel_count, 4_096), np.float32))


def _encode_and_decode(blocks: Iterable[Block], track: TrackEncoder) -> Iterator[Block]:
    """Yield `blocks` as a player decodes them: a lossy codec changes the loudness and the peaks."""
    for signal, group in groupby(blocks, lambda block: block.format):
        encoder = track.create_encoder(signal)
        decoder: Any = av.CodecContext.create(track.codec, "r")
        decoder.extradata, decoder.sample_rate = encoder.extradata, encoder.sample_rate
        decoder.layout, decoder.thread_count = encoder.template.cctx.layout, 1
        converter = av.AudioResampler("flt", frame_size=16_384, threads=1)
        for block in chain(group, [None]):
            packets = encoder.flush() if block is None else encoder.encode(block.samples)
            frames = [
                frame for packet in packets for frame in decoder.decode(av.Packet(bytes(packet)))
            ]
            for frame in [*frames, None] if block is None else frames:
                for each in converter.resample(frame):
                    decoded = SignalFormat(
                        each.sample_rate, each.layout.name, each.layout.nb_channels
                    )
                    yield Block(convert_to_samples(each), decoded)


def find_normalization(
    spool: BlockSpool, target_lufs: float, track: TrackEncoder
) -> tuple[Normalization, Measurement]:
    """Find the gain and the limiter ceiling with which the encoded track meets its target.

    Returns:
        The settings nearest to `target_lufs` whose true peak is at most `MAX_TRUE_PEAK_DB`, and
        the measurement of the output with them. Silence gets no gain.
    """
    measurement, gain_db = measure_loudness(spool.iterate_blocks(), true_peak=False), 0.0
    if (measurement.loudness_lufs or _ABSOLUTE_GATE_LUFS) < -50 and measurement.sample_peak > 1e-7:
        gain_db = -20 * math.log10(measurement.sample_peak)  # Keep clear of the absolute gate.
        blocks = Normalization(gain_db).apply(spool.iterate_blocks())
        scaled = measure_loudness(blocks, true_peak=False)
        measurement = replace(
            measurement, loudness_lufs=scaled.loudness_lufs and scaled.loudness_lufs - gain_db
        )
    if measurement.loudness_lufs is None:
        return Normalization(), measurement
    initial_gain_db = target_lufs - measurement.loudness_lufs
    max_peak_db = MAX_TRUE_PEAK_DB - _PEAK_MARGIN_DB
    needs_limiter = initial_gain_db + 20 * math.log10(measurement.sample_peak) > max_peak_db
    settings = Normalization(
        initial_gain_db, max_peak_db - _PEAK_MARGIN_DB if needs_limiter else None
    )
    results: list[tuple[float, Normalization, Measurement]] = []
    previous: tuple[float, float] | None = None
    for _ in range(_MAX_PASS_COUNT):
        blocks = settings.apply(spool.iterate_blocks())
        if track.codec in ("aac", "mp3", "mp2", "opus", "vorbis", "ac3", "eac3"):
            blocks = _encode_and_decode(blocks, track)
        measurement = measure_loudness(blocks, true_peak=True)
        loudness, peak_db = (
            measurement.loudness_lufs or target_lufs,
            20 * math.log10(measurement.true_peak or 1e-9),
        )
        error, excess_db = target_lufs - loudness, peak_db - max_peak_db
        results.append(
            (abs(error) + 100 * max(excess_db, 0) + 100 * (excess_db > 0), settings, measurement)
        )
        if excess_db <= 0 and abs(error) <= _TARGET_ERROR_LU:
            break
        slope = 1.0  # Of loudness against gain. The limiter reduces it.
        if (
            previous
            and settings.ceiling_db is not None
            and abs(settings.gain_db - previous[0]) > 0.3
        ):
            slope = min(max((loudness - previous[1]) / (settings.gain_db - previous[0]), 0.2), 1.0)
        previous, ceiling_db = (settings.gain_db, loudness), settings.ceiling_db
        if excess_db > 0:
            ceiling_db = max_peak_db if ceiling_db is None else ceiling_db - excess_db
            ceiling_db = max(ceiling_db - 2 * _PEAK_MARGIN_DB, _MIN_CEILING_DB)
        gain_db = min(settings.gain_db + error / slope, initial_gain_db + _MAX_LIMITING_DB)
        settings = Normalization(gain_db, ceiling_db)
    return min(results, key=lambda result: result[0])[1:]
