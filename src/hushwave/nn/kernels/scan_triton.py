"""The selective scan's recurrence for CUDA: one program for each sequence and block of channels.

Activations are (sequence, position, channel), already in the order of the scan. The backward pass
stores one state per CHUNK positions, and recomputes the others one chunk at a time.
"""

# Triton reads a kernel's annotations as its own types, so kernels have none but tl.constexpr.
# mypy: allow-untyped-defs, allow-incomplete-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

CHUNK = 32
BLOCK = 16


@triton.jit
def _compute_rate_offsets(channel_count, state_count, c, s):
    """Return offsets into an array of (states, channels), and the mask of the valid ones."""
    return s[:, None] * channel_count + c[None, :], (s[:, None] < state_count) & (
        c[None, :] < channel_count
    )


@triton.jit
def _locate_program(
    all_rates, channel_count, state_count, STATES: tl.constexpr, BLOCK: tl.constexpr
):
    """Return the sequence, program, channel and state indices, tile offsets, and rates."""
    n, block = tl.program_id(0).to(tl.int64), tl.program_id(1)
    c, s = block * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    tile_offsets = s[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    rate_offsets, mask = _compute_rate_offsets(channel_count, state_count, c, s)
    return (
        n,
        n * tl.num_programs(1) + block,
        c,
        s,
        tile_offsets,
        tl.load(all_rates + rate_offsets, mask, 0.0),
    )


@triton.jit
def _advance_state(state, rates, step, scaled_input, write, row, channel_count, state_count, c, s):
    step_t = tl.load(step + row * channel_count + c, c < channel_count, 0.0)
    input_t = tl.load(scaled_input + row * channel_count + c, c < channel_count, 0.0)
    write_t = tl.load(write + row * state_count + s, s < state_count, 0.0)
    return tl.exp(step_t[None, :] * rates) * state + input_t[None, :] * write_t[:, None]


@triton.jit
def _forward(
    step,
    scaled_input,
    write,
    read,
    all_rates,
    y,
    checkpoints,
    length,
    channel_count,
    state_count,
    STATES: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
):
    n, program, c, s, tile_offsets, rates = _locate_program(
        all_rates, channel_count, state_count, STATES, BLOCK
    )
    checkpoints += program * tl.cdiv(length, CHUNK) * STATES * BLOCK
    state = tl.zeros((STATES, BLOCK), tl.float32)
    for t in range(length):
        if t % CHUNK == 0:
            tl.store(checkpoints + t // CHUNK * STATES * BLOCK + tile_offsets, state)
        row = n * length + t
        state = _advance_state(
            state, rates, step, scaled_input, write, row, channel_count, state_count, c, s
        )
        read_t = tl.load(read + row * state_count + s, s < state_count, 0.0)
        tl.store(y + row * channel_count + c, tl.sum(state * read_t[:, None], 0), c < channel_count)


@triton.jit
def _backward(
    step,
    scaled_input,
    write,
    read,
    all_rates,
    checkpoints,
    d_y,
    scratch,
    d_step,
    d_scaled_input,
    d_write,
    d_read,
    d_all_rates,
    length,
    channel_count,
    state_count,
    STATES: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
):
    n, program, c, s, tile_offsets, rates = _locate_program(
        all_rates, channel_count, state_count, STATES, BLOCK
    )
    chunk_count = tl.cdiv(length, CHUNK)
    checkpoints += program * chunk_count * STATES * BLOCK
    scratch += program * CHUNK * STATES * BLOCK
    d_state, d_rates = tl.zeros((STATES, BLOCK), tl.float32), tl.zeros((STATES, BLOCK), tl.float32)
    for reverse_chunk in range(chunk_count):
        chunk = chunk_count - 1 - reverse_chunk
        first_row, row_count = n * length + chunk * CHUNK, tl.minimum(CHUNK, length - chunk * CHUNK)
        state = tl.load(checkpoints + chunk * STATES * BLOCK + tile_offsets)
        for i in range(row_count):
            tl.store(scratch + i * STATES * BLOCK + tile_offsets, state)
            state = _advance_state(
                state,
                rates,
                step,
                scaled_input,
                write,
                first_row + i,
                channel_count,
                state_count,
                c,
                s,
            )
        tl.debug_barrier()
        for reverse_index in range(row_count):
            row = first_row + row_count - 1 - reverse_index
            channel_offsets, state_offsets = row * channel_count + c, row * state_count + s
            previous = tl.load(
                scratch + (row_count - 1 - reverse_index) * STATES * BLOCK + tile_offsets
            )
            step_t = tl.load(step + channel_offsets, c < channel_count, 0.0)[None, :]
            input_t = tl.load(scaled_input + channel_offsets, c < channel_count, 0.0)[None, :]
            d_y_t = tl.load(d_y + channel_offsets, c < channel_count, 0.0)[None, :]
            write_t = tl.load(write + state_offsets, s < state_count, 0.0)[:, None]
            d_state += d_y_t * tl.load(read + state_offsets, s < state_count, 0.0)[:, None]
            tl.atomic_add(
                d_read + state_offsets, tl.sum(d_y_t * state, 1), s < state_count, sem="relaxed"
            )
            tl.atomic_add(
                d_write + state_offsets,
                tl.sum(d_state * input_t, 1),
                s < state_count,
                sem="relaxed",
            )
            tl.store(
                d_scaled_input + channel_offsets, tl.sum(d_state * write_t, 0), c < channel_count
            )
            d_state *= tl.exp(step_t * rates)
            tl.store(
                d_step + channel_offsets, tl.sum(d_state * previous * rates, 0), c < channel_count
            )
            d_rates += d_state * previous * step_t
            state = previous
        tl.debug_barrier()
    rate_offsets, mask = _compute_rate_offsets(channel_count, state_count, c, s)
    tl.atomic_add(d_all_rates + rate_offsets, d_rates, mask, sem="relaxed")


class TritonRecurrence(torch.autograd.Function):
    """(step, step × x, write, read, rates) -> C[t]·h[t], in float32."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs = [tensor.float().contiguous() for tensor in tensors]
        (sequence_count, length, channel_count), state_count = inputs[0].shape, len(inputs[4])
        ctx.grid = (sequence_count, triton.cdiv(channel_count, BLOCK))
        ctx.sizes = (
            length,
            channel_count,
            state_count,
            triton.next_power_of_2(state_count),
            BLOCK,
            CHUNK,
        )
        y = torch.empty_like(inputs[0])
        checkpoints = y.new_empty(*ctx.grid, triton.cdiv(length, CHUNK), ctx.sizes[3], BLOCK)
        _forward[ctx.grid](*inputs, y, checkpoints, *ctx.sizes, num_warps=1)
        ctx.save_for_backward(*inputs, checkpoints)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, ...]:
        *inputs, checkpoints = ctx.saved_tensors
        grads = [torch.zeros_like(tensor) for tensor in inputs]
        scratch = checkpoints.new_empty(*ctx.grid, CHUNK, *checkpoints.shape[3:])
        _backward[ctx.grid](
            *inputs, checkpoints, d_y.contiguous(), scratch, *grads, *ctx.sizes, num_warps=1
        )
        return tuple(grads)
