"""Hamilton attention on the CPU, forward and backward, holding one row of scores at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hushwave.nn.kernels.simd import (
    LANES,
    exp,
    from_tiles,
    inline,
    kernel,
    load,
    maximum,
    run_tiles,
    splat,
    store,
    to_tiles,
)
from hushwave.nn.quaternion import multiply_components

# Here a quaternion is a tuple of four vectors, and an array is (tile, position, depth, 4, LANES).
_multiply = inline(multiply_components)


@inline
def _load_quaternion(x: Any, index: Any) -> Any:
    return (
        load(x, (*index, 0)),
        load(x, (*index, 1)),
        load(x, (*index, 2)),
        load(x, (*index, 3)),
    )


@inline
def _store_quaternion(x: Any, index: Any, q: Any) -> None:
    store(x, (*index, 0), q[0])
    store(x, (*index, 1), q[1])
    store(x, (*index, 2), q[2])
    store(x, (*index, 3), q[3])


def _apply_per_component(operation: Any) -> Any:
    operation = inline(operation)
    return inline(
        lambda p, q: (
            operation(p[0], q[0]),
            operation(p[1], q[1]),
            operation(p[2], q[2]),
            operation(p[3], q[3]),
        )
    )


_add = _apply_per_component(lambda a, b: a + b)
_subtract = _apply_per_component(lambda a, b: a - b)
_scale = _apply_per_component(lambda a, b: a * b)
_divide = _apply_per_component(lambda a, b: a / b)
_maximum = _apply_per_component(lambda a, b: maximum(a, b))
_exp_difference = _apply_per_component(lambda a, b: exp(a - b))


@inline
def _splat_quaternion(value: float) -> Any:
    return splat(value), splat(value), splat(value), splat(value)


@inline
def _conjugate(q: Any) -> Any:
    return q[0], splat(0.0) - q[1], splat(0.0) - q[2], splat(0.0) - q[3]


@inline
def _compute_score(q: Any, k: Any, tile: int, i: int, j: int) -> Any:
    score = _multiply(_load_quaternion(q, (tile, i, 0)), _load_quaternion(k, (tile, j, 0)))
    for d in range(1, q.shape[2]):
        score = _add(
            score, _multiply(_load_quaternion(q, (tile, i, d)), _load_quaternion(k, (tile, j, d)))
        )
    return score


@kernel
def _forward(q: Any, k: Any, v: Any, output: Any, max_scores: Any, denominators: Any) -> None:
    tile_count, length, depth = q.shape[:3]
    row = np.empty((length, 4, LANES), np.float32)
    for tile in range(tile_count):
        for i in range(length):
            max_score, denominator = _splat_quaternion(-np.inf), _splat_quaternion(0.0)
            for j in range(length):
                score = _compute_score(q, k, tile, i, j)
                _store_quaternion(row, (j,), score)
                max_score = _maximum(max_score, score)
            for j in range(length):
                weight = _exp_difference(_load_quaternion(row, (j,)), max_score)
                _store_quaternion(row, (j,), weight)
                denominator = _add(denominator, weight)
            for d in range(depth):
                weighted_sum = _splat_quaternion(0.0)
                for j in range(length):
                    weighted_sum = _add(
                        weighted_sum,
                        _scale(_load_quaternion(row, (j,)), _load_quaternion(v, (tile, j, d))),
                    )
                _store_quaternion(output, (tile, i, d), _divide(weighted_sum, denominator))
            _store_quaternion(max_scores, (tile, i), max_score)
            _store_quaternion(denominators, (tile, i), denominator)


@kernel
def _backward(
    q: Any,
    k: Any,
    v: Any,
    output: Any,
    max_scores: Any,
    denominators: Any,
    d_output: Any,
    d_q: Any,
    d_k: Any,
    d_v: Any,
) -> None:
    """Recomputes the scores. For S = q ⊗ k, dq = dS ⊗ k* and dk = q* ⊗ dS."""
    tile_count, length, depth = q.shape[:3]
    row = np.empty((length, 4, LANES), np.float32)
    for tile in range(tile_count):
        for i in range(length):
            max_score, reciprocal = (
                _load_quaternion(max_scores, (tile, i)),
                _divide(_splat_quaternion(1.0), _load_quaternion(denominators, (tile, i))),
            )
            mean_d_weight = _splat_quaternion(0.0)
            for d in range(depth):
                mean_d_weight = _add(
                    mean_d_weight,
                    _scale(
                        _load_quaternion(d_output, (tile, i, d)),
                        _load_quaternion(output, (tile, i, d)),
                    ),
                )
            for j in range(length):
                _store_quaternion(
                    row,
                    (j,),
                    _scale(
                        _exp_difference(_compute_score(q, k, tile, i, j), max_score), reciprocal
                    ),
                )
            for j in range(length):
                weight, d_weight = _load_quaternion(row, (j,)), _splat_quaternion(0.0)
                for d in range(depth):
                    grad, index = _load_quaternion(d_output, (tile, i, d)), (tile, j, d)
                    d_weight = _add(d_weight, _scale(grad, _load_quaternion(v, index)))
                    _store_quaternion(
                        d_v, index, _add(_load_quaternion(d_v, index), _scale(weight, grad))
                    )
                _store_quaternion(row, (j,), _scale(weight, _subtract(d_weight, mean_d_weight)))
            for d in range(depth):
                query, d_query = (
                    _conjugate(_load_quaternion(q, (tile, i, d))),
                    _splat_quaternion(0.0),
                )
                for j in range(length):
                    d_score, index = _load_quaternion(row, (j,)), (tile, j, d)
                    d_query = _add(
                        d_query, _multiply(d_score, _conjugate(_load_quaternion(k, index)))
                    )
                    _store_quaternion(
                        d_k, index, _add(_load_quaternion(d_k, index), _multiply(query, d_score))
                    )
                _store_quaternion(d_q, (tile, i, d), d_query)


class FusedHamiltonAttention(torch.autograd.Function):
    """Takes scaled queries, keys and values, each (sequences, length, depth, 4)."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        q, k, v = map(to_tiles, inputs)
        output = torch.empty_like(v)
        max_scores, denominators = q.new_empty((2, *q.shape[:2], 4, LANES))
        run_tiles(_forward, q, k, v, output, max_scores, denominators)
        ctx.save_for_backward(q, k, v, output, max_scores, denominators)
        return from_tiles(output, len(inputs[0]))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        saved = ctx.saved_tensors
        grads = [torch.zeros_like(saved[0]) for _ in range(3)]
        run_tiles(_backward, *saved, to_tiles(grad), *grads)
        return tuple(from_tiles(gradient, len(grad)) for gradient in grads)
