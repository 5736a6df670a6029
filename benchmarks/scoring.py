"""`hushwave evaluate` against a serial loop over the `pesq` and `pystoi` packages."""

from functools import partial
from pathlib import Path

import pesq
import pystoi
import soundfile

from benchmarks.measure import HUSHWAVE, Settings, measure_best, measure_process, print_table


def _score_serially(clean_directory: Path, noisy_directory: Path) -> None:
    for noisy_path in sorted(noisy_directory.rglob("*.*")):
        clean = soundfile.read(clean_directory / noisy_path.relative_to(noisy_directory))[0]
        noisy = soundfile.read(noisy_path)[0]
        pesq.pesq(16_000, clean, noisy, "wb")
        pystoi.stoi(clean, noisy, 16_000)


def run_benchmarks(settings: Settings) -> None:
    """`settings.pairs_directory` contains the directories `clean` and `noisy`, at 16 kHz."""
    clean, noisy = (settings.pairs_directory.resolve() / name for name in ("clean", "noisy"))
    jobs = {
        "`hushwave evaluate`, seven metrics, two cores": partial(
            measure_process, *HUSHWAVE, "evaluate", "--clean", clean, "--noisy", noisy, core_count=2
        ),
        "a serial loop over `pesq` and `pystoi`": partial(_score_serially, clean, noisy),
    }
    rows = [[label, f"{result.seconds:.1f} s"] for label, result in measure_best(jobs, 1).items()]
    print_table("Scoring", ["job", "time"], rows)
