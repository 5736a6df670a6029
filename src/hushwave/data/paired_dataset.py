"""Examples cropped from existing pairs of noisy and clean files."""

from dataclasses import dataclass

import numpy as np

from hushwave.audio import MODEL_RATE
from hushwave.data.examples import Example, normalize_level
from hushwave.data.name_matching import format_name_list, match_names
from hushwave.data.sampler import WeightedFileSampler
from hushwave.errors import HushwaveError

_MAX_LENGTH_DIFFERENCE_SAMPLES = MODEL_RATE // 4


def match_noisy_files(
    clean: WeightedFileSampler, noisy: WeightedFileSampler, noisy_directories: str
) -> np.ndarray:
    """Return the index of the noisy file that matches each clean file.

    Raises:
        HushwaveError: If a clean file has no unique match, or the two differ in length.
    """
    names = clean.read_names()
    noisy_indices = np.array(match_names(names, noisy.read_names(), noisy_directories))
    differs = np.abs(clean.lengths - noisy.lengths[noisy_indices]) > _MAX_LENGTH_DIFFERENCE_SAMPLES
    if differs.any():
        mismatched = format_name_list(names[index] for index in np.flatnonzero(differs))
        raise HushwaveError(
            f"{noisy_directories}: clean and noisy differ in length for {mismatched}"
        )
    return noisy_indices


@dataclass(frozen=True)
class PairedDataset:
    """Crops both files of a pair at the same offset."""

    clean: WeightedFileSampler
    noisy: WeightedFileSampler
    noisy_indices: np.ndarray
    seed: int

    def create_example(self, index: int, sample_count: int) -> Example:
        """Return example `index`, zero-padded from where the shorter file ends."""
        rng = np.random.default_rng([self.seed, index])
        file_index = self.clean.sample_index(rng)
        start = int(rng.integers(max(self.clean.lengths[file_index] - sample_count, 0) + 1))
        noisy = self.noisy.read(int(self.noisy_indices[file_index]), start, sample_count)
        clean = self.clean.read(file_index, start, sample_count)
        pair = np.zeros((2, sample_count), np.float32)
        length = min(len(noisy), len(clean))
        pair[:, :length] = noisy[:length], clean[:length]
        return Example(*normalize_level(*pair))
