"""LayerNorm and RMSNorm over a few channels, with an optional LeakyReLU."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hushwave.nn.compilation import compile_function


class ChannelNorm(nn.Module):
    """Normalizes the last axis, and preserves the input's dtype.

    Args:
        width: The size of the last axis.
        center: Whether to subtract the mean and add a bias. If false, this is RMSNorm.
        slope: The negative slope of a LeakyReLU on the output; 1 disables it.
        eps: Added to the variance.
    """

    def __init__(
        self, width: int, *, center: bool = True, slope: float = 1.0, eps: float = 1e-5
    ) -> None:
        super().__init__()
        self.slope, self.eps = slope, eps
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width)) if center else None
        self._compiled_norm: Callable[..., Tensor] | None = None

    def compile_rows(self) -> None:
        """Compile this layer for any row count, so that layers of one width share a compilation.

        PyTorch's own CUDA kernel uses one thread block per row, which suits only long rows.
        """
        self._compiled_norm = compile_function(_apply_layer_norm)

    def forward(self, x: Tensor) -> Tensor:
        width, arguments = len(self.weight), (self.weight, self.bias, self.slope, self.eps)
        if self._compiled_norm is None:
            return _apply_layer_norm(x, *arguments)
        # An ordinary view would add guards on the shape of its base.
        rows = torch.ops.aten._unsafe_view(x.contiguous(), (x.numel() // width, width))
        torch._dynamo.maybe_mark_dynamic(rows, 0)
        return self._compiled_norm(rows, *arguments).view(x.shape)


def _apply_layer_norm(
    x: Tensor, weight: Tensor, bias: Tensor | None, slope: float, eps: float
) -> Tensor:
    if bias is None:
        y = apply_rms_norm(x, eps) * weight
    else:
        y = F.layer_norm(x.to(weight.dtype), weight.shape, weight, bias, eps)
    return (y if slope == 1 else F.leaky_relu(y, slope)).to(x.dtype)


def apply_rms_norm(x: Tensor, eps: float) -> Tensor:
    """Divide the last axis of `x` by its RMS, in at least float32."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    if x.is_cuda or torch.compiler.is_dynamo_compiling():
        return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    # On a short axis the CPU computes this product faster than a mean and a broadcast.
    width = x.shape[-1]
    with torch.autocast("cpu", enabled=False):
        return x * (x.square() @ x.new_full((width, width), 1 / width) + eps).rsqrt()
