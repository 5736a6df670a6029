"""Batched segments against one segment per call."""

import numpy as np
import pytest
import torch
from support import make_noisy_speech, measure_level_db

import hushwave
from hushwave.models.batching_backend import BatchingBackend
from hushwave.models.studio.network import StudioNet, StudioOptions
from hushwave.models.torch_backend import TorchBackend
from hushwave.runtime.engine import Engine
from hushwave.runtime.model_file import list_bundled_models

AUDIO = np.tile(make_noisy_speech(), 3)[:200_000] * np.linspace(0.1, 1, 200_000, dtype=np.float32)


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = StudioNet(StudioOptions(4, 32, 4, 1, key_frames=16)).eval()
    for head in (model.denoise_head, model.dereverb_head):
        head.matrix.data.normal_()
    return model


def test_batched_output_matches_unbatched_at_any_thread_count(model):
    expected = Engine(TorchBackend(model), dereverb=0.5).enhance(AUDIO, 16_000)
    backend = BatchingBackend(model, "cpu", use_bfloat16=False)
    concurrent = Engine(backend, dereverb=0.5).enhance(AUDIO, 16_000)
    backend.min_concurrent_calls = 1
    serial = Engine(backend, dereverb=0.5).enhance(AUDIO, 16_000)
    np.testing.assert_allclose(serial, expected, atol=1e-4)
    np.testing.assert_allclose(concurrent, serial, atol=1e-6)


def test_model_error_reaches_caller(model):
    def raise_error(*_):
        raise RuntimeError("out of memory")

    model.register_forward_pre_hook(raise_error)
    with pytest.raises(RuntimeError, match="out of memory"):
        Engine(BatchingBackend(model, "cpu", use_bfloat16=False), 4).enhance(AUDIO, 16_000)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", list_bundled_models())
def test_cuda_output_approximates_cpu_output(name):
    expected, actual = (
        hushwave.Enhancer(name, device=device).enhance(AUDIO, 16_000) for device in ("cpu", "cuda")
    )
    assert measure_level_db(actual - expected) < measure_level_db(expected) - 25
