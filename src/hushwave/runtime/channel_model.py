"""Model calls for one channel, on the calling thread or on a thread pool."""

from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.backend import Backend, State
from hushwave.runtime.stft import Spectra, join_complex, split_complex

CAUSAL_BATCH_FRAMES = 128
"""Frames per call of a causal model: amortizes the call overhead, and fits in the CPU cache."""
LEVEL_MEMORY = 0.85
"""The weight of all earlier segments in a `level` state, relative to the current segment."""


class SequentialModel:
    """A model whose calls each need the state that the previous call returned."""

    def __init__(self, backend: Backend, bin_count: int, live: bool, state: State) -> None:
        self._arguments = backend, bin_count, live
        framing = backend.framing
        shape = (2, framing.segment_frames or CAUSAL_BATCH_FRAMES, 2, framing.bins)
        buffers = np.zeros(shape, np.float32)
        self._runner = backend.create_runner(buffers[0], buffers[1], live=live, state=state)
        self._noisy, self._enhanced = buffers[..., :bin_count]
        self._causal = framing.causal
        self._noisy_frame, self._enhanced_frame = self._noisy[0], self._enhanced[0]
        self._noisy_real_parts = self._noisy_frame[0].data
        self._last_future: Future[Spectra] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The runner is bound to the addresses of the buffers, so a copy needs a new runner.
        return SequentialModel, (*self._arguments, self._runner.get_state())

    def enhance(self, noisy: Spectra) -> Spectra:
        """Enhance (frames, any bins), and return (frames, `bin_count`)."""
        frame_count = len(noisy)
        if self._causal and np.count_nonzero(noisy[:, 1]) < frame_count:
            nonsilent = noisy.any(1)
            if not nonsilent.all():
                # Skipping digital silence lets the model resume with its noise estimate intact.
                enhanced = np.zeros((frame_count, self._enhanced.shape[2]), np.complex64)
                if nonsilent.any():
                    enhanced[nonsilent] = self.enhance(noisy[nonsilent])
                return enhanced
        split_complex(noisy, self._noisy[:frame_count])
        self._runner(frame_count)
        return join_complex(self._enhanced[:frame_count])

    def enhance_frame(self, noisy: Floats, enhanced: Floats) -> None:
        """A faster equivalent of `enhance` for one frame. Both arrays are (2, `bin_count`)."""
        self._noisy_frame[...] = noisy
        if self._noisy_real_parts[1] or noisy.any():
            self._runner(1)
            enhanced[...] = self._enhanced_frame
        else:
            enhanced.fill(0)

    def submit(self, executor: Executor, noisy: Spectra) -> Future[Spectra]:
        """Schedule `enhance` after the previously submitted call."""
        previous_future = self._last_future

        def enhance_in_order() -> Spectra:
            if previous_future:
                previous_future.result()
            return self.enhance(noisy)

        self._last_future = executor.submit(enhance_in_order)
        return self._last_future


class IndependentSegmentModel:
    """A non-causal model whose state is known without running it, so segments run in parallel.

    The `dereverb` state is constant, and the `level` state is that of `models.level.UnitLevel`.
    """

    def __init__(self, backend: Backend, bin_count: int, state: State) -> None:
        self._backend, self._bin_count, self._state = backend, bin_count, state

    def enhance(self, noisy: Spectra) -> Spectra:
        """Enhance (frames, any bins), and return (frames, `bin_count`)."""
        return self._run_segment(noisy, self._advance_state(noisy))

    def submit(self, executor: Executor, noisy: Spectra) -> Future[Spectra]:
        """Schedule `enhance`, concurrently with earlier segments."""
        return executor.submit(self._run_segment, noisy, self._advance_state(noisy))

    def _advance_state(self, noisy: Spectra) -> State:
        """Return the state before the segment `noisy`, and store the state after it."""
        state = self._state
        if "level" in self._backend.state_shapes:
            values = noisy[:, : self._bin_count].view(np.float32)
            power = np.vecdot(values, values) / self._backend.framing.bins
            sums = np.array([[power.sum(), np.count_nonzero(power)]], np.float32)
            self._state = state | {"level": sums + LEVEL_MEMORY * state.get("level", 0)}
        return state

    def _run_segment(self, noisy: Spectra, state: State) -> Spectra:
        buffers = np.zeros((2, len(noisy), 2, self._backend.framing.bins), np.float32)
        split_complex(noisy, buffers[0, ..., : self._bin_count])
        self._backend.create_runner(buffers[0], buffers[1], live=False, state=state)(len(noisy))
        return join_complex(buffers[1, ..., : self._bin_count])


def create_channel_model(
    backend: Backend, bin_count: int, live: bool, state: State
) -> SequentialModel | IndependentSegmentModel:
    """Return a model with the initial `state` that enhances the first `bin_count` bins."""
    known_states = {"level": (1, 2), "dereverb": (1, 1)}
    if not backend.framing.causal and backend.state_shapes.items() <= known_states.items():
        return IndependentSegmentModel(backend, bin_count, state)
    return SequentialModel(backend, bin_count, live, state)
