"""The CUDA code paths against the CPU's. This module imports no audio library."""

from copy import deepcopy

import pytest
import torch
from reference import compute_reference_attention, compute_reference_scan
from torch.testing import assert_close

from hushwave.models.registry import ARCHITECTURES, build_model
from hushwave.models.stft import Stft
from hushwave.nn import hamilton_attention, selective_scan
from hushwave.nn.recurrent import GRU, LSTM

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"


def compute_gradient_vector(model, audio, use_bfloat16=False):
    stft = Stft(model.framing).to(audio.device)
    spectrum = stft(audio)
    state = dict(zip(model.get_state_shapes(1), model.create_initial_state(spectrum), strict=True))
    if "dereverb" in state:
        state["dereverb"] += 0.5
    with torch.autocast(DEVICE, torch.bfloat16, enabled=use_bfloat16):
        enhanced = model(spectrum, *state.values())[0]
    output = stft.inverse(enhanced, audio.shape[1])
    gradients = torch.autograd.grad(output.square().mean(), list(model.parameters()))
    return output.detach(), torch.cat([gradient.flatten() for gradient in gradients])


def assert_relative_error(actual, expected, tolerance):
    assert (actual.cpu() - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("stream", {}),
        ("stream", {"low_latency": True}),
        ("studio", {"blocks": 1}),
        ("studio", {"blocks": 1, "key_frames": 4, "key_bands": 2}),
        ("qcgan", {}),
        ("qcgan", {"quaternion": False}),
        ("dphnet", {"bottleneck_blocks": 1, "widths": (16, 16, 16, 16), "states": (4, 4, 4, 4)}),
    ],
)
def test_cuda_output_and_gradients_match_cpu(architecture, options):
    torch.manual_seed(0)
    model = build_model(architecture, ARCHITECTURES[architecture][1](**options))
    cuda_model, audio = deepcopy(model).to(DEVICE), torch.randn(2, 4_000)
    cuda_audio = audio.to(DEVICE)
    # Float64 bypasses the Numba kernels, whose compilation would dominate the duration.
    expected = compute_gradient_vector(model.double(), audio.double())
    # cuDNN rounds to TF32, with 10 bits of mantissa. Bfloat16 has 7.
    for use_bfloat16, tolerance in ((False, 0.05), (True, 0.25)):
        actual = compute_gradient_vector(cuda_model, cuda_audio, use_bfloat16)
        assert_relative_error(actual[0], expected[0], tolerance / 2)
        assert_relative_error(actual[1], expected[1], tolerance)

    spectrum = Stft(model.framing).to(DEVICE)(cuda_audio)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast(DEVICE, torch.bfloat16):
            output = cuda_model(spectrum, *cuda_model.create_initial_state(spectrum))[0]
        output.square().mean().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def assert_matches_reference(function, reference, inputs, tolerance):
    inputs = [x.requires_grad_() for x in inputs]
    actual, expected = function(*(x.to(DEVICE) for x in inputs)).float().cpu(), reference(*inputs)
    upstream = torch.randn_like(expected)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (actual, expected)]
    for actual_tensor, expected_tensor in zip(*results, strict=True):
        assert_relative_error(actual_tensor, expected_tensor, tolerance)


@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.bfloat16, 0.03)])
def test_cuda_hamilton_attention_matches_reference(depth, dtype, tolerance):
    torch.manual_seed(0)
    assert_matches_reference(
        lambda *inputs: hamilton_attention(*(x.to(dtype) for x in inputs)),
        compute_reference_attention,
        torch.randn(3, 5, 101, depth, 4).unbind(),
        tolerance,
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("channels", "state_count"), [(16, 4), (24, 6), (64, 16)])
def test_cuda_triton_scan_matches_reference(monkeypatch, channels, state_count, reverse):
    monkeypatch.setenv("HUSHWAVE_TRITON", "1")
    torch.manual_seed(0)
    inputs = [
        *torch.randn(3, 9, 101, channels),
        *torch.randn(2, 9, 101, state_count),
        -4 * torch.rand(state_count, channels),
        torch.randn(channels),
    ]
    assert_matches_reference(
        lambda *inputs: selective_scan(*inputs, reverse),
        lambda *inputs: compute_reference_scan(*inputs, reverse),
        inputs,
        1e-4,
    )


def test_cuda_recurrent_layers_ignore_autocast():
    lstm, gru = LSTM(16, 16).to(DEVICE), GRU(16, 8).to(DEVICE)
    x, state = torch.randn(9, 2, 16, device=DEVICE), torch.zeros(1, 2, 16, device=DEVICE)
    expected = lstm(x, (state, state))[0], gru(x)[0]
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_close((lstm(x, (state, state))[0], gru(x)[0]), expected)
