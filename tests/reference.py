"""Literal implementations of the two most expensive equations. The benchmarks also time them."""

import torch
import torch.nn.functional as F


def compute_reference_attention(q, k, v, shared_scores=False):
    """QC-GAN's attention on (sequences, length, depth, 4): sixteen products, four softmaxes."""
    assert not shared_scores
    (q0, q1, q2, q3), (k0, k1, k2, k3) = q.unbind(-1), (component.mT for component in k.unbind(-1))
    scores = [
        q0 @ k0 - q1 @ k1 - q2 @ k2 - q3 @ k3,
        q0 @ k1 + q1 @ k0 + q2 @ k3 - q3 @ k2,
        q0 @ k2 - q1 @ k3 + q2 @ k0 + q3 @ k1,
        q0 @ k3 + q1 @ k2 - q2 @ k1 + q3 @ k0,
    ]
    weights = [(score / q.shape[2] ** 0.5).softmax(-1) for score in scores]
    return torch.stack(
        [weight @ component for weight, component in zip(weights, v.unbind(-1), strict=True)], -1
    )


def compute_reference_scan(x, raw_step, gate, write, read, rates, skip, reverse=False):
    """Mamba's selective scan, one position at a time."""
    steps = list(
        zip(*(tensor.unbind(1) for tensor in (x, F.softplus(raw_step), write, read)), strict=True)
    )
    state, outputs = 0, []
    for x_t, delta, b, c in reversed(steps) if reverse else steps:
        state = torch.exp(delta[:, None] * rates) * state + b[:, :, None] * (delta * x_t)[:, None]
        outputs.append((c[:, :, None] * state).sum(1) + skip * x_t)
    return torch.stack(outputs[::-1] if reverse else outputs, 1) * F.silu(gate)
