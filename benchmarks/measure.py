"""Timing, process measurement and table output, shared by all sections."""

import math
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
HUSHWAVE = (sys.executable, "-m", "hushwave")
_CORES = sorted(os.sched_getaffinity(0))

Job = Callable[[], object]


@dataclass(frozen=True)
class Settings:
    """The command line options, and a temporary directory for the section's files."""

    directory: Path
    quick: bool
    budget_seconds: float
    pairs_directory: Path | None

    def scale(self, size: int) -> int:
        """Return a duration, file count or round count, divided by 20 in quick mode."""
        return math.ceil(size / 20) if self.quick else size


class Measurement(NamedTuple):
    """The cost of one run. Measurements sort by time."""

    seconds: float
    peak_mib: float = math.nan
    stdout: str = ""


@contextmanager
def pin_cores(core_count: int) -> Iterator[None]:
    """Restrict this thread, and the threads and processes that it starts, to `core_count` cores."""
    previous_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _CORES[:core_count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous_cores)


def measure_best[Key](
    jobs: Mapping[Key, Job], round_count: int, budget_seconds: float = math.inf
) -> dict[Key, Measurement]:
    """Return each job's fastest run. The jobs are interleaved, so drift affects them equally.

    A job is timed here unless it returns its own `Measurement`. After the first round, a round
    starts only if it is predicted to end within `budget_seconds`.
    """
    best = dict.fromkeys(jobs, Measurement(math.inf))
    first_start = time.perf_counter()
    for completed_count in range(1, round_count + 1):
        for key, job in jobs.items():
            start = time.perf_counter()
            result = job()
            if not isinstance(result, Measurement):
                result = Measurement(time.perf_counter() - start)
            best[key] = min(best[key], result)
        elapsed = time.perf_counter() - first_start
        if elapsed + elapsed / completed_count > budget_seconds:
            break
    return best


# A child's peak RSS includes that of its parent at the fork, so a minimal interpreter forks it.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measure_process(*arguments: object, core_count: int = 1) -> Measurement:
    """Run a command on `core_count` cores, from process start to exit."""
    command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, arguments)]
    with pin_cores(core_count):
        *lines, last_line = subprocess.check_output(command, text=True, cwd=ROOT).splitlines()
    seconds, peak_mib = map(float, last_line.split())
    return Measurement(seconds, peak_mib, "\n".join(lines))


def measure_enhance_command(input_path: Path, *options: object, core_count: int = 1) -> Measurement:
    """Run `hushwave enhance` on a file or directory, and delete its output."""
    output_directory = input_path.with_name("output")
    output_path = output_directory / input_path.name
    try:
        return measure_process(
            *HUSHWAVE, "enhance", input_path, "-o", output_path, *options, core_count=core_count
        )
    finally:
        shutil.rmtree(output_directory, ignore_errors=True)


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a Markdown table under a heading."""
    lines = ("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])
    print(f"\n### {title}\n", *lines, sep="\n", flush=True)
