"""The time of a CPU training step for each bundled model, as `hushwave train` records it."""

import json

from benchmarks.inputs import write_wav
from benchmarks.measure import HUSHWAVE, Settings, measure_process, print_table
from benchmarks.systems import list_models

_RECIPE = """
extends = "{model}"

[run]
batch = 2
accumulate = 1
crop_seconds = 1.0
long_crop_every = 0
validate_every = {step_count}
validation_examples = 1

[data]
speech = "speech"
noise = "noise"
validation_speech = "speech"
validation_noise = "noise"
"""


def run_benchmarks(settings: Settings) -> None:
    for name in ("speech", "noise"):  # The content does not affect the time.
        (settings.directory / name).mkdir()
        write_wav(settings.directory / name / "0.wav", 30)
    step_count, rows = settings.scale(10), []
    for model in list_models():
        recipe_path, run_directory = settings.directory / "recipe.toml", settings.directory / model
        recipe_path.write_text(_RECIPE.format(model=model, step_count=step_count))
        options = "--out", run_directory, "--steps", 2 * step_count, "--device", "cpu"
        result = measure_process(*HUSHWAVE, "train", recipe_path, *options)
        # The first half of the run includes compilation, so only the second half counts.
        *_, middle, end = json.loads((run_directory / "validation.json").read_text())
        step_ms = 60_000 * (end["minutes"] - middle["minutes"]) / step_count
        rows.append([f"`{model}`", f"{step_ms:,.0f} ms", f"{result.peak_mib:,.0f} MiB"])
    print_table("Training steps of 2 × 1 s, on one core", ["model", "step", "peak memory"], rows)
