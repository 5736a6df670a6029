"""The sample type and the sample rate that every layer of the package shares."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

MODEL_RATE = 16_000
"""The sample rate in Hz at which every model is defined, so its bins span 0 to 8 kHz."""

OUTPUT_STEM_SUFFIX = ".clean"
"""What `hushwave enhance` appends to the stem of an input's name by default."""
