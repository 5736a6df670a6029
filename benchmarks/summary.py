"""The main speed ratios and the peak memory, in a few minutes."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks import systems
from benchmarks.inputs import write_wav, write_wav_directory
from benchmarks.measure import (
    Settings,
    measure_best,
    measure_enhance_command,
    measure_process,
    pin_cores,
    print_table,
)

_FILE_COUNT, _FILE_SECONDS = 200, 3
_STREAM_COUNT = 60


def _format_speed(job: str, reference: str, seconds: float, reference_seconds: float) -> list[str]:
    ratio = f"{reference_seconds / seconds:.2f}× the speed"
    return [job, f"{seconds:.3g} s", reference, f"{reference_seconds:.3g} s", ratio]


def _compare_with_deepfilternet(settings: Settings) -> list[str]:
    seconds = settings.scale(20)
    with pin_cores(1), systems.open_deepfilternet_job(seconds) as peer_job:
        jobs = {"default": systems.create_array_job(None, seconds, 48_000), "peer": peer_job}
        default, peer = measure_best(jobs, settings.scale(10), budget_seconds=80).values()
    job = f"default model, {seconds} s array, 48 kHz"
    return _format_speed(job, "DeepFilterNet3", default.seconds, peer.seconds)


def _compare_with_fastenhancer(settings: Settings) -> Iterator[list[str]]:
    seconds = settings.scale(120)
    blocks = f"{systems.BLOCK_MS} ms blocks"
    with pin_cores(1):
        jobs = {
            f"`stream`, {seconds} s array": systems.create_array_job("stream", seconds),
            f"`stream`, {seconds} s in {blocks}": systems.create_stream_job("stream", seconds),
            "the same with mains hum": systems.create_stream_job("stream", seconds, hum=True),
            f"`stream`, a batch of {_STREAM_COUNT} streams, {seconds} s in all, in {blocks}": (
                systems.create_stream_batch_job("stream", seconds / _STREAM_COUNT, _STREAM_COUNT)
            ),
        }
        peer_job = systems.create_fastenhancer_job(seconds)
        best = measure_best(jobs | {"peer": peer_job}, settings.scale(8), budget_seconds=30)
    for job in jobs:
        yield _format_speed(job, "FastEnhancer-T", best[job].seconds, best["peer"].seconds)


def run_benchmarks(settings: Settings) -> None:
    rows = [_compare_with_deepfilternet(settings), *_compare_with_fastenhancer(settings)]

    file_count = settings.scale(_FILE_COUNT)
    long_seconds = file_count * _FILE_SECONDS
    short_path = write_wav(settings.directory / "short.wav", 1)
    long_path = write_wav(settings.directory / "long.wav", long_seconds, 48_000)
    directory = write_wav_directory(settings.directory / "files", file_count, _FILE_SECONDS, 48_000)

    jobs = {
        "one core": partial(measure_enhance_command, long_path),
        "two cores": partial(measure_enhance_command, long_path, core_count=2),
        "directory": partial(measure_enhance_command, directory, core_count=2),
    }
    one_core, two_cores, files = measure_best(jobs, settings.scale(3), budget_seconds=120).values()
    long_job = f"command, {long_seconds} s of 48 kHz mono"
    files_job = f"command, {file_count} files of {_FILE_SECONDS} s, two cores"
    rows += [
        _format_speed(f"{long_job}, two cores", "one core", two_cores.seconds, one_core.seconds),
        _format_speed(files_job, f"one file of {long_seconds} s", files.seconds, two_cores.seconds),
    ]

    jobs = {
        "enhance": partial(measure_enhance_command, short_path),
        "import": partial(measure_process, sys.executable, "-c", "import numpy, onnxruntime, av"),
    }
    startup, imports = measure_best(jobs, settings.scale(10), budget_seconds=10).values()
    rows.append(
        [
            "command, 1 s file",
            f"{startup.seconds:.3g} s",
            "importing NumPy, ONNX Runtime and PyAV",
            f"{imports.seconds:.3g} s",
            f"{startup.seconds / imports.seconds:.2f}× the time",
        ]
    )
    print_table("Summary", ["job", "time", "reference", "its time", "ratio"], rows)

    peaks = {
        "command, 1 s file": startup,
        long_job: one_core,
        f"{long_job}, two cores": two_cores,
        files_job: files,
    }
    rows = [[job, f"{measurement.peak_mib:.0f} MiB"] for job, measurement in peaks.items()]
    print_table("Peak memory with the default model", ["job", "peak memory"], rows)
