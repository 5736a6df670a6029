"""Throughput-oriented enhancement of arrays and files."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.processor import Processor
from hushwave.runtime.samples import to_float


class Pipeline:
    """Like `Stream.push` and `flush`, but model calls run ahead of the returned output.

    Args:
        create_processor: Returns a `Processor` in its initial state.
        channels: The channel count.
        threads: The number of concurrent model calls. The output does not depend on it.
    """

    def __init__(
        self, create_processor: Callable[[], Processor], channels: int, threads: int
    ) -> None:
        self._create_processor, self._channel_count = create_processor, channels
        self._processor: Processor | None = None
        self._executor = ThreadPoolExecutor(threads) if threads > 1 else None
        self._read_ahead = threads + 1  # Every thread has a call queued when it becomes idle.

    def push(self, block: Floats) -> Floats:
        """Consume (channels, samples), and return the float32 output that is complete.

        Raises:
            HushwaveError: If `block` or the model's output is not finite.
        """
        self._processor = self._processor or self._create_processor()
        return self._processor.push(to_float(block), self._executor, self._read_ahead)

    def flush(self) -> Floats:
        """Return all remaining output as (channels, samples), and reset."""
        processor, self._processor = self._processor, None
        if not processor:
            return np.empty((self._channel_count, 0), np.float32)
        return processor.flush(self._executor, self._read_ahead)
