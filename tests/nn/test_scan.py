"""Each backend of the selective scan against the reference, gradients included."""

import importlib.util
import os
import subprocess
import sys

import onnxruntime as ort
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import compute_reference_scan
from support import ROOT
from torch.testing import assert_close

from hushwave.export.tracing import trace_graph
from hushwave.nn import selective_scan


def make_scan_inputs(sequence_count, length, channel_count, state_count):
    torch.manual_seed(0)
    channel_inputs, state_inputs = (
        torch.randn(3, sequence_count, length, channel_count),
        torch.randn(2, sequence_count, length, state_count),
    )
    return [
        channel_inputs[0],
        3 * channel_inputs[1],
        3 * channel_inputs[2],
        *state_inputs,
        -torch.rand(state_count, channel_count) * 4,
        torch.randn(channel_count),
    ]


def assert_matches_reference(backend, sizes, reverse):
    inputs = [tensor.requires_grad_() for tensor in make_scan_inputs(*sizes)]
    actual = selective_scan(*inputs, reverse, backend)
    expected = compute_reference_scan(*(tensor.double() for tensor in inputs), reverse).float()
    upstream = torch.randn_like(expected)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (actual, expected)]
    for actual_tensor, expected_tensor in zip(*results, strict=True):
        assert_close(
            actual_tensor,
            expected_tensor,
            rtol=0,
            atol=1e-5 * (1 + expected_tensor.abs().max().item()),
        )  # Float32 against float64.


@pytest.mark.parametrize("backend", ["numba", "pytorch"])
@given(
    sizes=st.tuples(st.integers(1, 4), st.integers(2, 70), st.integers(1, 40), st.integers(1, 9)),
    reverse=st.booleans(),
)
def test_cpu_scan_matches_reference(backend, sizes, reverse):
    assert_matches_reference(backend, sizes, reverse)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")
def test_triton_scan_matches_reference_in_interpreter():
    script = (
        "from nn.test_scan import assert_matches_reference as f; f('triton', (2, 37, 20, 3), True)"
    )
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=ROOT / "tests",
        env=os.environ | {"TRITON_INTERPRET": "1"},
        check=True,
    )


def test_scan_accepts_bfloat16_activations():
    inputs = make_scan_inputs(2, 30, 16, 4)
    inputs[:5] = [tensor.bfloat16() for tensor in inputs[:5]]
    assert_close(
        selective_scan(*inputs).float(),
        compute_reference_scan(*(tensor.float() for tensor in inputs)),
        rtol=2**-8,
        atol=1e-4,
    )


def test_fused_scan_saves_no_states():
    inputs, saved_sizes = (
        [tensor.requires_grad_() for tensor in make_scan_inputs(4, 100, 16, 32)],
        [],
    )
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_sizes.append(x.numel()) or x, lambda x: x
    ):
        selective_scan(*inputs)
    assert 0 < sum(saved_sizes) < 4 * 100 * 16 * 32 / 4


@pytest.mark.parametrize("reverse", [False, True])
def test_onnx_scan_matches_reference(reverse):
    weights = make_scan_inputs(1, 1, 6, 3)[5:]

    class Scan(torch.nn.Module):
        def forward(self, packed, scan=selective_scan):
            return scan(*packed.transpose(0, 1).split([6, 6, 6, 3, 3], 2), *weights, reverse)

    graph = trace_graph(
        Scan(), (torch.ones(9, 5, 24),), ({0: torch.export.Dim.DYNAMIC},), ["packed"], ["y"]
    )
    assert "Scan" in {node.op_type for node in graph.graph.node}
    session = ort.InferenceSession(graph.SerializeToString())
    for length in (1, 50):
        packed = 2 * torch.randn(length, 5, 24)
        (actual,) = session.run(None, {"packed": packed.numpy()})
        assert_close(
            torch.from_numpy(actual),
            Scan()(packed, compute_reference_scan),
            rtol=1e-4,
            atol=1e-3,
        )
