"""Every bundled model and every peer on one core: real-time factor and peak memory."""

import sys
from collections.abc import Callable

import numpy as np

from benchmarks import systems
from benchmarks.measure import Job, Settings, measure_best, measure_process, pin_cores, print_table

BASELINE = "FastEnhancer-T"
_DEEPFILTERNET = "DeepFilterNet3 (48 kHz)"
_LONG_SECONDS, _SHORT_SECONDS = 120, 20  # For the fast systems and for the slow ones.
_BASE_SECONDS = 4  # `qcgan-base` is several times slower than real time.
_FACTORIES: dict[str, Callable[..., Job]] = {
    "array": systems.create_array_job,
    "stream": systems.create_stream_job,
    "fastenhancer": systems.create_fastenhancer_job,
    "noisereduce": systems.create_noisereduce_job,
    "rnnoise": systems.create_rnnoise_job,
}


def _list_cases(live_models: list[str]) -> dict[str, tuple[int, list[str]]]:
    """Return, by label, the input duration and the arguments of `_create_job`."""
    cases = {
        BASELINE: (_LONG_SECONDS, ["fastenhancer"]),
        "`noisereduce`": (_LONG_SECONDS, ["noisereduce"]),
        "RNNoise (48 kHz)": (_SHORT_SECONDS, ["rnnoise"]),
    }
    for model in systems.list_models():
        seconds = _LONG_SECONDS if model in live_models else _SHORT_SECONDS
        if model == "qcgan-base":
            seconds = _BASE_SECONDS
        cases[f"`{model}`, whole array"] = seconds, ["array", model]
    for model in live_models:
        cases[f"`{model}`, {systems.BLOCK_MS} ms blocks"] = _LONG_SECONDS, ["stream", model]
    return cases


def _create_job(seconds: int, factory_name: str, *arguments: str) -> Job:
    return _FACTORIES[factory_name](*arguments, seconds)


@pin_cores(1)
def run_benchmarks(settings: Settings) -> None:
    live_models, short_seconds = systems.list_live_models(), settings.scale(_SHORT_SECONDS)
    cases = _list_cases(live_models)
    durations = {label: settings.scale(seconds) for label, (seconds, _) in cases.items()}
    jobs = {label: _create_job(durations[label], *case[1]) for label, case in cases.items()}
    with systems.open_deepfilternet_job(short_seconds) as jobs[_DEEPFILTERNET]:
        durations[_DEEPFILTERNET] = short_seconds
        best = measure_best(jobs, settings.scale(6), budget_seconds=240)
    factors = {label: best[label].seconds / seconds for label, seconds in durations.items()}

    def measure_memory(label: str) -> float:
        if label not in cases:
            return best[label].peak_mib
        arguments = min(short_seconds, durations[label]), *cases[label][1]
        return measure_process(sys.executable, "-m", __name__, *arguments).peak_mib

    rows = []
    for label, factor in sorted(factors.items(), key=lambda item: item[1]):
        speed = f"{factors[BASELINE] / factor:.3g}×"
        rows.append([label, f"{factor:.4f}", speed, f"{measure_memory(label):.0f} MiB"])
    header = ["system", "real-time factor", f"speed relative to {BASELINE}", "peak memory"]
    print_table("Comparison with other denoisers", header, rows)

    rows = []
    for model in live_models:
        timestamps = systems.create_stream_job(model, settings.scale(4 * _LONG_SECONDS))()
        quantiles_us = 1e6 * np.quantile(np.diff(timestamps), [0.5, 0.999])
        rows.append([f"`{model}`", f"{len(timestamps):,}", *(f"{q:.0f} µs" for q in quantiles_us)])
    header = ["model", "pushes", "median", "99.9th percentile"]
    print_table(f"Time to push {systems.BLOCK_MS} ms", header, rows)


if __name__ == "__main__":
    _create_job(int(sys.argv[1]), *sys.argv[2:])()
