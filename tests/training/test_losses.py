import numpy as np
import pytest
import torch
from support import apply_bandpass, load_speech, make_pink_noise
from torch.testing import assert_close

from hushwave.metrics.intrusive import compute_pesq
from hushwave.models.stft import Stft
from hushwave.runtime.framing import Framing
from hushwave.training.losses import EnhancementLoss, LossWeights
from hushwave.training.recipe import load_recipe

PAPER_FRAMING = Framing(400, 100, "hann", 201)
ALL_TERMS = LossWeights(1, 1, 1, 1, 1, 1, 1)


def compute_terms(weights, output, clean):
    output, clean = torch.as_tensor(output)[None], torch.as_tensor(clean)[None]
    return EnhancementLoss(weights, PAPER_FRAMING)(Stft(PAPER_FRAMING)(output), output, clean)[0]


def test_loss_terms_match_equations_12_to_14():
    clean, output = (torch.from_numpy(make_pink_noise(8_000, seed=seed)) for seed in range(2))
    s, s_hat = (
        torch.stft(
            torch.nn.functional.pad(x, (300, 300)),
            400,
            100,
            window=torch.hann_window(400),
            center=False,
            return_complex=True,
        )
        for x in (clean, output)
    )
    s, s_hat = (torch.polar(x.abs() ** 0.3, x.angle()) for x in (s, s_hat))
    actual = compute_terms(load_recipe("qcgan-tiny").loss, output, clean)
    assert_close(
        actual["complex"],
        0.1 * ((s_hat.real - s.real).square().mean() + (s_hat.imag - s.imag).square().mean()),
    )
    assert_close(actual["magnitude"], 0.9 * (s_hat.abs() - s.abs()).square().mean())
    assert_close(actual["time"], 0.2 * (output - clean).abs().mean())


def test_loss_pesq_term_correlates_with_pesq():
    clean = load_speech() / load_speech().std()
    outputs = [
        clean + make_pink_noise(len(clean)) * level for level in (0.003, 0.01, 0.03, 0.1, 0.3)
    ]
    outputs += [
        clean + apply_bandpass(make_pink_noise(len(clean)), 16_000, *edges) * 0.2
        for edges in ((0, 200), (500, 900), (5_000, 8_000))
    ]
    losses = [compute_terms(LossWeights(pesq=1), output, clean)["pesq"] for output in outputs]
    assert np.corrcoef(losses, [compute_pesq(clean, output) for output in outputs])[0, 1] < -0.93
    assert compute_terms(LossWeights(pesq=1), 3 * clean, clean)["pesq"] < 0.01


@pytest.mark.parametrize(("output_gain", "clean_gain"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_loss_and_gradients_are_finite_on_silence(output_gain, clean_gain):
    output = torch.from_numpy(20 * load_speech(seconds=1) * output_gain).requires_grad_()
    loss = sum(compute_terms(ALL_TERMS, output, 20 * load_speech(seconds=1) * clean_gain).values())
    assert loss.isfinite()
    assert torch.autograd.grad(loss, output)[0].isfinite().all()
