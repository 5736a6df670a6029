"""A PyTorch backend that merges the segments of concurrent threads into batches, for a GPU."""

from concurrent.futures import Future
from threading import Lock
from typing import NamedTuple

import numpy as np
import torch

from hushwave.audio import Floats
from hushwave.models.base import SpectralModel
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.backend import Runner, SegmentRunner, State, create_state

BATCH_SIZE = 8
"""Partial batches are padded to this size, so that no output depends on the other segments."""


class _Request(NamedTuple):
    inputs: list[Floats]
    outputs: Future[list[Floats]]


class BatchingBackend(TorchBackend):
    """Runs the whole segments of a non-causal model in batches, and in bfloat16 if `use_bfloat16`.

    The thread that acquires the model also runs the segments that other threads have queued.
    """

    def __init__(self, model: SpectralModel, device: str, *, use_bfloat16: bool) -> None:
        super().__init__(model, device)
        self._use_bfloat16 = use_bfloat16
        self._lock = Lock()
        self._queue: list[_Request] = []
        self._is_batchable = not model.framing.causal and all(
            shape[0] == BATCH_SIZE for shape in model.get_state_shapes(BATCH_SIZE).values()
        )
        if self._is_batchable:  # One batch runs while another is queued. Their threads only wait.
            self.min_concurrent_calls = 2 * BATCH_SIZE

    def create_runner(
        self, noisy: Floats, enhanced: Floats, *, live: bool, state: State | None = None
    ) -> Runner:
        """Implement `Backend.create_runner`."""
        if not self._is_batchable:
            return super().create_runner(noisy, enhanced, live=live, state=state)
        return SegmentRunner(self._run_segment, noisy, enhanced, create_state(self, state))

    def _run_segment(self, spectrum: Floats, state: State) -> list[Floats]:
        request = _Request([spectrum[None], *state.values()], Future())
        if len(spectrum) == self.framing.segment_frames:
            self._queue.append(request)
            with self._lock:
                while not request.outputs.done():
                    requests = self._queue[:BATCH_SIZE]
                    del self._queue[: len(requests)]
                    self._run_batch(requests, BATCH_SIZE)
        else:
            self._run_batch([request], 1)
        enhanced, *next_state = request.outputs.result()
        return [enhanced[0], *next_state]

    @torch.no_grad()
    def _run_batch(self, requests: list[_Request], batch_size: int) -> None:
        padded = requests + requests[:1] * (batch_size - len(requests))
        try:
            spectra, *state = (
                torch.from_numpy(np.concatenate(rows)).to(self._device)
                for rows in zip(*(request.inputs for request in padded), strict=True)
            )
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._use_bfloat16):
                spectra, *state = self._model(spectra.transpose(0, 1), *state)
            outputs = [tensor.cpu().numpy() for tensor in (spectra.transpose(0, 1), *state)]
        except BaseException as error:  # Every waiting thread must receive it.
            for request in requests:
                request.outputs.set_exception(error)
        else:
            for row, request in enumerate(requests):
                request.outputs.set_result([output[row : row + 1] for output in outputs])


def create_inference_backend(model: SpectralModel, device: str) -> TorchBackend:
    """Return a `BatchingBackend` on CUDA, and a plain `TorchBackend` on any other device."""
    if device.startswith("cuda") and torch.cuda.is_available():
        use_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return BatchingBackend(model, device, use_bfloat16=use_bfloat16)
    return TorchBackend(model, device)
