"""MetricGAN: a discriminator that learns to predict PESQ, and its labels."""

from concurrent.futures import Future

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from hushwave.metrics.intrusive import UndefinedMetricError, compute_pesq
from hushwave.parallel import create_process_pool


class Discriminator(nn.Module):
    """Two compressed magnitudes of (frames, batch, bins) -> (batch,) in [0, 1]."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, out_channels in ((2, 16), (16, 32), (32, 64), (64, 128)):
            convolution = spectral_norm(nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False))
            layers += [
                convolution,
                nn.InstanceNorm2d(out_channels, affine=True),
                nn.PReLU(out_channels),
            ]
        self.convolutions = nn.Sequential(*layers)
        self.head = nn.Sequential(
            spectral_norm(nn.Linear(128, 64)), nn.PReLU(64), spectral_norm(nn.Linear(64, 1))
        )
        self.slope = nn.Parameter(torch.ones(1))

    def forward(self, clean: Tensor, estimate: Tensor) -> Tensor:
        pooled = self.convolutions(torch.stack([clean, estimate]).permute(2, 0, 1, 3)).amax((2, 3))
        return torch.sigmoid(self.slope * self.head(pooled).squeeze(1))


def compute_discriminator_loss(
    discriminator: nn.Module, clean: Tensor, enhanced: Tensor, labels: Tensor
) -> Tensor:
    """Equation 17. Examples with a NaN label are excluded, but every rank still gets a gradient."""
    scores = discriminator(torch.cat([clean, clean], 1), torch.cat([clean, enhanced], 1))
    clean_scores, enhanced_scores = scores.chunk(2)
    labeled = labels.isfinite()
    errors: Tensor = (clean_scores - 1).square() + (enhanced_scores - labels.nan_to_num()).square()
    return (errors * labeled).sum() / labeled.sum().clamp(min=1)


class PesqLabelPool:
    """Computes PESQ, which holds the GIL, in worker processes during the generator's update."""

    def __init__(self, worker_count: int) -> None:
        self._pool = create_process_pool(worker_count)

    def submit_batch(self, clean: Tensor, enhanced: Tensor) -> list[Future[float]]:
        pairs = zip(
            clean.cpu().numpy(), enhanced.detach().nan_to_num(0, 0, 0).cpu().numpy(), strict=True
        )
        return [self._pool.submit(compute_pesq, *pair) for pair in pairs]

    @staticmethod
    def collect_labels(futures: list[Future[float]]) -> Tensor:
        """(PESQ - 1) / 3.5 in [0, 1], or NaN for an example whose PESQ is undefined."""
        scores = [
            torch.nan if isinstance(future.exception(), UndefinedMetricError) else future.result()
            for future in futures
        ]
        return ((torch.tensor(scores) - 1) / 3.5).clamp(0, 1)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
