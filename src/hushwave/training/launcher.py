"""Lightning Fabric, configured for this process's device and cluster."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import MixedPrecision
from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from hushwave.errors import HushwaveError


class _Autocast(MixedPrecision):
    """Mixed precision that keeps inputs in float32: 8 significant bits are too few for spectra."""

    def convert_input(self, data: Any) -> Any:
        return data


class _SlurmEnvironment(SLURMEnvironment):
    """Accepts any task layout, such as `srun -n 2` or `--gpus-per-task=1`."""

    def __init__(self, device_count: int) -> None:
        super().__init__(auto_requeue=False)
        self._device_count = device_count

    @staticmethod
    def _validate_srun_variables() -> None:
        """The base class would require --ntasks-per-node."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """The base class would require the device count to equal the task count."""

    def local_rank(self) -> int:
        """Return the index among the devices that this task can see."""
        return super().local_rank() % self._device_count


def launch_fabric(device: str, precision: str, thread_count: int | None) -> Fabric:
    """Start Fabric for one device. `torchrun` or SLURM starts the other processes.

    Raises:
        HushwaveError: If `device` is not available.
    """
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device not in ("cpu", "cuda") or (device == "cuda" and not torch.cuda.is_available()):
        raise HushwaveError(
            f"device {device} is not available; expected auto, cpu or, with a GPU, cuda"
        )
    if thread_count:
        torch.set_num_threads(thread_count)
    _disable_heap_trimming()

    if precision == "auto":
        precision = "bfloat16" if _supports_bfloat16(device) else "float32"
    plugins: list[Any] = [_Autocast("bf16-mixed", device)] if precision == "bfloat16" else []
    device_count = world_size = 1
    if TorchElasticEnvironment.detect():
        device_count, world_size = (
            int(os.environ["LOCAL_WORLD_SIZE"]),
            int(os.environ["WORLD_SIZE"]),
        )
    elif SLURMEnvironment.detect():
        world_size = int(os.environ["SLURM_NTASKS"])
        device_count = -(-world_size // int(os.environ.get("SLURM_NNODES", 1)))
        if device == "cuda":
            device_count = min(device_count, torch.cuda.device_count())
        plugins.append(_SlurmEnvironment(device_count))
    fabric = Fabric(
        accelerator=device,
        strategy="ddp" if world_size > 1 else "auto",
        devices=device_count,
        num_nodes=-(-world_size // device_count),
        plugins=plugins,
    )
    fabric.launch()
    return fabric


@contextmanager
def relax_float_precision(device: torch.device) -> Iterator[None]:
    """Flush subnormal numbers to zero, and allow TF32 on CUDA.

    Both settings also affect the caller's arithmetic, so they are restored on exit.
    """
    was_flushing = sys.float_info.min / 2 == 0  # PyTorch has no getter.
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        torch.set_float32_matmul_precision(matmul_precision)


def _supports_bfloat16(device: str) -> bool:
    """Whether the hardware has it: emulated bfloat16 is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _disable_heap_trimming() -> None:
    """Stop glibc from unmapping large freed blocks: the page faults halve a CPU's speed."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_trim_threshold, 2**31 - 1)
        libc.mallopt(m_mmap_max, 0)
