"""Replaying a training step as one CUDA graph, which removes the cost of launching its kernels."""

from collections import Counter
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from hushwave.training.batches import Batch

_WARMUP_CALL_COUNT = 2
"""Eager calls before a capture: they compile kernels, plan FFTs and allocate optimizer state."""


class CudaGraphRunner:
    """Runs a function of batches with one CUDA graph per batch shape and mode.

    The function must not synchronize with the host, and must update its state in place.
    """

    def __init__(self, function: Callable[[list[Batch]], Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._call_counts: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Batch], Tensor]] = {}

    def run(self, batches: list[Batch], mode: Hashable) -> Tensor:
        """Return the function's result. `mode` identifies any Python state that it depends on."""
        key = mode, batches[0].noisy.shape
        self._call_counts[key] += 1
        if self._call_counts[key] <= _WARMUP_CALL_COUNT:
            return self._run_eagerly(batches)
        if key not in self._graphs:
            self._graphs[key] = self._capture_graph(batches)
        graph, inputs, output = self._graphs[key]
        for input_batch, batch in zip(inputs, batches, strict=True):
            for target, source in zip(input_batch, batch, strict=True):
                target.copy_(source, non_blocking=True)
        graph.replay()
        return output.clone()  # The graphs share their memory.

    def _run_eagerly(self, batches: list[Batch]) -> Tensor:
        """Warm up on the stream of the capture, which has its own library workspaces."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            output = self._function(batches)
        torch.cuda.synchronize(self._device)
        return output

    def _capture_graph(
        self, batches: list[Batch]
    ) -> tuple[torch.cuda.CUDAGraph, list[Batch], Tensor]:
        graph, inputs = torch.cuda.CUDAGraph(), [batch.to(self._device) for batch in batches]
        # The loader's thread pins memory meanwhile, which the default error mode forbids.
        with torch.cuda.graph(graph, self._memory_pool, self._stream, "thread_local"):
            output = self._function(inputs)
        return graph, inputs, output
