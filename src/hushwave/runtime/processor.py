"""The signal path that arrays, files and streams share."""

import copy
from collections import deque
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.backend import Backend, State
from hushwave.runtime.channel import Channel
from hushwave.runtime.channel_link import MAX_LINKED_CHANNELS, ChannelLink
from hushwave.runtime.channel_model import CAUSAL_BATCH_FRAMES
from hushwave.runtime.dry_mix import DryMix
from hushwave.runtime.samples import check_model_output
from hushwave.runtime.speech_probability import compute_speech_probability
from hushwave.runtime.stft import Spectra, get_stft, view_frames

_MAX_SINGLE_FRAMES = 3
"""Up to this many frames are faster one by one than in one call with dynamic shapes."""


class _Job(NamedTuple):
    """One model call for each distinct channel, in progress on a thread pool."""

    noisy: list[Spectra]
    enhanced: list[Future[Spectra]]
    frames: Floats
    output_count: int


class Processor:
    """Enhances float32 (channels, samples) incrementally.

    Channels whose samples have been identical so far share one `Channel`, which is copied at the
    first sample in which they differ.

    Attributes:
        dry_mix: The attenuation limit.
        hop_shapes: The shapes that `push_hops` takes. It is empty unless the audio is live mono.
    """

    def __init__(
        self,
        backend: Backend,
        rate: int,
        channel_count: int,
        *,
        live: bool,
        state: State,
        max_attenuation_db: float | None,
    ) -> None:
        self._stft = stft = get_stft(backend.framing, rate)
        self._segment_frames = backend.framing.segment_frames
        self.dry_mix = DryMix(max_attenuation_db, stft.hop_samples)
        self._channels = [Channel(backend, stft, live, state)]
        self._source_rows = [0]  # For each of `_channels`, an input row with its samples.
        self._channel_indices = np.zeros(channel_count, np.intp)  # For each input row.
        self._link: ChannelLink | None = None
        self._jobs: deque[_Job] = deque()
        self._last_spectra: tuple[list[Spectra], list[Spectra]] = [], []

        # The first frame starts in silence before the audio. The output for that is discarded.
        self._buffered_count = self._history_count = stft.window_samples - stft.hop_samples
        self._blocks = [np.zeros((channel_count, self._history_count), np.float32)]
        self._discard_count = stft.synthesis_samples - stft.hop_samples
        self._min_buffered_count = (
            self._history_count + (self._segment_frames or 1) * stft.hop_samples
        )
        has_frame_path = live and stft.matrix_dft is not None
        hop_counts = (
            range(1, _MAX_SINGLE_FRAMES + 1) if has_frame_path and channel_count == 1 else ()
        )
        self.hop_shapes = [(hop_count * stft.hop_samples,) for hop_count in hop_counts]
        self._single_frame_limit = has_frame_path * (
            self._min_buffered_count + _MAX_SINGLE_FRAMES * stft.hop_samples
        )

    def get_speech_probability(self) -> float:
        """Return the probability of speech in any channel, in the latest output frame."""
        last_frames = ([np.atleast_2d(x)[-1] for x in rows] for rows in self._last_spectra)
        return float(max(map(compute_speech_probability, *last_frames), default=0, key=float))

    def push(
        self, samples: Floats, executor: Executor | None = None, read_ahead: int = 0
    ) -> Floats:
        """Consume (channels, samples), and return the output samples that are complete.

        Args:
            samples: Finite samples. They are not retained.
            executor: Runs the model calls. With None, they run on the calling thread.
            read_ahead: The number of model calls that may remain in progress on `executor`.
        """
        if self._buffered_count + samples.shape[1] < self._single_frame_limit and (
            len(self._channels) == len(samples) or self._find_divergence(samples) is None
        ):
            return self._push_single_frames(samples)
        outputs: list[Floats] = []
        while len(self._channels) < len(samples) and (
            (index := self._find_divergence(samples)) is not None
        ):
            self._process_samples(samples[:, :index], outputs, executor, read_ahead)
            self._complete_jobs(outputs, 0)
            self._split_channels(samples[:, index])
            samples = samples[:, index:]
        self._process_samples(samples, outputs, executor, read_ahead)
        return outputs[0] if len(outputs) == 1 else np.concatenate([samples[:, :0], *outputs], 1)

    def push_hops(self, samples: Floats) -> Floats:
        """A faster equivalent of `push` for whole hops of mono audio, in and out as (samples,)."""
        channel = self._channels[0]
        transform = channel.frame_transform
        if self._blocks[-1] is not transform.history or self.dry_mix.is_active:
            output = self.push(samples[None])[0]
            if self._buffered_count == self._history_count:
                transform.history[...] = self._blocks[0]
                self._blocks = [transform.history]
            return output
        if len(samples) > (hop := self._stft.hop_samples):
            return np.concatenate((self.push_hops(samples[:hop]), self.push_hops(samples[hop:])))
        noisy = channel.analyze_frame(transform.append_hop(samples))
        high_gain = channel.estimate_high_band_gain(noisy, channel.enhance_frame())
        return channel.synthesize_frame(high_gain)

    def drain(self) -> Floats:
        """Wait for the model calls in progress, and return their output."""
        outputs = [np.empty((len(self._channel_indices), 0), np.float32)]
        self._complete_jobs(outputs, 0)
        return np.concatenate(outputs, axis=1)

    def flush(self, executor: Executor | None = None, read_ahead: int = 0) -> Floats:
        """Return the remaining output, as if silence followed. No call may follow."""
        stft, channel_count = self._stft, len(self._channel_indices)
        pending_count = (
            self._buffered_count
            + sum(job.output_count for job in self._jobs) * stft.hop_samples
            - (stft.window_samples - stft.synthesis_samples + self._discard_count)
        )
        outputs = [np.empty((channel_count, 0), np.float32)]
        if pending_count:
            padding = self._history_count + -self._buffered_count % stft.hop_samples
            outputs.append(
                self.push(np.zeros((channel_count, padding), np.float32), executor, read_ahead)
            )
            if frame_count := (self._buffered_count - self._history_count) // stft.hop_samples:
                samples = np.ascontiguousarray(np.concatenate(self._blocks, axis=1))
                self._process_frames(samples, 0, frame_count, frame_count, outputs, executor)
            self._complete_jobs(outputs, 0)
        return np.concatenate(outputs, axis=1)[:, :pending_count]

    def _push_single_frames(self, samples: Floats) -> Floats:
        """The fast path for live audio, where the cost is dominated by the number of calls."""
        window, hop = self._stft.window_samples, self._stft.hop_samples
        buffer = np.concatenate((*self._blocks, samples), 1)
        outputs = []
        while buffer.shape[1] >= window:
            output = self._enhance_first_frame(buffer)
            if self.dry_mix.is_active:
                output = self.dry_mix.apply(buffer[:, window - 2 * hop : window - hop], output)
            if self._discard_count:
                self._discard_count -= hop
            else:
                outputs.append(output)
            buffer = buffer[:, hop:]
        self._blocks, self._buffered_count = [buffer], buffer.shape[1]
        return outputs[0] if len(outputs) == 1 else np.concatenate([buffer[:, :0], *outputs], 1)

    def _enhance_first_frame(self, buffer: Floats) -> Floats:
        """Return the (channels, hop_samples) that the first frame of `buffer` completes."""
        # Running the channels stage by stage keeps each stage's code and weights in the CPU cache.
        channels, window = self._channels, self._stft.window_samples
        noisy = [
            channels[index].analyze_frame(buffer[row, :window])
            for index, row in enumerate(self._source_rows)
        ]
        enhanced = [channel.enhance_frame() for channel in channels]
        high_gains = list(map(Channel.estimate_high_band_gain, channels, noisy, enhanced))
        if self._link:
            high_gains = self._link.process_frame(noisy, enhanced, high_gains)
        self._last_spectra = noisy, enhanced
        return self._stack_rows(list(map(Channel.synthesize_frame, channels, high_gains)))

    def _stack_rows(self, rows: list[Floats]) -> Floats:
        """Return (channels, samples) from one row for each of `_channels`."""
        if len(self._channel_indices) == 1:
            return rows[0][None]
        return np.array([rows[index] for index in self._channel_indices.tolist()])

    def _find_divergence(self, samples: Floats) -> int | None:
        """Return the first index at which two rows that share a `Channel` differ."""
        differs = (samples != samples[self._source_rows][self._channel_indices]).any(0)
        return int(differs.argmax()) if differs.any() else None

    def _split_channels(self, values: Floats) -> None:
        """Give the rows that differ in `values`, one sample per row, their own `Channel`."""
        keys = list(zip(self._channel_indices.tolist(), values.tolist(), strict=True))
        new_indices = {keys[row]: index for index, row in enumerate(self._source_rows)}
        for row, key in enumerate(keys):
            if key not in new_indices:
                new_indices[key] = len(self._channels)
                self._channels.append(copy.deepcopy(self._channels[key[0]]))
                self._source_rows.append(row)
            self._channel_indices[row] = new_indices[key]
        if len(keys) <= MAX_LINKED_CHANNELS:
            self._link = ChannelLink(self._stft, len(self._channels))

    def _process_samples(
        self, samples: Floats, outputs: list[Floats], executor: Executor | None, read_ahead: int
    ) -> None:
        self._buffered_count += samples.shape[1]
        if self._buffered_count < self._min_buffered_count:
            self._blocks.append(samples.copy())
            return
        buffer = np.empty((len(samples), self._buffered_count), np.float32)
        np.concatenate([*self._blocks, samples], 1, buffer)
        hop, start = self._stft.hop_samples, 0
        while self._buffered_count >= self._min_buffered_count:
            frame_count = self._segment_frames or min(
                (self._buffered_count - self._history_count) // hop, CAUSAL_BATCH_FRAMES
            )
            output_count = frame_count - self._stft.framing.overlap_frames
            self._process_frames(buffer, start, frame_count, output_count, outputs, executor)
            if executor:
                self._complete_jobs(outputs, -(-read_ahead // len(self._channels)))
            start += output_count * hop
            self._buffered_count -= output_count * hop
        self._blocks = [buffer[:, start:]]

    def _process_frames(
        self,
        buffer: Floats,
        start: int,
        frame_count: int,
        output_count: int,
        outputs: list[Floats],
        executor: Executor | None,
    ) -> None:
        """Run the model on `frame_count` frames from `start` on; `output_count` are then final."""
        stft = self._stft
        frames = view_frames(buffer, start, frame_count, stft.hop_samples, stft.window_samples)
        noisy, enhanced, futures = [], [], []
        for channel, row in zip(self._channels, self._source_rows, strict=True):
            spectra = (
                channel.analyze_segment(frames[row], output_count)
                if self._segment_frames
                else channel.analyze(frames[row])
            )
            noisy.append(spectra)
            if executor:
                futures.append(channel.model.submit(executor, spectra))
            else:
                enhanced.append(channel.model.enhance(spectra))
        if executor:
            self._jobs.append(_Job(noisy, futures, frames, output_count))
        else:
            outputs.append(self._synthesize(noisy, enhanced, frames, output_count))

    def _complete_jobs(self, outputs: list[Floats], remaining_count: int) -> None:
        while len(self._jobs) > remaining_count:
            noisy, futures, frames, output_count = self._jobs.popleft()
            enhanced = [future.result() for future in futures]
            outputs.append(self._synthesize(noisy, enhanced, frames, output_count))

    def _synthesize(
        self, noisy: list[Spectra], enhanced: list[Spectra], frames: Floats, output_count: int
    ) -> Floats:
        """Return (channels, samples) for the first `output_count` frames of a model call."""
        stft, channels = self._stft, self._channels
        for spectra in enhanced:
            check_model_output(spectra)
        if self._segment_frames:
            noisy = [spectra[:output_count] for spectra in noisy]
            enhanced = [
                channel.cross_fade(spectra, output_count)
                for channel, spectra in zip(channels, enhanced, strict=True)
            ]
        high_gains = list(map(Channel.estimate_high_band_gain, channels, noisy, enhanced))
        if self._link:
            enhanced, high_gains = self._link.process(noisy, enhanced, high_gains)
        self._last_spectra = noisy, enhanced
        rows = list(map(Channel.synthesize, channels, noisy, enhanced, high_gains))
        output = self._stack_rows(rows)
        if self.dry_mix.is_active:
            original = frames[:, :output_count, -stft.synthesis_samples :][..., : stft.hop_samples]
            output = self.dry_mix.apply(original.reshape(output.shape), output)
        if self._discard_count:
            discard_count = min(self._discard_count, output.shape[1])
            self._discard_count -= discard_count
            return output[:, discard_count:]
        return output
