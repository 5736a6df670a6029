"""Initialization of a larger network from a smaller one's weights."""

from dataclasses import astuple, replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import hushwave
from hushwave.models.expansion import try_expand_weights
from hushwave.models.qcgan.generator import QcganGenerator, QcganOptions
from hushwave.models.serialization import load_weights
from hushwave.models.stream_net import StreamNet, StreamOptions
from hushwave.training import loop
from hushwave.training.recipe import load_recipe


def compute_output(model, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    spectrum = torch.randn(12, 2, 2, model.framing.bins, generator=generator, dtype=dtype)
    return model(spectrum, *model.create_initial_state(spectrum))[0]


def build_expanded_pair(*increments):
    small = load_weights("stream")[0].eval()
    torch.manual_seed(0)
    sizes = (
        size + increment
        for size, increment in zip(astuple(small.options)[:4], increments, strict=True)
    )
    large = StreamNet(StreamOptions(*sizes)).eval()
    assert try_expand_weights(small, large)
    return small, large


@given(st.integers(0, 20), st.integers(0, 20), st.integers(0, 20), st.integers(0, 2))
def test_expanded_network_preserves_output(channels, bands, width, blocks):
    small, large = build_expanded_pair(channels, bands, width, blocks)
    with torch.no_grad():
        assert_close(compute_output(large), compute_output(small), atol=1e-4, rtol=1e-4)


def test_low_latency_network_copies_weights_of_equal_size():
    source = load_weights("stream")[0]
    target = StreamNet(replace(source.options, low_latency=True))
    assert try_expand_weights(source, target)
    assert_close(dict(target.named_parameters()), dict(source.named_parameters()), rtol=0, atol=0)


def test_added_weights_receive_gradients():
    """A unit with zero input and output weights would never receive a gradient."""
    large = build_expanded_pair(16, 4, 16, 1)[1]
    optimizer = torch.optim.Adam(large.parameters(), 1e-3)
    for _ in range(4):
        optimizer.zero_grad()
        compute_output(large).square().mean().backward()
        optimizer.step()
    for name, weight in large.named_parameters():
        # A few ReLUs are inactive on this short input.
        assert weight.grad.count_nonzero() > 0.9 * weight.numel(), name


@pytest.mark.parametrize(("width", "is_expandable"), [(80, True), (48, False)])
def test_train_expands_smaller_init_and_rejects_larger(corpus, tmp_path, width, is_expandable):
    settings = {
        "model": {"width": width, "blocks": 3},
        "run": {"init": "stream", "steps": 1, "batch": 2, "validation_examples": 1},
        "data": {"speech": [f"{corpus}/speech"], "noise": [f"{corpus}/noise"]},
    }
    recipe = load_recipe("stream", settings)
    if is_expandable:
        large, small = loop.train(recipe, tmp_path).eval(), load_weights("stream")[0].eval()
        assert (compute_output(large) - compute_output(small)).norm() < 0.05 * compute_output(
            small
        ).norm()
    else:
        with pytest.raises(hushwave.HushwaveError, match=r"width=64.* builds .*width=48"):
            loop.train(recipe, tmp_path)


def test_stream_large_weights_match_recipe():
    assert load_weights("stream-large")[0].options == load_recipe("stream-large").model


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("width", "layer_count"), [(16, 2), (48, 1), (64, 4)])
def test_expanded_qcgan_preserves_output(width, layer_count, is_training):
    small = load_weights("qcgan-tiny")[0]
    torch.manual_seed(0)
    large = QcganGenerator(QcganOptions(width, layer_count))
    assert try_expand_weights(small, large)
    # Float64 bypasses the Numba kernels, whose compilation would dominate the duration.
    with torch.no_grad():
        expected, actual = (
            compute_output(model.double().train(is_training), torch.float64)
            for model in (small, large)
        )
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_copied_qcgan_channels_receive_different_gradients():
    large = QcganGenerator(QcganOptions(32, 1))
    assert try_expand_weights(load_weights("qcgan-tiny")[0], large)
    compute_output(large.double(), torch.float64).square().mean().backward()
    first, second = large.get_parameter("mask_decoder.0.0.weight").grad[:2]
    assert (first - second).norm() > 0.1 * first.norm()


@pytest.mark.parametrize(
    "options", [{"width": 32, "heads": 8}, {"conformer_layers": 0}, {"quaternion": False}]
)
def test_incompatible_qcgan_is_not_expanded(options):
    small, large = load_weights("qcgan-tiny")[0], QcganGenerator(QcganOptions(**options))
    assert not try_expand_weights(small, large)
