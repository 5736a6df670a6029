"""A model's STFT and segmentation parameters, at any sample rate."""

from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np

from hushwave.audio import MODEL_RATE, Floats


@dataclass(frozen=True)
class Framing:
    """The STFT and segmentation parameters of a model, at `MODEL_RATE`.

    A causal model has `segment_frames == 0`. A non-causal model takes segments of that length,
    of which the last `overlap_frames` are cross-faded with the next segment.

    A nonzero `synthesis_samples` selects an asymmetric window pair: only that many samples at the
    end of each frame are synthesized, which lowers the latency at the same frequency resolution.
    """

    window_samples: int
    hop_samples: int
    window: Literal["hann", "sqrt-hann"]
    bins: int
    segment_frames: int = 0
    overlap_frames: int = 0
    synthesis_samples: int = 0

    def __post_init__(self) -> None:
        if not (
            16 <= 2 * self.hop_samples <= self.window_samples <= 4096
            and self.window_samples % self.hop_samples == 0
            and self.window in ("hann", "sqrt-hann")
            and self.window_samples // 2 <= self.bins <= self.window_samples // 2 + 1
            and 0 <= 2 * self.overlap_frames <= self.segment_frames <= 8192
            and self.synthesis_samples in (0, 2 * self.hop_samples)
        ):
            raise ValueError(f"invalid framing parameters: {self}")

    @property
    def causal(self) -> bool:
        return self.segment_frames == 0

    @property
    def hops_per_window(self) -> int:
        return self.window_samples // self.hop_samples

    @property
    def synthesis_hops(self) -> int:
        """The number of hops, at the end of a frame, in which the synthesis window is nonzero."""
        return (self.synthesis_samples or self.window_samples) // self.hop_samples

    def compute_hop_samples(self, rate: int) -> int:
        """Return the hop at `rate` nearest in duration to the model's that has a fast FFT size.

        >>> Framing(512, 256, "sqrt-hann", 256).compute_hop_samples(44_100)
        704
        """
        ideal = self.hop_samples * rate / MODEL_RATE
        below = next(n for n in count(max(int(ideal), 1), -1) if _is_smooth(n))
        above = next(n for n in count(int(ideal) + 1) if _is_smooth(n))
        if self.synthesis_samples:  # A low-latency model must not exceed its nominal latency.
            return below
        return min(below, above, key=lambda n: abs(n - ideal))

    def compute_latency_samples(self, rate: int) -> int:
        """Return the algorithmic latency at `rate`: the maximum lookahead of any output sample."""
        hops = self.synthesis_hops + max(self.segment_frames - 1, 0)
        return hops * self.compute_hop_samples(rate) - 1

    def compute_windows(self, hop_samples: int) -> tuple[Floats, Floats]:
        """Return analysis and synthesis windows whose product overlap-adds to one at this hop."""
        size = hop_samples * self.hops_per_window
        exponent = 2 if self.window == "hann" else 1
        if self.synthesis_samples:
            # The analysis window peaks one hop before its end. The product of the two windows is a
            # Hann window over the last two hops, which overlap-adds to one.
            index = np.arange(size)
            analysis = (
                np.sin(np.interp(index, (0, size - hop_samples, size), (0, np.pi / 2, np.pi)))
                ** exponent
            )
            product = np.sin(np.interp(index, (size - 2 * hop_samples, size), (0, np.pi))) ** 2
            synthesis = np.divide(product, analysis, out=np.zeros(size), where=product > 0)
            return analysis.astype(np.float32), synthesis.astype(np.float32)
        analysis = np.sin(np.pi * np.arange(size) / size) ** exponent
        overlap = np.square(analysis).reshape(-1, hop_samples).sum(axis=0)
        synthesis = analysis / np.tile(overlap, self.hops_per_window)
        return analysis.astype(np.float32), synthesis.astype(np.float32)


def _is_smooth(n: int) -> bool:
    """Return whether `n` has no prime factor above 11."""
    return pow(2 * 3 * 5 * 7 * 11, n.bit_length(), n) == 0
