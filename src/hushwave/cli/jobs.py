"""Running the jobs of `hushwave enhance` in parallel, with progress and independent failures."""

import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import timedelta
from typing import Any

from hushwave import Enhancer
from hushwave.atomic import remove_partial_files
from hushwave.cli.errors import REPORTED_ERRORS, report_error
from hushwave.cli.job_planning import Job, Plan
from hushwave.errors import HushwaveError

POLL_SECONDS = 0.25
"""The interval of progress updates. On Windows, signals arrive only between waits."""


class _JobRunner:
    """Measures progress in bytes, which unlike durations are known before a file is opened."""

    def __init__(self, enhancer: Enhancer, jobs: list[Job], keywords: dict[str, Any]) -> None:
        self._enhancer, self._keywords = enhancer, keywords
        self.sizes = [
            os.path.getsize(job.source) if os.path.exists(job.source) else 0 for job in jobs
        ]
        self.bytes_done, self.seconds_done = [0.0] * len(jobs), [0.0] * len(jobs)

    def run_job(self, index: int, job: Job) -> bool:
        """Enhance one file, and return whether that succeeded."""

        def on_progress(seconds: float, total: float) -> None:
            self.seconds_done[index] = seconds
            self.bytes_done[index] = self.sizes[index] * min(seconds / total, 1) if total else 0

        try:
            self._enhancer.enhance_file(
                job.source, job.destination, on_progress=on_progress, **self._keywords
            )
        except REPORTED_ERRORS as error:
            report_error(error)
            return False
        except Exception as error:  # A defect that one file triggers must not stop the others.
            report_error(HushwaveError(f"{job.source}: internal error: {error!r}"))
            return False
        finally:
            self.bytes_done[index] = self.sizes[index]
        return True


def run_jobs(enhancer: Enhancer, plan: Plan, worker_count: int, keywords: dict[str, Any]) -> bool:
    """Call `enhance_file` with `keywords` for each job, and return whether all succeeded."""
    for error in plan.errors:
        report_error(error)
    remove_partial_files(job.destination for job in plan.jobs)
    runner, pool = _JobRunner(enhancer, plan.jobs, keywords), ThreadPoolExecutor(worker_count)
    try:
        futures = [pool.submit(runner.run_job, index, job) for index, job in enumerate(plan.jobs)]
        while wait(futures, POLL_SECONDS).not_done:
            if sys.stderr.isatty():  # Only now, so that a short run does not import Rich.
                _show_progress(runner, futures)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # A worker may be blocked on a pipe.
    enhanced_count = sum(future.result() for future in futures)
    failed_count = len(plan.errors) + len(futures) - enhanced_count
    if plan.is_batch:
        hint = " (--overwrite replaces them)" if plan.done_count else ""
        print(
            f"{enhanced_count} enhanced, {plan.done_count} already done{hint}, "
            f"{plan.skipped_count} skipped, {failed_count} failed",
            file=sys.stderr,
        )
    return not failed_count


def _show_progress(runner: _JobRunner, futures: list[Future[bool]]) -> None:
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeRemainingColumn

    from hushwave.terminal import create_progress_bar

    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
        TextColumn("left"),
    )
    with create_progress_bar(*columns) as bar:
        task = bar.add_task("", total=sum(runner.sizes))
        while pending := wait(futures, POLL_SECONDS).not_done:
            duration = timedelta(seconds=round(sum(runner.seconds_done)))
            status = (
                f"{len(futures) - len(pending)}/{len(futures)} files, {duration} of audio done,"
            )
            bar.update(task, completed=sum(runner.bytes_done), description=status)
