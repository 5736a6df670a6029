"""The interface between the datasets and training."""

from typing import NamedTuple, Protocol

import numpy as np

from hushwave.audio import Floats
from hushwave.data.augment import compute_rms


class Example(NamedTuple):
    """A model input and its target, both of shape (samples,)."""

    noisy: Floats
    clean: Floats
    dereverb: float = 0.0
    """The model's `dereverb` input: 1 if `clean` excludes the reverberation of `noisy`."""


class ExampleSource(Protocol):
    def create_example(self, index: int, sample_count: int) -> Example:
        """Return an example that depends only on the arguments and the source's seed."""


def normalize_level(noisy: Floats, clean: Floats) -> tuple[Floats, Floats]:
    """Scale both signals by the factor that gives `noisy` unit RMS, unless it is silent."""
    level = np.float32(compute_rms(noisy) or 1)
    return noisy / level, clean / level
