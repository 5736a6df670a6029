"""Run the benchmarks and print their results as Markdown tables."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.inputs import AUDIO_VARIABLE
from benchmarks.measure import Settings

SECTIONS = [
    "summary",
    "comparison",
    "stream_batches",
    "calls",
    "commands",
    "interfaces",
    "scoring",
    "kernels",
    "training",
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=SECTIONS, default=SECTIONS, help="The sections to run."
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="Use short inputs and one round, to check that the benchmarks run.",
    )
    parser.add_argument(
        "--budget",
        type=float,
        default=180,
        metavar="SECONDS",
        help="Skip a one-hour input that is predicted to take longer than this.",
    )
    parser.add_argument("--audio", type=Path, help="The recording to loop as input.")
    parser.add_argument("--pairs", type=Path, help="For scoring: DIR/clean and DIR/noisy.")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has cached bytecode.
    if arguments.audio:
        os.environ[AUDIO_VARIABLE] = str(arguments.audio.resolve())
    sections = {*arguments.only, "scoring"} if arguments.pairs else {*arguments.only} - {"scoring"}
    for section in sorted(sections, key=SECTIONS.index):
        with tempfile.TemporaryDirectory() as directory:
            settings = Settings(Path(directory), arguments.quick, arguments.budget, arguments.pairs)
            import_module(f"benchmarks.{section}").run_benchmarks(settings)


if __name__ == "__main__":
    main()
