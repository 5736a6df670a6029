"""Enhancing one track's blocks, with excluded ranges and detection of long removals."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hushwave.audio import Floats
from hushwave.media.decoding import Block, SignalFormat
from hushwave.runtime.engine import Engine

_FADE_SECONDS = 0.05
_WINDOW_SECONDS = 0.5
_MIN_LOUD_POWER = 10 ** (-40 / 10)
_MAX_REMAINING_POWER_RATIO = 10 ** (-10 / 10)
_MAX_INTERRUPTION_SECONDS = 1.01
_MIN_REMOVED_SECONDS = 9.99


def restore_excluded(
    block: Block, enhanced: Floats, ranges: Sequence[tuple[float, float]]
) -> Floats:
    """Return `enhanced` with the samples of `block` in `ranges`, and fades outside them."""
    sample_rate = block.format.sample_rate
    block_end = block.start_seconds + block.sample_count / sample_rate
    nearby = [
        (start, end)
        for start, end in ranges
        if start - _FADE_SECONDS < block_end and end + _FADE_SECONDS > block.start_seconds
    ]
    if not nearby:
        return enhanced
    times = block.start_seconds + np.arange(block.sample_count) / sample_rate
    distance = np.min([np.maximum(start - times, times - end) for start, end in nearby], axis=0)
    # A raised cosine from exactly 0 inside a range to exactly 1 at the end of the fade.
    weight = np.sin(np.pi / 2 * (distance / _FADE_SECONDS).clip(0, 1)).astype(np.float32) ** 2
    return weight * enhanced + (1 - weight) * block.samples


class RemovalDetector:
    """Finds ranges of 10 s or more where audio above -40 dBFS lost 10 dB or more."""

    def __init__(self) -> None:
        self._ranges: list[list[float]] = []
        self._window_index = self._value_count = 0
        self._input_energy = self._output_energy = 0.0

    def update(self, block: Block, enhanced: Floats) -> None:
        """Add an input block and its output."""
        position, sample_rate = 0, block.format.sample_rate
        while position < block.sample_count:
            time = block.start_seconds + (position + 0.5) / sample_rate
            if (window_index := math.floor(time / _WINDOW_SECONDS)) != self._window_index:
                self._close_window()
                self._window_index = window_index
            end = position + max(
                math.ceil(((window_index + 1) * _WINDOW_SECONDS - time) * sample_rate), 1
            )
            noisy, output = block.samples[:, position:end], enhanced[:, position:end]
            self._input_energy += float(np.einsum("ij,ij", noisy, noisy))
            self._output_energy += float(np.einsum("ij,ij", output, output))
            self._value_count += noisy.size
            position = end

    def _close_window(self) -> None:
        is_loud = self._input_energy > _MIN_LOUD_POWER * self._value_count
        if is_loud and self._output_energy < _MAX_REMAINING_POWER_RATIO * self._input_energy:
            start = self._window_index * _WINDOW_SECONDS
            if not self._ranges or start - self._ranges[-1][1] > _MAX_INTERRUPTION_SECONDS:
                self._ranges = [*self._filter_long_ranges(), [start, start]]
            self._ranges[-1][1] = start + _WINDOW_SECONDS
        self._value_count, self._input_energy, self._output_energy = 0, 0.0, 0.0

    def _filter_long_ranges(self) -> list[list[float]]:
        return [each for each in self._ranges if each[1] - each[0] >= _MIN_REMOVED_SECONDS]

    def list_ranges(self) -> list[list[float]]:
        """Return the [start, end] of each range, in seconds, after the last block."""
        self._close_window()
        # A model passes the first notes of an intro, which the suggested range must still include.
        return [
            [start if start > _MAX_INTERRUPTION_SECONDS else 0.0, end]
            for start, end in self._filter_long_ranges()
        ]


class TrackEnhancer:
    """Enhances a track, and pairs the output with the input samples that it replaces.

    Args:
        engine: The loaded model.
        exclude: The (start, end) ranges, in seconds, that pass unchanged.
        live: Whether to use the streaming model, and to return output as early as possible.
    """

    def __init__(
        self, engine: Engine, exclude: Sequence[tuple[float, float]], *, live: bool
    ) -> None:
        self._create_processor = engine.stream if live else engine.create_pipeline
        self._exclude = exclude
        self._processor: Any = None
        self._format: SignalFormat | None = None
        self._pending: deque[Block] = deque()
        self.detector = RemovalDetector()

    def push(self, block: Block) -> Iterator[tuple[Block, Block]]:
        """Yield the (input, enhanced) pairs that are complete after `block`."""
        if block.format != self._format:
            yield from self.flush()
            self._format = block.format
            self._processor = self._create_processor(
                block.format.sample_rate, block.format.channel_count
            )
        self._pending.append(block)
        yield from self._pair_with_input(self._processor.push(block.samples))

    def flush(self) -> Iterator[tuple[Block, Block]]:
        """Yield the remaining pairs."""
        if self._pending:
            yield from self._pair_with_input(np.atleast_2d(self._processor.flush()))

    def _pair_with_input(self, samples: Floats) -> Iterator[tuple[Block, Block]]:
        while samples.size:
            block = self._pending.popleft()
            if block.sample_count > samples.shape[1]:
                block, remainder = block.split(samples.shape[1])
                self._pending.appendleft(remainder)
            enhanced = restore_excluded(block, samples[:, : block.sample_count], self._exclude)
            samples = samples[:, block.sample_count :]
            if not block.hidden:
                self.detector.update(block, enhanced)
            yield block, replace(block, samples=enhanced)
