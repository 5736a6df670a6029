"""The quaternion layers against the QC-GAN paper's equations, written out."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from reference import compute_reference_attention
from torch.testing import assert_close

from hushwave import nn as qnn
from hushwave.nn.attention import SelfAttention, _compute_stacked_attention


@pytest.fixture(autouse=True)
def _seed_generator():
    torch.manual_seed(0)


def split_components(x, axis):
    return [
        x.index_select(axis, torch.arange(component, x.shape[axis], 4)) for component in range(4)
    ]


def assert_close_with_gradients(actual, expected, inputs, **tolerance):
    assert_close(actual.double(), expected.double(), **tolerance)
    upstream = torch.randn_like(expected)
    for actual_gradient, expected_gradient in zip(
        *(torch.autograd.grad(y, inputs, upstream.to(y.dtype)) for y in (actual, expected)),
        strict=True,
    ):
        assert_close(actual_gradient, expected_gradient, **tolerance)


def test_hamilton_product_matches_equation_4():
    (p0, p1, p2, p3), (q0, q1, q2, q3) = p, q = torch.randn(2, 4, 9)
    expected = [
        p0 * q0 - p1 * q1 - p2 * q2 - p3 * q3,
        p0 * q1 + p1 * q0 + p2 * q3 - p3 * q2,
        p0 * q2 - p1 * q3 + p2 * q0 + p3 * q1,
        p0 * q3 + p1 * q2 - p2 * q1 + p3 * q0,
    ]
    assert_close(qnn.hamilton_product(p.T, q.T), torch.stack(expected, 1))


@given(st.lists(st.integers(-50, 50), min_size=12, max_size=12))
def test_hamilton_product_is_associative_and_gives_norm(values):
    p, q, r = torch.tensor(values, dtype=torch.float64).view(3, 4)
    multiply = qnn.hamilton_product
    assert torch.equal(multiply(multiply(p, q), r), multiply(p, multiply(q, r)))
    assert multiply(q, qnn.conjugate(q)).tolist() == [q @ q, 0, 0, 0]


def test_qlinear_matches_equation_5():
    layer, x = qnn.QLinear(12, 20, bias=False), torch.randn(12)
    w0, w1, w2, w3 = layer.weight.unbind(-1)
    rows = [[w0, -w1, -w2, -w3], [w1, w0, -w3, w2], [w2, w3, w0, -w1], [w3, -w2, w1, w0]]
    assert_close(
        torch.cat(split_components(layer(x), 0)),
        torch.cat([torch.cat(row, 1) for row in rows]) @ torch.cat(split_components(x, 0)),
    )
    assert layer.weight.numel() == 12 * 20 // 4


@pytest.mark.parametrize(
    ("layer_type", "convolve", "kernel", "shape"),
    [(qnn.QConv1d, F.conv1d, 5, (2, 8, 21)), (qnn.QConv2d, F.conv2d, (3, 2), (2, 8, 9, 11))],
)
def test_qconv_matches_equation_6(layer_type, convolve, kernel, shape):
    layer, x = (
        layer_type(8, 12, kernel, stride=2, padding=1, dilation=2, bias=False),
        torch.randn(shape),
    )
    (k0, k1, k2, k3), (x0, x1, x2, x3) = layer.weight.unbind(-1), split_components(x, 1)

    def apply_kernel(k, x):
        return convolve(x, k, None, 2, 1, 2)

    expected = [
        apply_kernel(k0, x0) - apply_kernel(k1, x1) - apply_kernel(k2, x2) - apply_kernel(k3, x3),
        apply_kernel(k0, x1) + apply_kernel(k1, x0) + apply_kernel(k2, x3) - apply_kernel(k3, x2),
        apply_kernel(k0, x2) - apply_kernel(k1, x3) + apply_kernel(k2, x0) + apply_kernel(k3, x1),
        apply_kernel(k0, x3) + apply_kernel(k1, x2) - apply_kernel(k2, x1) + apply_kernel(k3, x0),
    ]
    assert_close(split_components(layer(x), 1), expected)


def test_sub_pixel_convolution_interleaves_phases():
    layer, x = qnn.QSubPixelConv2d(8, 12, factor=3), torch.randn(2, 8, 5, 7)
    for phase, expected in enumerate(layer.convolution(x).chunk(3, 1)):
        assert torch.equal(layer(x)[..., phase::3], expected)


def test_qlinear_rejects_size_not_multiple_of_4():
    with pytest.raises(ValueError, match="multiple of 4"):
        qnn.QLinear(6, 8)


def test_quaternion_init_meets_glorot_criterion():
    weight = qnn.quaternion_init_(torch.empty(64, 32, 3, 3, 4))
    assert weight.square().sum(-1).mean().item() == pytest.approx(2 / (96 * 9), rel=0.03)
    power_fractions = weight.square().mean((0, 1, 2, 3)) / weight.square().sum(-1).mean()
    assert power_fractions.tolist() == pytest.approx(
        [1 / 2, 1 / 6, 1 / 6, 1 / 6], abs=0.01
    )  # cos²θ, then sin²θ / 3.


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["fused", "pytorch"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("channels", "prelu"), [(16, True), (20, True), (28, False)])
def test_qbatchnorm_shares_variance_across_components(channels, prelu, training, dtype):
    norm = qnn.QBatchNorm(channels, momentum=1, prelu=prelu).to(dtype)
    for weight in norm.parameters():
        weight.data.normal_()
    x = (
        torch.randn(3, channels, 17, 23, dtype=dtype) * torch.rand(channels, 1, 1) + 2
    ).requires_grad_()
    norm(x)  # With a momentum of one, the running statistics are now this batch's.
    q = x.unflatten(1, (-1, 4))
    mean = q.mean((0, 3, 4), keepdim=True)
    variance = (q - mean).square().sum(2, keepdim=True).mean((0, 3, 4), keepdim=True) / 4
    if not training:
        mean, variance = mean.detach(), variance.detach()
    normalized = (norm.weight.view(-1, 1, 1, 1) * (q - mean) / (variance + 1e-5).sqrt()).flatten(
        1, 2
    ) + norm.bias.view(-1, 1, 1)
    expected = (
        torch.where(normalized > 0, normalized, norm.slope * normalized) if prelu else normalized
    )
    assert_close_with_gradients(
        norm.train(training)(x), expected, [x, *norm.parameters()], rtol=1e-3, atol=2e-3
    )


def test_qbatchnorm_accepts_bfloat16():
    norm, x = qnn.QBatchNorm(24, prelu=True), torch.randn(2, 24, 9, 9).bfloat16()
    assert_close(norm(x).float(), norm(x.float()), rtol=2**-8, atol=1e-6)  # One rounding.


@given(
    sequence_count=st.integers(1, 20),
    length=st.integers(1, 40),
    depth=st.integers(1, 4),
    fused=st.booleans(),
    scale=st.sampled_from([1, 4]),
)
def test_hamilton_attention_matches_equation_8(sequence_count, length, depth, fused, scale):
    """At a scale of four, scores pass 88, where exp overflows float32."""
    inputs = (
        scale * torch.randn(3, sequence_count, length, depth, 4, dtype=torch.float64)
    ).requires_grad_()
    actual = qnn.hamilton_attention(*inputs.to(torch.float32 if fused else torch.float64))
    assert_close_with_gradients(
        actual, compute_reference_attention(*inputs), [inputs], rtol=1e-4, atol=2e-5 * scale**3
    )


def test_hamilton_attention_matches_reference_on_two_threads():
    inputs, thread_count = torch.randn(3, 50, 9, 1, 4), torch.get_num_threads()
    torch.set_num_threads(2)
    actual = qnn.hamilton_attention(*inputs)
    torch.set_num_threads(thread_count)
    assert_close(actual, compute_reference_attention(*inputs))


def test_stacked_attention_matches_equation_8():
    q, k, v = inputs = torch.randn(3, 5, 9, 4, 4, requires_grad=True)
    actual = _compute_stacked_attention(q / 2, k, v)
    assert_close_with_gradients(
        actual, compute_reference_attention(*inputs), [inputs], rtol=1e-4, atol=1e-5
    )


def test_shared_scores_use_softmax_of_real_part():
    q, k, v = torch.randn(3, 5, 9, 2, 4)
    expected = torch.stack(
        [
            compute_reference_attention(q, k, v.roll(-component, -1))[..., 0]
            for component in range(4)
        ],
        -1,
    )
    assert_close(qnn.hamilton_attention(q, k, v, shared_scores=True), expected)


@pytest.mark.parametrize("layer_type", [qnn.QuaternionSelfAttention, SelfAttention])
def test_self_attention_matches_per_head_reference(layer_type):
    layer, x = layer_type(24, 3), torch.randn(2, 7, 24)
    layer.query_scale.data.normal_()
    heads = []
    for q, k, v in zip(
        *(item(x).chunk(3, 2) for item in (layer.query, layer.key, layer.value)), strict=True
    ):
        q, k = (
            item
            / item.square().mean(2, keepdim=True).sqrt()
            * scale.repeat(1, layer_type.components).flatten()
            for item, scale in ((q, layer.query_scale), (k, layer.key_scale))
        )
        if layer_type is SelfAttention:
            heads.append((q @ k.mT / 8**0.5).softmax(2) @ v)
        else:
            heads.append(
                compute_reference_attention(*(item.view(2, 7, 2, 4) for item in (q, k, v))).flatten(
                    2
                )
            )
    assert_close(layer(x), layer.output(torch.cat(heads, 2)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_hamilton_attention_saves_no_score_matrix(shared):
    inputs, saved_sizes = torch.randn(3, 16, 300, 1, 4, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: saved_sizes.append(x.numel()) or x, lambda x: x
    ):
        qnn.hamilton_attention(*inputs, shared_scores=shared)
    assert 0 < sum(saved_sizes) < 16 * 300 * 300 / 5
