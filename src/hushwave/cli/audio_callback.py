"""The audio callback of `hushwave live`, with its level and dropout statistics."""

import math
from typing import Any

import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.runtime.engine import Engine


class DuplexCallback:
    """A sounddevice callback. Its blocks are (samples, channels)."""

    def __init__(self, engine: Engine, rate: int, channels: int) -> None:
        framing = engine.load_backend(live=True).framing
        if not framing.causal:
            seconds = framing.compute_latency_samples(rate) / rate
            raise HushwaveError(
                f"this model is not causal: its latency is {seconds:.1f} s; use --model stream"
            )
        self.stream = engine.stream(rate, channels)
        self.stream.process(np.zeros((channels, rate // 10), np.float32))  # Warm up.
        self.dropout_count = self.sample_count = 0
        self._peaks = [0.0, 0.0]

    def __call__(
        self, input_block: Floats, output_block: Floats, sample_count: int, time: Any, status: Any
    ) -> None:
        try:
            output_block[:] = self.stream.process(input_block.T).T
        except HushwaveError:  # The driver delivered NaN: replace this block with silence.
            output_block[:] = self.stream.process(np.zeros_like(input_block).T).T
            status = True
        else:
            self._peaks = [
                max(peak, float(np.abs(block).max(initial=0)))
                for peak, block in zip(self._peaks, (input_block, output_block), strict=True)
            ]
        self.dropout_count += bool(status)
        self.sample_count += sample_count

    def pop_peaks_db(self) -> list[float]:
        """Return the input and output peaks since the previous call, in dBFS, and reset them."""
        peaks, self._peaks = self._peaks, [0.0, 0.0]
        return [20 * math.log10(max(peak, 1e-5)) for peak in peaks]
