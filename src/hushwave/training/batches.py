"""Batches as a function of the step, so that a resumed run needs no sampler state."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from scipy import fft
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.augment import sample_low_pass
from hushwave.data.examples import ExampleSource
from hushwave.parallel import initialize_worker
from hushwave.training.recipe import Recipe

_LOW_SAMPLE_RATES = (8_000, 8_000, 8_000, 11_025, 12_000)
_MAX_LONG_CROP_FACTOR = 5


class Batch(NamedTuple):
    """The tensors of one forward pass.

    Attributes:
        noisy: (batch, samples).
        clean: (batch, samples).
        dereverb: (batch,), the model's `dereverb` input.
        bandwidth_hz: (batch,), half the sample rate that each example simulates.
        level_history: (batch, 2), the power and the duration of simulated preceding audio, both
            relative to the example's.
    """

    noisy: Tensor
    clean: Tensor
    dereverb: Tensor
    bandwidth_hz: Tensor
    level_history: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


class BatchDataset(Dataset[Batch]):
    """Item n is the batch of this rank's n-th forward pass."""

    def __init__(
        self, examples: ExampleSource, recipe: Recipe, rank: int = 0, world_size: int = 1
    ) -> None:
        self._examples, self._run, self._mixing = examples, recipe.run, recipe.mixing
        self._rank, self._world_size = rank, world_size

    def __getitem__(self, index: int) -> Batch:
        run = self._run
        batch_size, sample_count = run.batch, round(run.crop_seconds * MODEL_RATE / 2) * 2
        if run.long_crop_every and (index // run.accumulate + 1) % run.long_crop_every == 0:
            factor = min(max(batch_size // 2, 1), _MAX_LONG_CROP_FACTOR)
            batch_size, sample_count = batch_size // factor, sample_count * factor
        first = (index * self._world_size + self._rank) * run.batch
        audio = np.empty((2, batch_size, sample_count), np.float32)
        dereverb = np.empty(batch_size, np.float32)
        for row in range(batch_size):
            example = self._examples.create_example(first + row, sample_count)
            audio[0, row], audio[1, row], dereverb[row] = example
        rng = np.random.default_rng([run.seed, first, 1])
        bandwidth_hz = self._simulate_low_sample_rates(audio, rng)
        level_history = self._sample_level_history(batch_size, rng)
        return Batch(*map(torch.from_numpy, (*audio, dereverb, bandwidth_hz, level_history)))

    def _simulate_low_sample_rates(self, audio: Floats, rng: Generator) -> Floats:
        """Low-pass some examples of `audio` in place, and return every example's bandwidth."""
        _, batch_size, sample_count = audio.shape
        bandwidth_hz = np.full(batch_size, MODEL_RATE / 2, np.float32)
        for row in np.flatnonzero(rng.random(batch_size) < self._mixing.p_low_rate):
            bandwidth_hz[row] = rng.choice(_LOW_SAMPLE_RATES) / 2
            gain = sample_low_pass(sample_count, float(bandwidth_hz[row]), rng)
            audio[:, row] = fft.irfft(fft.rfft(audio[:, row]) * gain, sample_count)
        return bandwidth_hz

    def _sample_level_history(self, batch_size: int, rng: Generator) -> Floats:
        """In a long file, a segment's level differs from the running level that normalizes it."""
        duration = rng.uniform(0, 5, batch_size) * (
            rng.random(batch_size) < self._mixing.p_level_history
        )
        power_db = rng.uniform(-6, 10, batch_size)
        power_db += rng.uniform(0, 22, batch_size) * (rng.random(batch_size) < 0.12)  # A pause.
        return np.stack([10 ** (power_db / 10), duration], 1).astype(np.float32)

    def iterate_from_step(self, step: int, worker_count: int, pin_memory: bool) -> Iterator[Batch]:
        """Return the endless sequence of batches that starts with the first pass of `step`."""
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=count(step * self._run.accumulate),
            num_workers=worker_count,
            pin_memory=pin_memory,
            worker_init_fn=initialize_worker,
            prefetch_factor=4 if worker_count else None,
            generator=torch.Generator(),  # Leaves the global random state unchanged.
        )
        return iter(loader)
