"""The number of live streams that one core sustains, by batch size."""

from benchmarks import systems
from benchmarks.measure import Settings, measure_best, pin_cores, print_table

_STREAM_COUNTS = (1, 8, 64, 256)


@pin_cores(1)
def run_benchmarks(settings: Settings) -> None:
    total_seconds, rows = settings.scale(256), []
    for model in systems.list_live_models():
        jobs = {"separate": systems.create_stream_job(model, total_seconds)}
        for count in _STREAM_COUNTS:
            job = systems.create_stream_batch_job(model, total_seconds / count, count)
            jobs[f"batch of {count}"] = job
        best = measure_best(jobs, settings.scale(3), budget_seconds=40)
        rows.append(
            [f"`{model}`", *(f"{total_seconds / run.seconds:.0f}" for run in best.values())]
        )
    title = f"Real-time streams per core, at 16 kHz in {systems.BLOCK_MS} ms blocks"
    print_table(title, ["model", *jobs], rows)
