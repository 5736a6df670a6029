"""Exported models, run by ONNX Runtime on the CPU."""

import os
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from hushwave.audio import Floats
from hushwave.errors import HushwaveError
from hushwave.runtime.backend import Runner, SegmentRunner, State, create_state
from hushwave.runtime.model_file import ModelMetadata

ort.disable_telemetry_events()  # In case onnxruntime was imported before hushwave.

DISABLED_OPTIMIZERS = ["SkipLayerNormFusion"]
"""The fused operator is slower than the nodes that it replaces."""
OPTIMIZED_GRAPH_NAME = "hushwave_optimized_graph"
"""Marks a graph that the exporter has already passed through ONNX Runtime's optimizer."""


def load_onnx_backend(path: Path) -> "OnnxBackend":
    """Return the backend for `path`, which is cached until the file changes."""
    return _load_cached_backend(path.absolute(), path.stat().st_mtime_ns)


@lru_cache(maxsize=8)
def _load_cached_backend(path: Path, mtime_ns: int) -> "OnnxBackend":
    return OnnxBackend(path)


def get_size_per_stream(dimension: int | str) -> int:
    """Return the size of a state dimension for one stream: 16 for 16 or "16*batch"."""
    if isinstance(dimension, int):
        return dimension
    return 1 if dimension == "batch" else int(dimension.removesuffix("*batch"))


class OnnxBackend:
    """Runs an ONNX model file. Its sessions own no threads, so it is safe across `fork`.

    The first input and output are spectra: (frames, 2, bins), or (frames, batch, 2, bins) with a
    dimension named "batch" or "N*batch" in each state tensor.

    Raises:
        HushwaveError: If `path` is not a self-contained hushwave model.
    """

    min_concurrent_calls = 1

    def __init__(self, path: Path) -> None:
        self._path, self._graph = path, path.read_bytes()
        try:
            self.dynamic_session = self._create_session({"batch": 1})
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise HushwaveError(
                f"{path}: not an ONNX model that can be loaded, or its weights are in other files"
            ) from error
        metadata = self.dynamic_session.get_modelmeta().custom_metadata_map
        self.metadata = ModelMetadata.from_metadata(metadata, path)
        self.framing = self.metadata.framing
        self._idle_sessions = [self.dynamic_session]
        spectrum_port, *self._state_ports = self.dynamic_session.get_inputs()
        self.has_batch_axis = len(spectrum_port.shape) == 4
        try:
            self.state_shapes = {
                port.name: tuple(map(get_size_per_stream, port.shape)) for port in self._state_ports
            }
        except (AttributeError, ValueError) as error:
            raise HushwaveError(f"{path}: a state input has an unknown size") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return load_onnx_backend, (self._path,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "OnnxBackend":
        return self

    def _create_session(self, dimensions: dict[str, int]) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        if (
            OPTIMIZED_GRAPH_NAME.encode() in self._graph
        ):  # Metadata is readable only from a session.
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Without planned reuse, the arena returns the most recently freed buffer, which is still
        # in the CPU cache.
        options.enable_mem_reuse = False
        # With a dynamic shape, it would store one allocation plan for every size.
        options.enable_mem_pattern = dimensions.keys() >= {"frames", "batch"}
        # Initializers may refer to files. No file exists below this path, so they fail to load.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        for name, size in dimensions.items():
            options.add_free_dimension_override_by_name(name, size)
        return ort.InferenceSession(
            self._graph,
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=DISABLED_OPTIMIZERS,
        )

    @cached_property
    def single_frame_session(self) -> ort.InferenceSession:
        """A session with static shapes, in which all shape arithmetic is constant-folded."""
        names = {size for port in self._state_ports for size in port.shape if isinstance(size, str)}
        sizes = {name: get_size_per_stream(name) for name in names}
        return self._create_session(sizes | {"frames": 1, "batch": 1})

    @cached_property
    def batch_session(self) -> ort.InferenceSession:
        """A session for one frame of any number of streams. It requires `has_batch_axis`."""
        return self._create_session({"frames": 1})

    def _run_segment(self, spectrum: Floats, state: State) -> list[Floats]:
        """Run a session that no other thread is using, and return all its outputs.

        Threads that share a session exchange its buffers between their caches, which costs 10 %.
        """
        try:
            session = self._idle_sessions.pop()
        except IndexError:
            session = self._create_session({"batch": 1})
        try:
            return session.run(None, {session.get_inputs()[0].name: spectrum, **state})
        finally:
            self._idle_sessions.append(session)

    def create_runner(
        self, noisy: Floats, enhanced: Floats, *, live: bool, state: State | None = None
    ) -> Runner:
        """Implement `Backend.create_runner`."""
        if self.has_batch_axis:
            noisy, enhanced = noisy[:, None], enhanced[:, None]
        state = create_state(self, state)
        if not self.framing.causal:
            return SegmentRunner(self._run_segment, noisy, enhanced, state)
        sessions = self.single_frame_session if live else self.dynamic_session, self.dynamic_session
        return OnnxRunner(sessions, noisy, enhanced, state)


class OnnxRunner:
    """Runs a session on bound buffers, with double-buffered state, so that calls copy nothing.

    `sessions` holds the session for a single frame, then the one for any frame count.
    """

    def __init__(
        self,
        sessions: tuple[ort.InferenceSession, ort.InferenceSession],
        noisy: Floats,
        enhanced: Floats,
        state: State,
    ) -> None:
        self._sessions, self._noisy, self._enhanced = sessions, noisy, enhanced
        self._states = [{name: value.copy() for name, value in state.items()} for _ in range(2)]
        self._bindings: list[dict[int, tuple[ort.InferenceSession, ort.IOBinding]]] = [{}, {}]
        self._state_index = 0

    def __call__(self, frame_count: int) -> None:
        bindings = self._bindings[self._state_index]
        session, binding = bindings.get(frame_count) or self._create_binding(frame_count)
        session.run_with_iobinding(binding)
        self._state_index ^= 1

    def get_state(self) -> State:
        """Implement `Runner.get_state`."""
        return {name: value.copy() for name, value in self._states[self._state_index].items()}

    def _create_binding(self, frame_count: int) -> tuple[ort.InferenceSession, ort.IOBinding]:
        session = self._sessions[frame_count > 1]
        binding = session.io_binding()
        inputs = [self._noisy[:frame_count], *self._states[self._state_index].values()]
        outputs = [self._enhanced[:frame_count], *self._states[self._state_index ^ 1].values()]
        for bind, ports, arrays in (
            (binding.bind_input, session.get_inputs(), inputs),
            (binding.bind_output, session.get_outputs(), outputs),
        ):
            for port, array in zip(ports, arrays, strict=True):
                bind(port.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        self._bindings[self._state_index][frame_count] = session, binding
        return session, binding
