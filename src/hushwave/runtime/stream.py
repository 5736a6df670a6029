"""Block-by-block enhancement of one signal."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, overload

import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.runtime.processor import Processor
from hushwave.runtime.samples import (
    FLOAT32,
    Audio,
    PcmBytes,
    decode_pcm16,
    encode_pcm16,
    from_float,
    to_array,
    to_float,
)

_MIN_THREADED_SAMPLES = 32_768


class Stream:
    """Enhances one signal block by block. Create it with `Enhancer.stream`.

    A block is an array of (samples,) or (channels, samples) in float32, float64, int16 or int32, or
    interleaved 16-bit little-endian PCM as bytes. The output has the format of the latest block.

    Use a stream from one thread at a time. `copy.copy`, `copy.deepcopy` and `pickle` each give an
    independent stream that continues from the same state.

    Attributes:
        rate: The sample rate in Hz.
        channels: The channel count.
        latency_samples: The delay of `process`, and the most samples that `push` ever buffers.
    """

    def __init__(
        self,
        create_processor: Callable[[], Processor],
        rate: int,
        channels: int,
        latency_samples: int,
        threads: int,
    ) -> None:
        self.rate, self.channels, self.latency_samples = rate, channels, latency_samples
        self._create_processor, self._threads = create_processor, threads
        self._processor = create_processor()
        self._reset_block_state()

    def __copy__(self) -> "Stream":
        return copy.deepcopy(self)

    @property
    def max_attenuation_db(self) -> float | None:
        """The limit of attenuation, or None. A change takes effect with a ramp of one hop."""
        return self._processor.dry_mix.max_attenuation_db

    @max_attenuation_db.setter
    def max_attenuation_db(self, limit: float | None) -> None:
        self._processor.dry_mix.set_limit(limit)

    @property
    def speech_probability(self) -> float:
        """From 0 to 1: speech in any channel, in the latest enhanced frame. It is 0 before that."""
        return self._processor.get_speech_probability()

    def reset(self) -> None:
        """Discard all buffered audio and state. `max_attenuation_db` keeps its value."""
        limit = self.max_attenuation_db
        self._processor = self._create_processor()
        self.max_attenuation_db = limit
        self._reset_block_state()

    def _reset_block_state(self) -> None:
        self._dtype: np.dtype[Any] | None = FLOAT32  # None stands for bytes.
        self._is_1d = self.channels == 1
        self._delay_line: Floats | None = None

    @overload
    def push(self, block: PcmBytes) -> bytes: ...
    @overload
    def push(self, block: Audio) -> Audio: ...
    def push(self, block: Audio | PcmBytes) -> Audio | bytes:
        """Consume a block of any length, and return all samples that are complete.

        Returns:
            The next samples of the enhanced signal, in the format of `block`.

        Raises:
            HushwaveError: If `block` has the wrong shape, dtype or byte count, contains NaN or
                infinity, or follows a call of `process`. The stream is then unchanged.
        """
        if self._delay_line is not None:
            raise HushwaveError(
                "push() after process() would reorder the audio; call reset() first"
            )
        return self._restore_input_format(self._enhance_samples(self._validate_block(block)))

    @overload
    def process(self, block: PcmBytes) -> bytes: ...
    @overload
    def process(self, block: Audio) -> Audio: ...
    def process(self, block: Audio | PcmBytes) -> Audio | bytes:
        """Enhance one block with a fixed latency, for use in an audio callback.

        Returns:
            A block of the same size and format, delayed by `latency_samples`.

        Raises:
            HushwaveError: If `block` has the wrong shape, dtype or byte count, or contains NaN or
                infinity. The stream is then unchanged.
        """
        samples = self._validate_block(block)
        if self._delay_line is None:
            self._delay_line = np.zeros((*samples.shape[:-1], self.latency_samples), np.float32)
        queue = np.concatenate([self._delay_line, self._enhance_samples(samples)], -1)
        self._delay_line = queue[..., samples.shape[-1] :]
        return self._restore_input_format(queue[..., : samples.shape[-1]])

    def flush(self) -> Any:
        """Return all remaining samples in the format of the latest block, and reset."""
        samples = self._processor.flush()
        samples = samples[0] if self.channels == 1 else samples
        if self._delay_line is not None:
            samples = np.concatenate([self._delay_line, samples], -1)
        output = self._restore_input_format(samples)
        self.reset()
        return output

    def _validate_block(self, block: Audio | PcmBytes) -> Floats:
        """Return float32 (channels, samples), or (samples,) for mono; record the format."""
        if type(block) is not np.ndarray:
            if isinstance(block, PcmBytes):
                samples = decode_pcm16(block, self.channels)
                self._dtype = None
                return samples[0] if self.channels == 1 else samples
            block = to_array(block)
        is_1d = block.ndim == 1
        if block.ndim not in (1, 2) or (1 if is_1d else len(block)) != self.channels:
            raise HushwaveError(
                f"block has shape {block.shape}; expected (channels, samples) with "
                f"{self.channels} channel(s)"
            )
        samples = to_float(block)
        self._dtype, self._is_1d = block.dtype, is_1d
        return samples if is_1d or self.channels > 1 else samples[0]

    def _enhance_samples(self, samples: Floats) -> Floats:
        if samples.shape in self._processor.hop_shapes:
            return self._processor.push_hops(samples)
        rows = samples[None] if self.channels == 1 else samples
        if self._threads == 1 or rows.shape[1] < _MIN_THREADED_SAMPLES:
            output = self._processor.push(rows)
        else:
            with ThreadPoolExecutor(self._threads) as executor:
                output = self._processor.push(rows, executor, self._threads + 1)
                output = np.concatenate([output, self._processor.drain()], axis=1)
        return output[0] if self.channels == 1 else output

    def _restore_input_format(self, samples: Floats) -> Audio | bytes:
        if self._dtype is None:
            return encode_pcm16(samples)
        if not self._is_1d:
            samples = np.atleast_2d(samples)
        return samples if self._dtype is FLOAT32 else from_float(samples, self._dtype)
