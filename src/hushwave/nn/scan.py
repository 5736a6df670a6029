"""Mamba's selective scan, with a backend for each device and for ONNX export."""

import os
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from hushwave.nn.kernels.scan import FusedSelectiveScan
from hushwave.nn.kernels.simd import supports_fused_kernel

Backend = Literal["numba", "triton", "pytorch", "onnx"]


def selective_scan(
    x: Tensor,
    raw_step: Tensor,
    gate: Tensor,
    write: Tensor,
    read: Tensor,
    rates: Tensor,
    skip: Tensor,
    reverse: bool = False,
    backend: Backend | None = None,
) -> Tensor:
    """h[t] = exp(Δ[t] A) h[t-1] + Δ[t] B[t] x[t];  y[t] = (C[t]·h[t] + D x[t]) SiLU(gate[t]).

    Args:
        x: The input, of (sequences, length, channels).
        raw_step: Δ before its softplus, with the shape of `x`.
        gate: The gate before its SiLU, with the shape of `x`.
        write: B, of (sequences, length, states).
        read: C, of (sequences, length, states).
        rates: A, of (states, channels). It must not be positive.
        skip: D, of (channels,).
        reverse: Whether to scan from the last position to the first.
        backend: The implementation. By default, the fastest one that supports `x`.

    Returns:
        y, with the shape of `x`.
    """
    backend = backend or _select_backend(x)
    if backend == "numba":
        return FusedSelectiveScan.apply(x, raw_step, gate, write, read, rates, skip, reverse)
    if backend == "onnx":
        # ONNX Runtime's Softplus is scalar code; its Sigmoid is vectorized.
        step = raw_step.relu() - raw_step.abs().sigmoid().log()
        y = _emit_onnx_scan(step, step * x, write, read, rates, reverse)
    else:
        step = F.softplus(raw_step.to(rates.dtype))
        inputs = [tensor.flip(1) if reverse else tensor for tensor in (step, step * x, write, read)]
        if backend == "triton":
            from hushwave.nn.kernels.scan_triton import TritonRecurrence

            y = TritonRecurrence.apply(*inputs, rates)
        else:
            y = _run_pytorch_scan(*inputs, rates=rates)
        y = y.flip(1) if reverse else y
    return (y + skip * x) * F.silu(gate)


def _select_backend(x: Tensor) -> Backend:
    if torch.onnx.is_in_onnx_export():
        return "onnx"
    if supports_fused_kernel(x):
        return "numba"
    # The Triton kernel has passed its test only in Triton's interpreter, never on a GPU.
    use_triton = x.is_cuda and os.environ.get("HUSHWAVE_TRITON") == "1"
    return "triton" if use_triton and not torch.compiler.is_compiling() else "pytorch"


def _run_pytorch_scan(*inputs: Tensor, rates: Tensor) -> Tensor:
    state, outputs = rates.new_zeros(len(inputs[0]), *rates.shape), []
    for step, scaled_input, write, read in zip(
        *(tensor.unbind(1) for tensor in inputs), strict=True
    ):
        state = (step[:, None] * rates).exp() * state + scaled_input[:, None] * write[..., None]
        outputs.append((state * read[..., None]).sum(1))
    return torch.stack(outputs, 1)


def _emit_onnx_scan(
    step: Tensor, scaled_input: Tensor, write: Tensor, read: Tensor, rates: Tensor, reverse: bool
) -> Tensor:
    sequence_count, length, channel_count = step.shape

    def move_sequences_last(x: Tensor) -> Tensor:  # A 2-D transpose is vectorized.
        return x.flatten(1).T.reshape(length, -1, sequence_count)

    y = torch.onnx.ops.symbolic(
        "hushwave::SelectiveScan",
        [
            step.new_zeros(*rates.shape, sequence_count),
            rates.unsqueeze(2).expand(-1, -1, sequence_count),
            rates.new_ones(1, len(rates)),
            *(move_sequences_last(tensor).unsqueeze(1) for tensor in (step, scaled_input)),
            *(move_sequences_last(tensor).unsqueeze(2) for tensor in (write, read)),
        ],
        {"directions": [int(reverse)] * 4, "output_directions": [int(reverse)]},
        dtype=step.dtype,
        shape=(length, 1, channel_count * sequence_count),
        version=1,
    )
    return y.view(-1, sequence_count).T.reshape(sequence_count, length, channel_count)
