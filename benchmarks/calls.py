"""A server's load: telephone calls in 20 ms packets, with one process and batch on each core."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import make_audio
from benchmarks.measure import Settings, print_table

_SAMPLE_RATE, _PACKET_SAMPLES, _PACKETS_PER_SECOND = 8_000, 160, 50
_CALL_COUNTS = (400, 500)
_CALL_SECONDS = 20
"""Calls start at random ticks, and each is replaced by a new one after this duration."""


def _read_resident_mib() -> float:
    page_count = int(Path("/proc/self/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 2**20


def _serve_calls(call_count: int, seconds: int, core: int) -> tuple[list[float], list[float]]:
    """Return the duration of each tick, and the resident MiB before and after those ticks."""
    import hushwave

    os.sched_setaffinity(0, [core])
    batch = hushwave.Enhancer("stream").stream_batch(_SAMPLE_RATE, call_count)
    packets = (make_audio(_CALL_SECONDS, _SAMPLE_RATE) * 32_767).astype(np.int16)
    packets = packets.reshape(-1, _PACKET_SAMPLES)
    start_ticks = np.random.default_rng(core).integers(len(packets), size=call_count)

    def run_tick(tick: int) -> float:
        indices = (tick - start_ticks) % len(packets)
        blocks = packets[indices]
        start = time.perf_counter()
        for row in np.flatnonzero(indices == 0):
            batch.reset(row)
        batch.process(blocks)
        return time.perf_counter() - start

    # Every call restarts once before the measurement, so that they are no longer synchronized.
    warmup_count = min(len(packets), seconds * _PACKETS_PER_SECOND)
    for tick in range(warmup_count):
        run_tick(tick)
    initial_mib = _read_resident_mib()
    durations = [run_tick(warmup_count + tick) for tick in range(seconds * _PACKETS_PER_SECOND)]
    return durations, [initial_mib, _read_resident_mib()]


def run_benchmarks(settings: Settings) -> None:
    cores, seconds, rows = sorted(os.sched_getaffinity(0))[:2], settings.scale(60), []
    for call_count in _CALL_COUNTS:
        with ProcessPoolExecutor(len(cores)) as executor:
            serve = partial(_serve_calls, call_count // len(cores), seconds)
            durations, memory = map(np.array, zip(*executor.map(serve, cores), strict=True))
        tick_ms = np.percentile(1_000 * durations, [50, 99, 99.9])
        initial_mib, final_mib = memory.max(0)
        rows.append(
            [
                str(call_count),
                f"{durations.mean() * _PACKETS_PER_SECOND:.0%}",
                *(f"{value:.1f} ms" for value in tick_ms),
                f"{initial_mib:.0f} to {final_mib:.0f} MiB",
            ]
        )
    print_table(
        f"Time of a 20 ms tick of 8 kHz calls with `stream`, on {len(cores)} cores for {seconds} s",
        ["calls", "load", "median", "99th percentile", "99.9th percentile", "memory per process"],
        rows,
    )
