"""Function-preserving initialization of a larger network from a smaller one."""

import torch
from torch import Tensor

from hushwave.models.base import SpectralModel
from hushwave.models.qcgan.expansion import expand_generator, is_expandable
from hushwave.models.qcgan.generator import QcganGenerator
from hushwave.models.stream_net import StreamNet

_SIZE_OPTIONS = ("channels", "bands", "width", "blocks")
_LSTM_GATE_COUNT = 4
_CELL_GATE_INDEX = 2
"""If the weights of this LSTM gate are zero, the cell state and the output stay zero."""


def try_expand_weights(small: SpectralModel, large: SpectralModel) -> bool:
    """Make the newly initialized `large` compute the output of `small`.

    Returns:
        False, without changing `large`, unless both are `stream` networks and no size of `small`
        exceeds that of `large`, or both are QC-GAN generators that satisfy `is_expandable`.
    """
    match small, large:
        case StreamNet(), StreamNet() if all(
            getattr(small.options, name) <= getattr(large.options, name) for name in _SIZE_OPTIONS
        ):
            _expand_stream_net(small, large)
        case QcganGenerator(), QcganGenerator() if is_expandable(small.options, large.options):
            expand_generator(small, large)
        case _:
            return False
    return True


@torch.no_grad()
def _expand_stream_net(small: StreamNet, large: StreamNet) -> None:
    """Keep the random input weights of added units, and zero their weights to existing units.

    The output is preserved only at equal `low_latency`.
    """
    band_count, added_count = large.options.bands, large.options.bands - small.options.bands
    # The added bands are last, where the initial filters cover only high frequencies: spread them.
    source_rows = (torch.arange(added_count) + 0.5) * band_count / max(added_count, 1)
    large.to_bands[band_count - added_count :] = large.to_bands[source_rows.long()]

    for block in large.blocks[len(small.blocks) :]:
        block.get_parameter("project.weight").zero_()
        for weight in block.get_submodule("lstm").parameters():
            weight.chunk(_LSTM_GATE_COUNT)[_CELL_GATE_INDEX].zero_()

    weights = large.state_dict()
    for name, small_weight in small.state_dict().items():
        part_count = _LSTM_GATE_COUNT if ".lstm." in name else 1
        if small_weight.ndim:
            for source, target in zip(
                small_weight.chunk(part_count), weights[name].chunk(part_count), strict=True
            ):
                _copy_submatrix(source, target)


def _copy_submatrix(small_weight: Tensor, large_weight: Tensor) -> None:
    """Copy a weight of (outputs, ...), and zero the added inputs of its outputs."""
    large_weight[: len(small_weight)] = 0
    large_weight[tuple(map(slice, small_weight.shape))] = small_weight
