"""Quaternion batch normalization."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.kernels.batch_norm import FusedBatchNorm, average_components, repeat_components
from hushwave.nn.kernels.simd import supports_fused_kernel
from hushwave.nn.layers import count_quaternions


class QBatchNorm(nn.Module):
    """Batch norm of (batch, channels, ...) that preserves each quaternion's direction.

    A quaternion channel is centered, then divided by one standard deviation that its four
    components share (the root of their mean variance). It has one scale and a quaternion bias.

    Args:
        num_features: The number of real channels.
        eps: Added to the variance.
        momentum: The weight of each batch in the running statistics.
        prelu: Whether a PReLU with one slope follows, which the CPU kernel fuses.

    Raises:
        ValueError: If `num_features` is not a multiple of 4.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, *, prelu: bool = False
    ) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self.weight = nn.Parameter(torch.ones(count_quaternions(num_features)))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.slope = nn.Parameter(torch.full((1,), 0.25)) if prelu else None
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features // 4))

    def forward(self, x: Tensor) -> Tensor:
        scale = repeat_components(self.weight)
        running_statistics = self.running_mean, repeat_components(self.running_var)
        if supports_fused_kernel(x):
            slope = torch.ones(1) if self.slope is None else self.slope
            y, *statistics = FusedBatchNorm.apply(
                x.movedim(1, -1),
                scale,
                self.bias,
                slope,
                self.eps,
                None if self.training else running_statistics,
            )
            if self.training:
                self._update_running_statistics(*statistics)
            return y.movedim(-1, 1)
        if not self.training:
            y = F.batch_norm(x, *running_statistics, scale, self.bias, eps=self.eps)
        else:
            channels_last = x.movedim(1, -1).to(scale.dtype)
            variance, mean = torch.var_mean(channels_last, tuple(range(x.ndim - 1)), correction=0)
            variance = average_components(variance)
            self._update_running_statistics(mean, variance)
            y = (
                (channels_last - mean) * (scale * (variance + self.eps).rsqrt()) + self.bias
            ).movedim(-1, 1)
            y = y.to(x.dtype)
        return y if self.slope is None else F.prelu(y, self.slope.to(y.dtype))

    @torch.no_grad()
    def _update_running_statistics(self, mean: Tensor, variance: Tensor) -> None:
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance[::4], self.momentum)
