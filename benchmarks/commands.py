"""`hushwave enhance` with the default model, on large inputs and with each optional feature."""

from functools import partial

from benchmarks.inputs import write_wav, write_wav_directory
from benchmarks.measure import (
    HUSHWAVE,
    Settings,
    measure_best,
    measure_enhance_command,
    measure_process,
    print_table,
)


def _benchmark_large_inputs(settings: Settings) -> None:
    seconds, file_count = settings.scale(3_600), settings.scale(1_000)
    paths = {
        f"{seconds:,} s of 48 kHz stereo WAV": write_wav(
            settings.directory / "long.wav", seconds, 48_000, 2
        ),
        f"{file_count:,} files of 3 s": write_wav_directory(
            settings.directory / "files", file_count, 3, 16_000
        ),
        f"one file of {3 * file_count:,} s": write_wav(
            settings.directory / "concatenated.wav", 3 * file_count
        ),
    }
    rows = []
    for label, path in paths.items():
        results = [measure_enhance_command(path, core_count=count) for count in (1, 2)]
        cells = (f"{result.seconds:.3g} s, {result.peak_mib:.0f} MiB" for result in results)
        rows.append([label, *cells, f"{results[0].seconds / results[1].seconds:.2f}×"])
    print_table("Large inputs", ["input", "one core", "two cores", "speedup"], rows)


def _benchmark_options(settings: Settings) -> None:
    seconds = settings.scale(120)
    path = write_wav(settings.directory / "options.wav", seconds, 48_000)
    residual_path = settings.directory / "residual.wav"
    option_lists = {
        "none": [],
        "`--max-attenuation`": ["--max-attenuation", 15],
        "`--loudness`": ["--loudness", -16],
        "`--exclude`, half of the file": ["--exclude", f"0-{seconds / 2}"],
        "`--residual-output`": ["--residual-output", residual_path, "--overwrite"],
        "`--dereverb`": ["--dereverb", 1],
    }
    jobs = {
        label: partial(measure_enhance_command, path, *options)
        for label, options in option_lists.items()
    }
    preview_options = "-o", settings.directory / "preview.html", "--overwrite"
    jobs["`hushwave preview`"] = partial(
        measure_process, *HUSHWAVE, "preview", path, *preview_options
    )
    best = measure_best(jobs, settings.scale(3))
    rows = [
        [
            label,
            f"{result.seconds:.3g} s, {result.peak_mib:.0f} MiB",
            f"{result.seconds / best['none'].seconds:.2f}×",
        ]
        for label, result in best.items()
    ]
    title = f"Options, on {seconds} s of 48 kHz mono"
    print_table(title, ["option", "one core", "relative time"], rows)


def run_benchmarks(settings: Settings) -> None:
    _benchmark_large_inputs(settings)
    _benchmark_options(settings)
