"""The fused kernels against the papers' equations in plain PyTorch (`tests/reference.py`)."""

from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch

import hushwave
from benchmarks.inputs import make_audio
from benchmarks.measure import Job, Settings, measure_best, pin_cores, print_table
from hushwave.nn import selective_scan
from hushwave.nn.attention import hamilton_attention
from hushwave.runtime.model_file import find_model
from tests.reference import compute_reference_attention, compute_reference_scan

# One head of `qcgan-tiny` along time and along frequency, and the four stages of `dphnet`.
_ATTENTION_SHAPES = [(101, 313, 1), (313, 101, 1)]
_SCAN_SHAPES = [(514, 256, 16, 4), (258, 128, 16, 4), (130, 64, 32, 8), (66, 32, 64, 16)]


def _create_job(function: Callable[..., torch.Tensor], inputs: list[torch.Tensor]) -> Job:
    """Return a job that runs the forward and backward passes. It has run once, to compile."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]

    def job() -> None:
        torch.autograd.grad(function(*leaves), leaves, inputs[0])

    job()
    return job


def _make_scan_inputs(
    sequence_count: int, length: int, channel_count: int, state_count: int
) -> list[torch.Tensor]:
    return [
        *torch.randn(3, sequence_count, length, channel_count),
        *torch.randn(2, sequence_count, length, state_count),
        -torch.rand(state_count, channel_count),
        torch.ones(channel_count),
    ]


def _create_model_jobs(seconds: int) -> list[Job]:
    """Return `qcgan-tiny` on the runtime, and in PyTorch with the reference attention."""
    runtime_job, torch_job = (
        partial(hushwave.Enhancer(model).enhance, make_audio(seconds), 16_000)
        for model in ("qcgan-tiny", find_model("qcgan-tiny", ".safetensors"))
    )
    use_reference = patch("hushwave.nn.attention.hamilton_attention", compute_reference_attention)
    return [runtime_job, use_reference(torch_job)]


@pin_cores(1)
def run_benchmarks(settings: Settings) -> None:
    torch.set_num_threads(1)
    seconds = settings.scale(5)
    cases = {f"`qcgan-tiny`, enhancing {seconds} s": _create_model_jobs(seconds)}
    for shape in _ATTENTION_SHAPES:
        inputs = [*torch.randn(3, *shape, 4)]
        cases["attention, {} sequences × {} steps × depth {}".format(*shape)] = [
            _create_job(function, inputs)
            for function in (hamilton_attention, compute_reference_attention)
        ]
    for shape in _SCAN_SHAPES:
        inputs = _make_scan_inputs(*shape)
        cases["scan, {} sequences × {} steps × {} channels × {} states".format(*shape)] = [
            _create_job(function, inputs) for function in (selective_scan, compute_reference_scan)
        ]

    rows = []
    for label, jobs in cases.items():
        best = measure_best(dict(enumerate(jobs)), settings.scale(5), budget_seconds=40)
        times = (f"{1e3 * result.seconds:,.1f} ms" for result in best.values())
        rows.append([label, *times, f"{best[1].seconds / best[0].seconds:.1f}×"])
    print_table("Kernels", ["job", "hushwave", "reference", "speedup"], rows)
