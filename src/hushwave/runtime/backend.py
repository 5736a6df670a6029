"""The protocols through which the runtime calls a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.framing import Framing

State = dict[str, Floats]
"""A model's state tensors for one channel, by name."""


class Runner(Protocol):
    """A model with the state of one channel."""

    def __call__(self, frame_count: int) -> None:
        """Enhance `noisy[:frame_count]` into `enhanced[:frame_count]`, and advance the state."""

    def get_state(self) -> State:
        """Return a copy of the current state."""


class Backend(Protocol):
    """A loaded model, which any number of channels and threads may share; `deepcopy` too."""

    framing: Framing
    state_shapes: dict[str, tuple[int, ...]]
    """The shape of each state tensor for one channel, in the model's order."""
    min_concurrent_calls: int
    """The number of concurrent calls that keeps the device busy."""

    def create_runner(
        self, noisy: Floats, enhanced: Floats, *, live: bool, state: State | None = None
    ) -> Runner:
        """Return a runner that is bound to two buffers.

        Args:
            noisy: The input buffer, (frames, 2, bins): real parts, then imaginary parts.
            enhanced: The output buffer, of the same shape.
            live: Whether to optimize for calls with a single frame.
            state: Initial values, which are copied. Tensors that it omits start at zero.
        """


def create_state(backend: Backend, initial_values: State | None) -> State:
    """Return every state tensor in the model's order: zeros, except for `initial_values`."""
    zeros = {name: np.zeros(shape, np.float32) for name, shape in backend.state_shapes.items()}
    return zeros | (initial_values or {})


@dataclass
class SegmentRunner:
    """A `Runner` for a function from (spectrum, state) to [spectrum, *next state]."""

    run_segment: Callable[[Floats, State], list[Floats]]
    noisy: Floats
    enhanced: Floats
    state: State

    def __call__(self, frame_count: int) -> None:
        self.enhanced[:frame_count], *values = self.run_segment(
            self.noisy[:frame_count], self.state
        )
        self.state = dict(zip(self.state, values, strict=True))

    def get_state(self) -> State:
        """Implement `Runner.get_state`."""
        return {name: value.copy() for name, value in self.state.items()}
