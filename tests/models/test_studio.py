"""`studio`'s filter, features and dereverberation control against their definitions."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hushwave.models.studio.filtering import FilterHead, apply_filter
from hushwave.models.studio.layers import apply_rotary_embedding, compute_rotation, pool_positions
from hushwave.models.studio.network import StudioNet, StudioOptions, compute_features


def test_filter_matches_complex_equation():
    torch.manual_seed(0)
    head, subbands, spectrum = FilterHead(6, 4), torch.randn(2, 5, 3, 6), torch.randn(2, 2, 5, 12)
    head.matrix.data.normal_()
    coefficients = F.linear(subbands, head.matrix, head.bias).view(2, 5, 12, 11)
    taps = torch.complex(coefficients[..., 1::2], coefficients[..., 2::2])
    x = torch.complex(*spectrum.unbind(1))
    padded = F.pad(x, (1, 1, 1, 1))
    neighbors = [x, padded[:, :-2, 1:-1], padded[:, 2:, 1:-1]]
    neighbors += [padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]]
    gain = (coefficients[..., 0] + 1).sigmoid() ** 2
    expected = gain * (x + 0.25 * (taps * torch.stack(neighbors, 3)).sum(3))
    assert_close(torch.complex(*apply_filter(spectrum, head(subbands)).unbind(1)), expected)


def test_features_are_invariant_to_global_phase():
    torch.manual_seed(0)
    spectrum = torch.randn(1, 2, 5, 256)
    rotated = torch.complex(*spectrum.unbind(1)) * (0.6 + 0.8j)
    actual = compute_features(torch.stack([rotated.real, rotated.imag], 1))
    assert_close(actual, compute_features(spectrum))


def test_rotary_scores_depend_only_on_relative_position():
    torch.manual_seed(0)
    rotation = compute_rotation(9, 1, torch.device("cpu"))
    query, key = apply_rotary_embedding(torch.randn(2, 1, 32).expand(2, 9, 32), rotation)
    scores = query @ key.T
    assert_close(scores[1:, 1:], scores[:-1, :-1])
    assert scores[0].std() > 0.5


@pytest.mark.parametrize("length", [1, 4, 7])
def test_pooling_averages_groups_and_repeats_last_position(length):
    sequences = torch.randn(2, length, 3, generator=torch.Generator().manual_seed(0))
    padded = F.pad(sequences.mT, (0, -length % 4), "replicate")
    assert_close(pool_positions(sequences, 4), F.avg_pool1d(padded, 4).mT)


def test_pooled_keys_are_rotated_to_group_centers():
    device = torch.device("cpu")
    assert_close(compute_rotation(3, 3, device), compute_rotation(9, 1, device)[:, 1::3])


@torch.no_grad()
def test_dereverb_interpolates_between_heads_per_example():
    torch.manual_seed(0)
    model = StudioNet(StudioOptions(subband_channels=8, width=32, hidden_width=16, blocks=1))
    model.dereverb_head.matrix.normal_()
    spectrum, amounts = (
        torch.randn(7, 1, 2, 256).repeat(1, 3, 1, 1),
        torch.tensor([[0], [0.3], [1]]),
    )
    output, _, next_amounts = model(spectrum, torch.zeros(3, 2), amounts)
    assert torch.equal(next_amounts, amounts)
    assert (output[:, 0] - output[:, 2]).abs().max() > 0.5
    assert_close(output[:, 1], output[:, 0].lerp(output[:, 2], 0.3))
    model.dereverb_head = model.denoise_head
    assert_close(model(spectrum, torch.zeros(3, 2), amounts)[0][:, 2], output[:, 0])
