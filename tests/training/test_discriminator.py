import numpy as np
import pytest
import torch
from support import add_noise, load_speech
from torch.testing import assert_close

from hushwave.metrics.intrusive import compute_pesq
from hushwave.training.discriminator import Discriminator, PesqLabelPool, compute_discriminator_loss


def test_discriminator_loss_ignores_only_unlabeled_examples():
    clean = torch.from_numpy(
        np.stack([load_speech(seconds=2), 0 * load_speech(seconds=2), load_speech(seconds=2)])
    )
    output = torch.from_numpy(
        np.stack([add_noise(load_speech(seconds=2), snr_db=20)] * 2 + [0 * load_speech(seconds=2)])
    )
    pool = PesqLabelPool(1)
    labels = pool.collect_labels(pool.submit_batch(clean, output))
    pool.close()
    assert labels.tolist() == pytest.approx(
        [(compute_pesq(clean[0].numpy(), output[0].numpy()) - 1) / 3.5, np.nan, 0], nan_ok=True
    )

    discriminator, (a, b) = Discriminator().eval(), torch.rand(2, 40, 3, 201)
    labeled = [0, 2]
    expected = (discriminator(a, a) - 1)[labeled].square().mean() + (discriminator(a, b) - labels)[
        labeled
    ].square().mean()
    assert_close(compute_discriminator_loss(discriminator, a, b, labels), expected)
    compute_discriminator_loss(discriminator, a, b, labels * np.nan).backward()
    assert all(
        weight.grad is not None and not weight.grad.any() for weight in discriminator.parameters()
    )
