"""Function-preserving initialization of a larger QC-GAN generator from a smaller one.

Added channels are copies of existing ones, as in Net2Net (Chen et al., 2016): unlike zeros, copies
leave the statistics of every normalization unchanged.
"""

import torch
from torch import Tensor, nn

from hushwave.models.qcgan.generator import DenseBlock, QcganGenerator, QcganOptions
from hushwave.nn.attention import SelfAttention
from hushwave.nn.batch_norm import QBatchNorm
from hushwave.nn.layer_norm import ChannelNorm
from hushwave.nn.layers import QuaternionMap

_BRANCH_OUTPUTS = ("first_half.3", "attention.1.output", "convolution.after.2", "second_half.3")
"""The last layer of each residual branch of a conformer."""


def is_expandable(small: QcganOptions, large: QcganOptions) -> bool:
    """Whether `large` differs only by a multiple of the width and by added conformer layers."""
    return (
        small.quaternion
        and large.quaternion
        and large.width % small.width == 0
        and 0 < small.conformer_layers <= large.conformer_layers
        and small.heads == large.heads
        and small.shared_scores == large.shared_scores
        and small.dense_width == large.dense_width == 0
    )


@torch.no_grad()
def expand_generator(small: QcganGenerator, large: QcganGenerator) -> None:
    """Make the newly initialized `large` compute the output of `small`; see `is_expandable`."""
    large.mask_slopes.copy_(small.mask_slopes)
    sources, growth = None, small.options.width // 4
    for small_layer, large_layer in zip(small.encoder, large.encoder, strict=True):
        _expand_layer(small_layer, large_layer, sources)
        if isinstance(small_layer, DenseBlock):  # Its output concatenates two groups of copies.
            small_count, large_count = (
                layer.get_parameter("layers.0.0.weight").shape[1]
                for layer in (small_layer, large_layer)
            )
            added_sources = small_count + _spread_indices(growth, large.options.width // 4)
            sources = torch.cat([_spread_indices(small_count, large_count), added_sources])
        elif isinstance(small_layer, QuaternionMap):
            sources = None
    for name in ("mask_decoder", "residual_decoder"):
        _expand_layer(small.get_submodule(name), large.get_submodule(name))

    small_stages, large_stages = (
        list(model.bottleneck.get_submodule("stages").children()) for model in (small, large)
    )
    for small_stage, large_stage in zip(small_stages, large_stages, strict=False):
        _expand_layer(small_stage, large_stage)
    for stage in large_stages[len(small_stages) :]:
        for name in _BRANCH_OUTPUTS:
            stage.get_parameter(f"{name}.weight").zero_()
    # An added stage only repeats the normalization, so the affine map moves to the last stage.
    previous, last = large_stages[len(small_stages) - 1], large_stages[-1]
    previous.norm, last.norm = last.norm, previous.norm


def _expand_layer(small: nn.Module, large: nn.Module, sources: Tensor | None = None) -> None:
    """Copy the weights of `small` into `large`.

    Args:
        sources: For each input quaternion of `large`, the index of the one that it copies in
            `small`. By default, each quaternion has consecutive copies.
    """
    match small, large:
        case QuaternionMap(), QuaternionMap():
            if sources is None:
                sources = _spread_indices(small.weight.shape[1], large.weight.shape[1])
            output_sources = _spread_indices(len(small.weight), len(large.weight))
            large.weight.copy_(_split_inputs(small.weight[output_sources], sources))
            if small.bias is not None and large.bias is not None:
                large.bias.copy_(small.bias[_index_components(output_sources)])
        case nn.Conv2d(), nn.Conv2d():
            sources = _spread_indices(small.in_channels // 4, large.in_channels // 4)
            weight = _split_inputs(small.weight, _index_components(sources))
            large.load_state_dict({"weight": weight, "bias": small.bias})
        case (QBatchNorm(), QBatchNorm()) | (ChannelNorm(), ChannelNorm()):
            small_count, large_count = (len(norm.get_parameter("bias")) for norm in (small, large))
            if sources is None:
                sources = _spread_indices(small_count // 4, large_count // 4)
            indices = {small_count: _index_components(sources), small_count // 4: sources}
            large.load_state_dict(
                {
                    name: value if name == "slope" else value[indices[len(value)]]
                    for name, value in small.state_dict().items()
                }
            )
        case SelfAttention(), SelfAttention():
            factor = len(large.key_scale) // len(small.key_scale)
            for name in ("query_scale", "key_scale"):  # A score grows with the root of the depth.
                scale = small.get_parameter(name).repeat_interleave(factor, 0) * factor**-0.25
                large.get_parameter(name).copy_(scale)
    for small_child, large_child in zip(small.children(), large.children(), strict=True):
        _expand_layer(small_child, large_child)


def _spread_indices(small_count: int, large_count: int) -> Tensor:
    return torch.arange(large_count) * small_count // large_count


def _index_components(quaternion_indices: Tensor) -> Tensor:
    return (4 * quaternion_indices[:, None] + torch.arange(4)).flatten()


def _split_inputs(weight: Tensor, sources: Tensor) -> Tensor:
    """Divide each input's weight among its copies, unequally so that their gradients differ."""
    counts = sources.bincount()[sources].view(-1, *[1] * (weight.ndim - 2))
    noise = weight.std() * torch.randn_like(weight[:, sources])
    noise_means = torch.zeros_like(weight).index_add_(1, sources, noise / counts)
    return (weight[:, sources] + noise - noise_means[:, sources]) / counts
