"""Quaternion batch norm with its PReLU on the CPU, in two passes forward and two backward."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hushwave.nn.kernels.simd import (
    LANES,
    accumulate,
    as_array,
    kernel,
    load,
    select_positive,
    splat,
    store,
)

_ROWS_PER_PARTIAL_SUM = 256  # Longer float32 sums would lose precision.


def repeat_components(x: Tensor) -> Tensor:
    """(n,) -> (4n,): repeat each value for the four components of a quaternion."""
    return x[:, None].expand(-1, 4).flatten()


def average_components(x: Tensor) -> Tensor:
    """(4n,) -> (4n,): replace the four components of each quaternion by their mean."""
    return repeat_components(x.view(-1, 4).mean(1))


# The kernels take (rows, vectors, LANES), where the row length is a multiple of both the channel
# count and LANES. `coefficients` has one such row for each of: gain, offset, PReLU slope, and in
# the backward pass the coefficient of x and the constant term of the input gradient.


@kernel
def _accumulate_moments(x: Any, sums: Any) -> None:
    for row in range(x.shape[0]):
        for vector in range(x.shape[1]):
            value = load(x, (row, vector))
            accumulate(sums, (row // _ROWS_PER_PARTIAL_SUM, 0, vector), value)
            accumulate(sums, (row // _ROWS_PER_PARTIAL_SUM, 1, vector), value * value)


@kernel
def _normalize_rows(x: Any, coefficients: Any, y: Any) -> None:
    for row in range(x.shape[0]):
        for vector in range(x.shape[1]):
            normalized = load(x, (row, vector)) * load(coefficients, (0, vector)) + load(
                coefficients, (1, vector)
            )
            store(
                y,
                (row, vector),
                select_positive(
                    normalized, normalized, normalized * load(coefficients, (2, vector))
                ),
            )


@kernel
def _accumulate_gradient_moments(x: Any, d_y: Any, coefficients: Any, sums: Any) -> None:
    for row in range(x.shape[0]):
        for vector in range(x.shape[1]):
            value, grad = load(x, (row, vector)), load(d_y, (row, vector))
            normalized = value * load(coefficients, (0, vector)) + load(coefficients, (1, vector))
            d_normalized = select_positive(normalized, grad, grad * load(coefficients, (2, vector)))
            accumulate(sums, (row // _ROWS_PER_PARTIAL_SUM, 0, vector), d_normalized)
            accumulate(sums, (row // _ROWS_PER_PARTIAL_SUM, 1, vector), d_normalized * value)
            accumulate(
                sums,
                (row // _ROWS_PER_PARTIAL_SUM, 2, vector),
                select_positive(normalized, splat(0.0), grad * normalized),
            )


@kernel
def _compute_input_gradient(x: Any, d_y: Any, coefficients: Any, d_x: Any) -> None:
    for row in range(x.shape[0]):
        for vector in range(x.shape[1]):
            value, grad, gain = (
                load(x, (row, vector)),
                load(d_y, (row, vector)),
                load(coefficients, (0, vector)),
            )
            normalized = value * gain + load(coefficients, (1, vector))
            d_normalized = select_positive(normalized, grad, grad * load(coefficients, (2, vector)))
            store(
                d_x,
                (row, vector),
                d_normalized * gain
                + value * load(coefficients, (3, vector))
                + load(coefficients, (4, vector)),
            )


class _RowLayout:
    """Converts channels-last tensors of one shape to the kernels' zero-padded rows."""

    def __init__(self, shape: torch.Size) -> None:
        self.shape, self.channel_count = shape, shape[-1]
        self.sample_count = shape.numel() // self.channel_count
        self.width = math.lcm(self.channel_count, LANES)

    def to_rows(self, x: Tensor) -> Tensor:
        padding = -x.numel() % self.width
        flat = F.pad(x.flatten(), (0, padding)) if padding else x.contiguous()
        return flat.view(-1, self.width // LANES, LANES)

    def build_table(self, *vectors: Tensor) -> Tensor:
        table = torch.stack(torch.broadcast_tensors(*vectors)).float()
        return table.repeat(1, self.width // self.channel_count).view(len(vectors), -1, LANES)

    def run_reduction(self, function: Any, sum_count: int, *tensors: Tensor) -> Tensor:
        sums = np.zeros(
            (-(-len(tensors[0]) // _ROWS_PER_PARTIAL_SUM), sum_count, *tensors[0].shape[1:]),
            np.float32,
        )
        function(*map(as_array, tensors), sums)
        return torch.from_numpy(
            sums.reshape(len(sums), sum_count, -1, self.channel_count).sum((0, 2), np.float64)
        )

    def run_elementwise(self, function: Any, *tensors: Tensor) -> Tensor:
        result = torch.empty_like(tensors[0])
        function(*map(as_array, tensors), as_array(result))
        return result.flatten()[: self.shape.numel()].view(self.shape)


class FusedBatchNorm(torch.autograd.Function):
    """Maps channels-last `x` to the output, and the mean and variance that it used."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        scale: Tensor,
        shift: Tensor,
        slope: Tensor,
        eps: float,
        running_statistics: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, ...]:
        ctx.layout = layout = _RowLayout(x.shape)
        ctx.has_running_statistics = bool(running_statistics)
        x = layout.to_rows(x)
        if running_statistics:
            mean, variance = (tensor.double() for tensor in running_statistics)
        else:
            mean, mean_square = (
                layout.run_reduction(_accumulate_moments, 2, x) / layout.sample_count
            )
            variance = average_components(mean_square - mean.square()).clamp(min=0)
        inverse_std = (variance + eps).rsqrt()
        coefficients = scale * inverse_std, shift - mean * scale * inverse_std, slope
        ctx.save_for_backward(x, mean, inverse_std, *coefficients)
        statistics = mean.float(), variance.float()
        ctx.mark_non_differentiable(*statistics)
        return layout.run_elementwise(
            _normalize_rows, x, layout.build_table(*coefficients)
        ), *statistics

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        layout, (x, mean, inverse_std, *coefficients) = ctx.layout, ctx.saved_tensors
        d_y = layout.to_rows(d_y)
        d_shift, d_x_products, d_slope = layout.run_reduction(
            _accumulate_gradient_moments, 3, x, d_y, layout.build_table(*coefficients)
        )
        d_scale = (d_x_products - mean * d_shift) * inverse_std
        # With z = (x - μ)/σ and g the gradient before the PReLU,
        # dx = γ/σ (g - mean(g) - z mean(g z)).
        # The last mean also runs over the components that share σ.
        inverse_count = 0 if ctx.has_running_statistics else 1 / layout.sample_count
        x_coefficient = -coefficients[0] * inverse_std * average_components(d_scale) * inverse_count
        constant = -coefficients[0] * d_shift * inverse_count - x_coefficient * mean
        d_x = layout.run_elementwise(
            _compute_input_gradient,
            x,
            d_y,
            layout.build_table(*coefficients, x_coefficient, constant),
        )
        return d_x, d_scale.float(), d_shift.float(), d_slope.sum().float().view(1), None, None
