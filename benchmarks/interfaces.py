"""Every model through every interface, on short and long inputs, each in its own process."""

import sys
import time
from itertools import product

import hushwave
from benchmarks import systems
from benchmarks.inputs import make_audio, write_wav
from benchmarks.measure import (
    Measurement,
    Settings,
    measure_enhance_command,
    measure_process,
    print_table,
)

_DURATIONS = {"1 s": 1, "1 minute": 60, "1 hour": 3_600}
_LAYOUTS = {"16 kHz mono": (16_000, 1), "48 kHz stereo": (48_000, 2)}


def _time_api(
    model: str, interface: str, seconds: int, sample_rate: int, channel_count: int, threads: int
) -> float:
    """Return the seconds taken by an array or a stream, excluding the loading of the model."""
    enhancer = hushwave.Enhancer(model, threads=threads)
    enhancer.enhance(make_audio(1, sample_rate, channel_count), sample_rate)
    if interface == "array":
        audio = make_audio(seconds, sample_rate, channel_count)
        start = time.perf_counter()
        enhancer.enhance(audio, sample_rate)
    else:
        audio = make_audio(min(seconds, 60), sample_rate, channel_count)
        blocks = systems.split_blocks(audio, sample_rate)
        stream = enhancer.stream(sample_rate, channel_count)
        start = time.perf_counter()
        for _, block in product(range(0, seconds, 60), blocks):
            stream.push(block)
        stream.flush()
    return time.perf_counter() - start


def _measure_case(
    settings: Settings,
    model: str,
    interface: str,
    seconds: int,
    layout: tuple[int, int],
    threads: int,
) -> Measurement:
    if interface == "command":
        path = settings.directory / f"{seconds}-{layout[0]}.wav"
        if not path.exists():
            write_wav(path, seconds, *layout)
        return measure_enhance_command(path, "--model", model, core_count=threads)
    arguments = model, interface, seconds, *layout, threads
    result = measure_process(sys.executable, "-m", __name__, *arguments, core_count=threads)
    return result._replace(seconds=float(result.stdout))


def run_benchmarks(settings: Settings) -> None:
    durations = {"1 s": 1} if settings.quick else _DURATIONS
    thread_counts = [2] if settings.quick else [1, 2]
    rows = []
    for model, (layout_name, layout), interface, threads in product(
        systems.list_models(), _LAYOUTS.items(), ("command", "array", "stream"), thread_counts
    ):
        results: list[Measurement] = []
        for seconds in durations.values():
            # The difference between a minute and a second predicts the hour.
            if (
                seconds > 60
                and 60 * (results[1].seconds - results[0].seconds) > settings.budget_seconds
            ):
                break
            results.append(_measure_case(settings, model, interface, seconds, layout, threads))
        cells = [f"{result.seconds:.3g} s, {result.peak_mib:.0f} MiB" for result in results]
        cells += ["–"] * (len(durations) - len(cells))
        rows.append([f"`{model}`", layout_name, interface, str(threads), *cells])
    print_table("Interfaces", ["model", "audio", "interface", "threads", *durations], rows)


if __name__ == "__main__":
    print(_time_api(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])))
