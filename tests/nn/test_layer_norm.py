"""The normalization layers against PyTorch's, gradients included."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hushwave.nn.layer_norm import ChannelNorm, apply_rms_norm


@pytest.mark.parametrize("width", [16, 10])
@pytest.mark.parametrize(("center", "slope"), [(True, 0.2), (True, 1), (False, 1)])
def test_channel_norm_matches_pytorch(width, center, slope):
    torch.manual_seed(0)
    norm, x = (
        ChannelNorm(width, center=center, slope=slope),
        (torch.randn(3, 700, width) + 1).requires_grad_(),
    )
    for weight in norm.parameters():
        weight.data.normal_()
    expected = (
        F.layer_norm(x, [width], norm.weight, norm.bias)
        if center
        else F.rms_norm(x, [width], norm.weight, 1e-5)
    )
    upstream = torch.randn_like(x)
    results = [
        (y, *torch.autograd.grad(y, [x, *norm.parameters()], upstream))
        for y in (norm(x), F.leaky_relu(expected, slope))
    ]
    assert_close(*results, rtol=1e-4, atol=2e-4)


def test_rms_norm_statistics_are_float32_under_autocast():
    x = torch.randn(50, 12, generator=torch.Generator().manual_seed(0)).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(apply_rms_norm(x, 1e-6), F.rms_norm(x.float(), [12], eps=1e-6))
