"""Weighted random sampling of files from several corpora."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np
from numpy.random import Generator

from hushwave.audio import MODEL_RATE, Floats
from hushwave.data.corpus import Corpus, hash_name


class WeightedFileSampler:
    """Samples each source with a weight proportional to the square root of its duration.

    Args:
        corpora: Their files are indexed consecutively.
        by_speaker: Whether a source is a speaker; otherwise each file is one.
        shares: Relative weights of top-level subdirectories, by name. Files in other
            subdirectories keep the weight that their duration gives them.
    """

    def __init__(
        self, corpora: Sequence[Corpus], *, by_speaker: bool, shares: Mapping[str, float] = {}
    ) -> None:
        self._corpora = corpora
        self._corpus_offsets = np.cumsum([0, *map(len, corpora)])
        self.lengths = np.concatenate([corpus.lengths for corpus in corpora])
        if by_speaker:
            self.source_ids = np.concatenate([corpus.speaker_ids for corpus in corpora])
        else:
            self.source_ids = np.arange(len(self.lengths), dtype=np.uint32)
        source_indices = np.unique(self.source_ids, return_inverse=True)[1]
        weights = self.lengths / np.sqrt(np.bincount(source_indices, self.lengths))[source_indices]

        self._subdirectory_ids = np.concatenate([corpus.subdirectory_ids for corpus in corpora])
        groups = [(self._subdirectory_ids == hash_name(name), shares[name]) for name in shares]
        groups = [(mask, share) for mask, share in groups if mask.any()]
        if total_share := sum(share for _, share in groups):
            total_weight = sum(weights[mask].sum() for mask, _ in groups)
            for mask, share in groups:
                weights[mask] *= share / total_share * total_weight / weights[mask].sum()
        self._weights, self._cumulative_weights = weights, np.cumsum(weights)

    def split_sources(self, fraction: float) -> tuple[Self, Self]:
        """Return a training sampler, and a held-out one with `fraction` of the sources.

        If there is only one source, both are this sampler.
        """
        source_ids = np.unique(self.source_ids[self._weights > 0])
        if len(source_ids) < 2:
            return self, self
        held_out_count = max(1, int(fraction * len(source_ids)))
        held_out_ids = np.random.default_rng(0).permutation(source_ids)[:held_out_count]
        held_out = np.isin(self.source_ids, held_out_ids)
        return self._select_files(~held_out), self._select_files(held_out)

    def select_subdirectory(self, name: str) -> Self | None:
        """Return a sampler of one top-level subdirectory, or None if it has no files to sample."""
        mask = self._subdirectory_ids == hash_name(name)
        return self._select_files(mask) if self._weights[mask].any() else None

    def _select_files(self, mask: np.ndarray) -> Self:
        subset = copy(self)
        subset._weights = self._weights * mask
        subset._cumulative_weights = np.cumsum(subset._weights)
        return subset

    def read_names(self) -> list[str]:
        return [name for corpus in self._corpora for name in corpus.read_names()]

    def sample_index(self, rng: Generator) -> int:
        cumulative = self._cumulative_weights
        return int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))

    def sample_next_index(self, index: int, rng: Generator) -> int:
        """Return the next file of the same source, or a random file if there is none."""
        if (
            index + 1 < len(self.source_ids)
            and self.source_ids[index + 1] == self.source_ids[index]
        ):
            return index + 1
        return self.sample_index(rng)

    def read(self, index: int, start: int = 0, sample_count: int | None = None) -> Floats:
        """As `Corpus.read`, with an `index` that counts across all corpora."""
        corpus_index = int(self._corpus_offsets.searchsorted(index, "right")) - 1
        index -= int(self._corpus_offsets[corpus_index])
        return self._corpora[corpus_index].read(index, start, sample_count)

    def read_random_crop(self, index: int, sample_count: int, rng: Generator) -> Floats:
        """Read `sample_count` samples at a random offset, or all of a shorter file."""
        start = int(rng.integers(max(self.lengths[index] - sample_count, 0) + 1))
        return self.read(index, start, sample_count)

    def concatenate_crops(
        self, sample_count: int, pause_seconds: float, rng: Generator, start: int = 0
    ) -> Floats:
        """Fill a signal from `start` on with one source's files, separated by random pauses."""
        audio = np.zeros(sample_count, np.float32)
        index = self.sample_index(rng)
        while start < sample_count:
            crop = self.read_random_crop(index, sample_count - start, rng)
            audio[start : start + len(crop)] = crop
            # A corrupt file yields no samples, and is replaced by a second of silence.
            start += (len(crop) or MODEL_RATE) + int(rng.exponential(pause_seconds * MODEL_RATE))
            index = self.sample_next_index(index, rng)
        return audio
