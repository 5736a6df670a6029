"""The runtime's STFT in PyTorch, so that training and inference use the same frames."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.audio import MODEL_RATE
from hushwave.runtime.framing import Framing


class Stft(nn.Module):
    """A differentiable STFT and its inverse, for 16 kHz audio and any `framing`."""

    analysis: Tensor
    synthesis: Tensor

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing = framing
        for name, window in zip(
            ("analysis", "synthesis"), framing.compute_windows(framing.hop_samples), strict=True
        ):
            self.register_buffer(name, torch.from_numpy(window), persistent=False)

    def compute_bandwidth_mask(self, top_hz: Tensor) -> Tensor:
        """(batch,) -> (batch, 1, bins): whether each bin is at or below `top_hz`."""
        bin_indices = torch.arange(self.framing.bins, device=top_hz.device)
        return bin_indices <= top_hz[:, None, None] * self.framing.window_samples / MODEL_RATE

    def forward(self, audio: Tensor) -> Tensor:
        """(batch, samples) -> (frames, batch, 2, bins)."""
        size, hop = self.framing.window_samples, self.framing.hop_samples
        padded = F.pad(audio, (size - hop, size - hop + -audio.shape[1] % hop))
        frames = padded.unfold(1, size, hop).transpose(0, 1) * self.analysis
        spectrum = torch.view_as_real(torch.fft.rfft(frames))
        return spectrum[:, :, : self.framing.bins].transpose(2, 3).contiguous()

    def inverse(self, spectrum: Tensor, sample_count: int) -> Tensor:
        """(frames, batch, 2, bins) -> (batch, samples)."""
        size, hops_per_window = self.framing.window_samples, self.framing.hops_per_window
        frames = torch.fft.irfft(torch.complex(*spectrum.unbind(2)), size) * self.synthesis
        hop_blocks = frames.unflatten(2, (hops_per_window, -1)).unbind(2)
        hop_count = len(frames) - hops_per_window + 1
        # Hop n of the audio is the last block of frame n, the second last of frame n + 1, etc.
        summed = sum(block[lag : lag + hop_count] for lag, block in enumerate(reversed(hop_blocks)))
        assert isinstance(summed, Tensor)
        return summed.transpose(0, 1).flatten(1)[:, :sample_count]
