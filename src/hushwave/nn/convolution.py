"""2-D convolution with a workaround for a bug in oneDNN's bfloat16 CPU kernels.

With dilation, the weight gradient reads past its buffer (seen in PyTorch 2.13) for some depthwise
shapes, and if the input channel count exceeds 16 without being a multiple of it. The result is a
wrong gradient, NaN or a crash. The 1-D kernels are not affected.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_CHANNEL_BLOCK = 16


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
) -> Tensor:
    """`F.conv2d`, in float32 for the affected shapes under CPU autocast."""
    in_channels, geometry = weight.shape[1], (stride, padding, dilation, groups)
    is_affected = dilation not in (1, (1, 1)) and (
        groups > 1 or (in_channels > _CHANNEL_BLOCK and in_channels % _CHANNEL_BLOCK)
    )
    if is_affected and x.is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return F.conv2d(x.float(), weight, bias, *geometry).to(torch.get_autocast_dtype("cpu"))
    return F.conv2d(x, weight, bias, *geometry)


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` through `conv2d`."""

    def forward(self, x: Tensor) -> Tensor:
        return conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )
