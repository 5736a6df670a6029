"""The real DFT as two matrix products, which for one frame is twice as fast as `np.fft`."""

import math

import numpy as np
from numpy.typing import NDArray

from hushwave.audio import Floats

MAX_MATRIX_DFT_SIZE = 1_536
"""For larger sizes, `np.fft` is as fast, and BLAS would start threads."""
_MAX_COLUMN_COUNT = 32


class MatrixDft:
    """The Cooley-Tukey factors of a DFT of `size` = P × Q samples.

    With n = Q p + q, k = P s + r and w = exp(-2πi / size),
    X[s, r] = Σ_q w^(P s q) · w^(q r) · Σ_p x[p, q] w^(Q p r).

    Args:
        size: The number of samples.
        hop_samples: A divisor of `size`, which Q will divide.

    Attributes:
        first: w^(Q p r), as (P, 2 P) with interleaved real and imaginary parts.
        twiddles: w^(q r), as (Q, P).
        second: w^(P s q), as (S, Q), where S × P covers the bins up to Nyquist.
    """

    def __init__(self, size: int, hop_samples: int) -> None:
        q_count = max(n for n in range(1, _MAX_COLUMN_COUNT + 1) if hop_samples % n == 0)
        p_count = size // q_count
        p, q, s = map(np.arange, (p_count, q_count, math.ceil((size // 2 + 1) / p_count)))

        def compute_powers(exponents: NDArray[np.intp]) -> NDArray[np.complex64]:
            return np.exp(-2j * np.pi * exponents / size).round(12).astype(np.complex64)

        self.first: Floats = compute_powers(q_count * np.outer(p, p)).view(np.float32)
        self.twiddles = compute_powers(np.outer(q, p))
        self.second = compute_powers(p_count * np.outer(s, q))

    def transform(self, frames: Floats) -> NDArray[np.complex64]:
        """Transform (..., size) to (..., size // 2 + 1)."""
        *shape, size = frames.shape
        partial = (frames.reshape(*shape, *self.twiddles.T.shape).mT @ self.first).view(
            np.complex64
        )
        partial *= self.twiddles
        return (self.second @ partial).reshape(*shape, -1)[..., : size // 2 + 1]
