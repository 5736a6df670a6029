"""Many independent mono streams, enhanced together."""

import math
from collections.abc import Callable

import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.runtime.backend import Backend
from hushwave.runtime.batch_processor import BatchProcessor
from hushwave.runtime.onnx_backend import OnnxBackend
from hushwave.runtime.samples import (
    MAX_ENERGY,
    Audio,
    check_format,
    convert_to_float32,
    from_float,
    to_array,
)
from hushwave.runtime.stream import Stream

MAX_STREAM_COUNT = 4_096
_MIN_GROUP_SIZE = 5
"""Fewer streams are faster one by one."""
_MAX_GROUP_SIZE = 256
"""A model call for more streams takes more memory, and is no faster per stream."""


class _SingleStream:
    """The interface of a `BatchProcessor` with one row, on a `Stream`."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def get_speech_probability(self) -> Floats:
        return np.array([self._stream.speech_probability], np.float32)

    def reset(self, index: int) -> None:
        self._stream.reset()

    def process(self, samples: Floats) -> Floats:
        return self._stream.process(samples[0])[None]


class StreamBatch:
    """Enhances independent mono streams in shared model calls; see `Enhancer.stream_batch`.

    Each row of the output equals that of `Stream.process` on the same input, to float32 rounding.
    Use a batch from one thread at a time.

    Attributes:
        rate: The sample rate in Hz.
        stream_count: The number of streams.
        latency_samples: The delay of `process`.
        invalid_rows: The indices of the rows of the latest block that were replaced with silence,
            because they contained NaN or infinity.
    """

    def __init__(
        self,
        backend: Backend,
        rate: int,
        stream_count: int,
        max_attenuation_db: float | None,
        create_stream: Callable[[int], Stream],
    ) -> None:
        check_format(rate, 1)
        if not isinstance(stream_count, int | np.integer) or not (
            1 <= stream_count <= MAX_STREAM_COUNT
        ):
            raise HushwaveError(
                f"stream_count is {stream_count!r}; expected 1 to {MAX_STREAM_COUNT}"
            )
        if not backend.framing.causal:
            raise HushwaveError("stream_batch needs a causal model, such as stream")
        self.rate, self.stream_count = rate, stream_count
        self.latency_samples = backend.framing.compute_latency_samples(rate)
        self.invalid_rows: list[int] = []
        self._groups: list[BatchProcessor | _SingleStream]
        if (
            isinstance(backend, OnnxBackend)
            and backend.has_batch_axis
            and stream_count >= _MIN_GROUP_SIZE
        ):
            self._group_size = size = math.ceil(
                stream_count / math.ceil(stream_count / _MAX_GROUP_SIZE)
            )
            self._groups = [
                BatchProcessor(backend, rate, min(size, stream_count - first), max_attenuation_db)
                for first in range(0, stream_count, size)
            ]
        else:
            self._group_size = 1
            self._groups = [_SingleStream(create_stream(rate)) for _ in range(stream_count)]

    @property
    def speech_probability(self) -> Floats:
        """(stream_count,): the `Stream.speech_probability` of each stream."""
        return np.concatenate([group.get_speech_probability() for group in self._groups])

    def reset(self, index: int) -> None:
        """Restart the stream in row `index`, without affecting any other.

        Raises:
            HushwaveError: If `index` is not an integer from 0 to `stream_count` - 1.
        """
        if not isinstance(index, int | np.integer) or not 0 <= index < self.stream_count:
            raise HushwaveError(f"index is {index!r}; expected 0 to {self.stream_count - 1}")
        group_index, row = divmod(int(index), self._group_size)
        self._groups[group_index].reset(row)

    def process(self, blocks: Audio) -> Audio:
        """Enhance the next block of every stream.

        Args:
            blocks: (stream_count, samples), as float32, float64, int16 or int32. A row that
                contains NaN or infinity is replaced with silence, and listed in `invalid_rows`.

        Returns:
            An array with the shape and dtype of `blocks`, delayed by `latency_samples`.

        Raises:
            HushwaveError: If the shape or dtype is wrong. The batch is then unchanged.
        """
        blocks = to_array(blocks)
        if blocks.ndim != 2 or len(blocks) != self.stream_count:
            raise HushwaveError(
                f"blocks has shape {blocks.shape}; expected (stream_count, samples) with "
                f"stream_count {self.stream_count}"
            )
        samples, self.invalid_rows = convert_to_float32(blocks), []
        if not blocks.size:
            return blocks.copy()
        if not np.vdot(samples, samples) < MAX_ENERGY:
            with np.errstate(over="ignore", invalid="ignore"):
                is_valid = np.vecdot(samples, samples) < MAX_ENERGY
            self.invalid_rows = np.flatnonzero(~is_valid).tolist()
            samples = np.where(is_valid[:, None], samples, 0)
        enhanced = np.empty(blocks.shape, np.float32)
        for index, group in enumerate(self._groups):
            rows = slice(index * self._group_size, (index + 1) * self._group_size)
            enhanced[rows] = group.process(samples[rows])
        return from_float(enhanced, blocks.dtype)
