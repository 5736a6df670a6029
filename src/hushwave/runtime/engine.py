"""Enhancement of arrays and streams with a loaded model."""

from collections.abc import Callable
from functools import partial
from numbers import Real

import numpy as np

from hushwave.errors import HushwaveError
from hushwave.runtime.backend import Backend
from hushwave.runtime.dry_mix import DryMix
from hushwave.runtime.framing import Framing
from hushwave.runtime.pipeline import Pipeline
from hushwave.runtime.processor import Processor
from hushwave.runtime.samples import Audio, check_format, count_channels, from_float, to_array
from hushwave.runtime.stream import Stream
from hushwave.runtime.stream_batch import StreamBatch

_BLOCK_SAMPLES = 1 << 18


class Engine:
    """Enhances audio with a backend. One engine serves any number of streams and threads.

    Args:
        backend: The model, or None in a subclass that overrides `_select_backend`.
        threads: The number of threads that one call may use.
        max_attenuation_db: The limit of attenuation, or None for no limit.
        dereverb: The amount of reverberation to remove, from 0 to 1.

    Raises:
        HushwaveError: If a setting is out of range.
    """

    def __init__(
        self,
        backend: Backend | None,
        threads: int = 1,
        max_attenuation_db: float | None = None,
        dereverb: float = 0.0,
    ) -> None:
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise HushwaveError(f"threads is {threads!r}; expected 1 or more")
        if not isinstance(dereverb, float | Real) or not 0 <= dereverb <= 1:
            raise HushwaveError(f"dereverb is {dereverb!r}; expected 0 to 1")
        DryMix(max_attenuation_db)  # Validates the limit.
        self.threads, self.max_attenuation_db, self.dereverb = threads, max_attenuation_db, dereverb
        self._backend = backend

    @property
    def framing(self) -> Framing:
        """The framing of the model that enhances arrays and files."""
        return self.load_backend(live=False).framing

    def load_backend(self, *, live: bool) -> Backend:
        """Return the model for streams if `live`, or else the model for arrays and files.

        Raises:
            HushwaveError: If it cannot be loaded, or does not support `dereverb`.
        """
        backend = self._select_backend(live)
        if self.dereverb and "dereverb" not in backend.state_shapes:
            raise HushwaveError(
                f"dereverb is {self.dereverb}, but this model has no dereverberation output; "
                "use the model studio, or dereverb 0"
            )
        return backend

    def _select_backend(self, live: bool) -> Backend:
        assert self._backend is not None
        return self._backend

    def stream(self, rate: int, channels: int = 1) -> Stream:
        """Return a new stream, which enhances one signal block by block.

        Args:
            rate: The sample rate in Hz.
            channels: The channel count.

        Raises:
            HushwaveError: If `rate` or `channels` is out of range.
        """
        create_processor = self._bind_processor(rate, channels, live=True)
        latency_samples = self.load_backend(live=True).framing.compute_latency_samples(rate)
        return Stream(create_processor, rate, channels, latency_samples, self.threads)

    def stream_batch(self, rate: int, stream_count: int) -> StreamBatch:
        """Return a batch of independent mono streams that share each model call.

        Args:
            rate: The sample rate in Hz of every stream.
            stream_count: The number of streams.

        Raises:
            HushwaveError: If an argument is out of range, or the model is not causal.
        """
        return StreamBatch(
            self.load_backend(live=True), rate, stream_count, self.max_attenuation_db, self.stream
        )

    def create_pipeline(self, rate: int, channels: int = 1) -> Pipeline:
        """Return a new pipeline: the internal counterpart of `stream` for arrays and files."""
        create_processor = self._bind_processor(rate, channels, live=False)
        thread_count = max(self.threads, self.load_backend(live=False).min_concurrent_calls)
        return Pipeline(create_processor, channels, thread_count)

    def _bind_processor(self, rate: int, channels: int, *, live: bool) -> Callable[[], Processor]:
        check_format(rate, channels)
        return partial(
            Processor,
            self.load_backend(live=live),
            rate,
            channels,
            live=live,
            state={"dereverb": np.full((1, 1), self.dereverb, np.float32)} if self.dereverb else {},
            max_attenuation_db=self.max_attenuation_db,
        )

    def enhance(self, audio: Audio, rate: int) -> Audio:
        """Enhance a whole signal.

        Args:
            audio: (samples,) or (channels, samples), as float32, float64, int16 or int32.
            rate: The sample rate in Hz.

        Returns:
            An array with the shape, dtype and alignment of `audio`.

        Raises:
            HushwaveError: If the shape, dtype or rate is unsupported, or a sample is not finite.
        """
        audio = to_array(audio)
        pipeline = self.create_pipeline(rate, count_channels(audio))
        enhanced = np.empty(audio.shape, audio.dtype)
        input_rows, output_rows = np.atleast_2d(audio, enhanced)
        written_count = 0
        for start in range(0, max(audio.shape[-1], 1), _BLOCK_SAMPLES):
            ready = pipeline.push(input_rows[:, start : start + _BLOCK_SAMPLES])
            output_rows[:, written_count:][:, : ready.shape[1]] = from_float(ready, audio.dtype)
            written_count += ready.shape[1]
        output_rows[:, written_count:] = from_float(pipeline.flush(), audio.dtype)
        return enhanced
