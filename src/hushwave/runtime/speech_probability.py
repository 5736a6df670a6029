"""Voice activity from the gains that a model applied."""

import numpy as np

from hushwave.audio import Floats
from hushwave.runtime.stft import Spectra

_BINS = slice(3, 108)  # The telephone band, so that every sample rate gives the same result.
_MIDPOINT_GAIN, _EXPONENT = 0.09, 1.3
"""From a logistic regression on the log gain of `stream`, on noisy validation speech."""


def compute_speech_probability(noisy: Spectra, enhanced: Spectra) -> Floats:
    """Return the probability of speech for each of (..., bins): 0 in digital silence."""
    noisy_sum, enhanced_sum = (np.abs(x[..., _BINS]).sum(-1) for x in (noisy, enhanced))
    odds = (enhanced_sum / (_MIDPOINT_GAIN * noisy_sum + 1e-30)) ** _EXPONENT
    return odds / (1 + odds)
