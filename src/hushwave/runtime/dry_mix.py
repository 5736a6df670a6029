"""The attenuation limit: the input, mixed back into the output."""

from numbers import Real

import numpy as np

from hushwave.audio import Floats
from hushwave.errors import HushwaveError


class DryMix:
    """Mixes the input into the output, and ramps over `ramp_samples` when the limit changes.

    Raises:
        HushwaveError: If `max_attenuation_db` is neither None nor a number of 0 or more.
    """

    def __init__(self, max_attenuation_db: float | None, ramp_samples: int = 1) -> None:
        self._ramp_samples = ramp_samples
        self._applied_gain: float | None = None
        self.set_limit(max_attenuation_db)

    def set_limit(self, max_attenuation_db: float | None) -> None:
        """Set the limit for the following samples, with the same validation as the constructor."""
        limit = np.inf if max_attenuation_db is None else max_attenuation_db
        if not isinstance(limit, float | Real) or not limit >= 0:
            raise HushwaveError(
                f"the attenuation limit is {limit!r} dB; expected 0 or more, such as 12"
            )
        self.max_attenuation_db = max_attenuation_db
        self._gain = float(10 ** (-limit / 20))
        self.is_active = bool(self._gain) or self._applied_gain != 0
        """False if `apply` would return `enhanced` unchanged."""

    def apply(self, original: Floats, enhanced: Floats) -> Floats:
        """Return the mix of two aligned arrays of (..., samples)."""
        gain: Floats | np.float32 = np.float32(self._gain)
        previous_gain, self._applied_gain = self._applied_gain, self._gain
        if previous_gain is not None and previous_gain != self._gain:
            index = np.arange(enhanced.shape[-1])
            ramp_end = min(self._ramp_samples, len(index))
            gain = np.interp(index, (0, ramp_end), (previous_gain, self._gain)).astype(np.float32)
        self.is_active = bool(self._gain)
        return (1 - gain) * enhanced + gain * original
