"""Model calls for one frame of many streams."""

import math

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats
from hushwave.runtime.onnx_backend import OnnxBackend
from hushwave.runtime.stft import Spectra, join_complex, split_complex

Rows = NDArray[np.intp]
"""Distinct stream indices, in ascending order."""


class BatchModel:
    """A causal graph with a batch axis, and the states of `stream_count` streams."""

    def __init__(self, backend: OnnxBackend, bin_count: int, stream_count: int) -> None:
        self._backend, self._bin_count, self._stream_count = backend, bin_count, stream_count
        self._state, self._input_shapes, self._row_shapes = {}, {}, {}
        for port in backend.batch_session.get_inputs()[1:]:
            name, shape = port.name, backend.state_shapes[port.name]
            axis = [isinstance(size, str) for size in port.shape].index(True)
            self._input_shapes[name] = (*shape[:axis], -1, *shape[axis + 1 :])
            self._row_shapes[name] = math.prod(shape[:axis]), -1, math.prod(shape[axis:])
            zeros = np.zeros(stream_count * math.prod(shape), np.float32)
            self._state[name] = zeros.reshape(self._input_shapes[name])

    def enhance(self, noisy: Spectra, rows: Rows) -> Spectra:
        """Enhance (len(rows), any bins), and return (len(rows), `bin_count`)."""
        planar = np.zeros((1, len(rows), 2, self._backend.framing.bins), np.float32)
        split_complex(noisy, planar[0, ..., : self._bin_count])
        run = self._backend.batch_session.run
        if len(rows) == self._stream_count:  # This copies no state.
            enhanced, *state = run(None, self._state | {"spectrum": planar})
            self._state = dict(zip(self._state, state, strict=True))
        else:
            stored = self._view_state_rows()
            inputs = {
                name: value.take(rows, 1).reshape(self._input_shapes[name])
                for name, value in stored.items()
            }
            enhanced, *state = run(None, inputs | {"spectrum": planar})
            for (name, value), next_value in zip(stored.items(), state, strict=True):
                value[:, rows] = next_value.reshape(self._row_shapes[name])
        return join_complex(enhanced[0, ..., : self._bin_count])

    def reset(self, row: int) -> None:
        """Restore the initial state of one stream."""
        for value in self._view_state_rows().values():
            value[:, row] = 0

    def _view_state_rows(self) -> dict[str, Floats]:
        """Return a view of each state in which axis 1 is the stream."""
        return {name: value.reshape(self._row_shapes[name]) for name, value in self._state.items()}
