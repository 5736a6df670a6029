"""Mamba's selective scan on the CPU, with its softplus, skip and gate, in one pass each way.

The backward pass recomputes the states, for one sequence and LANES channels at a time.
Activations are (sequence, position, channels / LANES, LANES).
"""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hushwave.nn.kernels.simd import (
    LANES,
    accumulate,
    compute_sigmoid_and_softplus,
    exp,
    inline,
    kernel,
    load,
    run_tiles,
    splat,
    store,
    sum_lanes,
)


@inline
def _get_time_index(iteration: int, length: int, reverse: bool) -> int:
    return length - 1 - iteration if reverse else iteration


@kernel
def _forward(
    rates: Any,
    skip: Any,
    reverse: bool,
    x: Any,
    raw_step: Any,
    gate: Any,
    write: Any,
    read: Any,
    y: Any,
) -> None:
    sequence_count, length, vector_count = x.shape[:3]
    state = np.empty((len(rates), LANES), np.float32)
    for n in range(sequence_count):
        for vector in range(vector_count):
            state[:] = 0
            for iteration in range(length):
                t = _get_time_index(iteration, length, reverse)
                index = (n, t, vector)
                value, step = load(x, index), compute_sigmoid_and_softplus(load(raw_step, index))[1]
                output = value * load(skip, (vector,))
                for s in range(len(rates)):
                    decayed = exp(step * load(rates, (s, vector))) * load(state, (s,))
                    current = decayed + step * value * splat(write[n, t, s])
                    store(state, (s,), current)
                    output += current * splat(read[n, t, s])
                gate_value = load(gate, index)
                store(y, index, output * gate_value * compute_sigmoid_and_softplus(gate_value)[0])


@kernel
def _backward(
    rates: Any,
    skip: Any,
    reverse: bool,
    x: Any,
    raw_step: Any,
    gate: Any,
    write: Any,
    read: Any,
    d_y: Any,
    d_x: Any,
    d_raw_step: Any,
    d_gate: Any,
    d_write: Any,
    d_read: Any,
    d_rates: Any,
    d_skip: Any,
) -> None:
    sequence_count, length, vector_count = x.shape[:3]
    states = np.zeros((length + 1, len(rates), LANES), np.float32)
    decays = np.empty((length, len(rates), LANES), np.float32)
    steps = np.empty((length, 2, LANES), np.float32)
    d_state = np.empty((len(rates), LANES), np.float32)
    for n in range(sequence_count):
        for vector in range(vector_count):
            for iteration in range(length):
                t = _get_time_index(iteration, length, reverse)
                slope, step = compute_sigmoid_and_softplus(load(raw_step, (n, t, vector)))
                store(steps, (iteration, 0), step)
                store(steps, (iteration, 1), slope)
                scaled_input = step * load(x, (n, t, vector))
                for s in range(len(rates)):
                    decay = exp(step * load(rates, (s, vector)))
                    store(decays, (iteration, s), decay)
                    store(
                        states,
                        (iteration + 1, s),
                        decay * load(states, (iteration, s)) + scaled_input * splat(write[n, t, s]),
                    )
            d_state[:] = 0
            for iteration in range(length - 1, -1, -1):
                t = _get_time_index(iteration, length, reverse)
                index = (n, t, vector)
                value, step, gate_value = (
                    load(x, index),
                    load(steps, (iteration, 0)),
                    load(gate, index),
                )
                sigmoid = compute_sigmoid_and_softplus(gate_value)[0]
                d_output = load(d_y, index) * gate_value * sigmoid
                output, d_step, d_scaled_input = (
                    value * load(skip, (vector,)),
                    splat(0.0),
                    splat(0.0),
                )
                for s in range(len(rates)):
                    current, read_value = load(states, (iteration + 1, s)), splat(read[n, t, s])
                    output += current * read_value
                    d_current = load(d_state, (s,)) + d_output * read_value
                    d_previous = d_current * load(decays, (iteration, s))
                    store(d_state, (s,), d_previous)
                    d_exponent = d_previous * load(states, (iteration, s))
                    accumulate(d_rates, (n, s, vector), d_exponent * step)
                    d_step += d_exponent * load(rates, (s, vector))
                    d_scaled_input += d_current * splat(write[n, t, s])
                    d_write[n, t, s] += sum_lanes(d_current * step * value)
                    d_read[n, t, s] += sum_lanes(d_output * current)
                accumulate(d_skip, (n, vector), d_output * value)
                store(d_x, index, d_scaled_input * step + d_output * load(skip, (vector,)))
                store(
                    d_raw_step,
                    index,
                    (d_step + d_scaled_input * value) * load(steps, (iteration, 1)),
                )
                d_silu = sigmoid * (splat(1.0) + gate_value * (splat(1.0) - sigmoid))
                store(d_gate, index, load(d_y, index) * output * d_silu)


def _split_into_vectors(x: Tensor) -> Tensor:
    padding = -x.shape[-1] % LANES
    return (F.pad(x, (0, padding)) if padding else x.contiguous()).unflatten(-1, (-1, LANES))


class FusedSelectiveScan(torch.autograd.Function):
    """Takes the arguments of `selective_scan`, in its order."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        raw_step: Tensor,
        gate: Tensor,
        write: Tensor,
        read: Tensor,
        rates: Tensor,
        skip: Tensor,
        reverse: bool,
    ) -> Tensor:
        ctx.constants = (
            *(_split_into_vectors(tensor.detach().float()).numpy() for tensor in (rates, skip)),
            reverse,
        )
        inputs = [_split_into_vectors(tensor.to(x.dtype)) for tensor in (x, raw_step, gate)]
        inputs += [tensor.float().contiguous() for tensor in (write, read)]
        ctx.save_for_backward(*inputs)
        y = torch.empty_like(inputs[0])
        run_tiles(partial(_forward, *ctx.constants), *inputs, y)
        return y.flatten(2)[..., : x.shape[2]]

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        inputs, channels = ctx.saved_tensors, d_y.shape[2]
        channel_gradients = [torch.empty_like(tensor) for tensor in inputs[:3]]
        state_gradients = [torch.zeros_like(tensor) for tensor in inputs[3:]]
        weight_gradients = [torch.zeros(len(d_y), *tensor.shape) for tensor in ctx.constants[:2]]
        run_tiles(
            partial(_backward, *ctx.constants),
            *inputs,
            _split_into_vectors(d_y),
            *channel_gradients,
            *state_gradients,
            *weight_gradients,
        )
        return (
            *(tensor.flatten(-2)[..., :channels] for tensor in channel_gradients),
            *state_gradients,
            *(tensor.sum(0).flatten(-2)[..., :channels] for tensor in weight_gradients),
            None,
        )
