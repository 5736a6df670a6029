import torch
from torch.testing import assert_close

from hushwave.nn import QConv2d, real_weight
from hushwave.training.optimizers import Muon, orthogonalize


def test_orthogonalize_equalizes_singular_values():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(
        orthogonalize(torch.randn(2, 40, 16) * torch.logspace(0, 1.3, 16))
    )
    assert 0.6 < values.min() < values.max() < 1.25


def test_muon_updates_quaternion_weight_like_its_real_matrix():
    torch.manual_seed(0)
    weight = QConv2d(8, 16, 3).weight
    real = torch.nn.Parameter(real_weight(weight).detach())
    weight.grad = torch.randn_like(weight)
    real.grad = real_weight(weight.grad)
    Muon([real], [weight], 0.1, 0.01).step()
    assert_close(real_weight(weight), real)


def test_muon_batches_weights_without_coupling_them():
    torch.manual_seed(0)
    batched = [torch.nn.Parameter(torch.randn(16, 12, 3)) for _ in range(3)]
    separate = [torch.nn.Parameter(weight.detach().clone()) for weight in batched]
    optimizers = [Muon(weights, [], 0.1, 0.01) for weights in (batched, *([w] for w in separate))]
    for _ in range(2):
        for first, second in zip(batched, separate, strict=True):
            first.grad = second.grad = torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(batched, separate)
