"""Progress reporting: a progress bar, log lines and TensorBoard."""

import logging
import threading
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import numpy as np
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from torch.utils.tensorboard import SummaryWriter

from hushwave.audio import MODEL_RATE, Floats
from hushwave.terminal import create_progress_bar
from hushwave.training.run_directory import TrainingState

log = logging.getLogger(__name__)

_STEPS_PER_SCALAR = 50
_LOG_INTERVAL_S = 120


class Monitor:
    """Reports a run that starts or resumes at `first_step`. TensorBoard's files go in `logs/`."""

    def __init__(self, directory: Path, first_step: int) -> None:
        # TensorBoard's thread raises a write error again in ours, so it need not print it.
        self._previous_excepthook, threading.excepthook = threading.excepthook, self._report_error
        self._writer = SummaryWriter(directory / "logs", purge_step=first_step + 1)
        self._bar = create_progress_bar(
            BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        )
        self._task = self._bar.add_task("", total=1)
        self._pending_terms: dict[str, list[float]] = defaultdict(list)
        self._last_log_time = time.monotonic()
        self._bar.start()

    def log_step(
        self, state: TrainingState, progress_fraction: float, terms: dict[str, float] | None
    ) -> None:
        """Record a step's loss `terms`, which are None if the step was skipped."""
        if terms is None:
            log.warning("step %d skipped: its loss or gradient was not finite", state.step)
        for name, value in (terms or {}).items():
            self._pending_terms[name].append(value)
        if state.step % _STEPS_PER_SCALAR == 0:
            for name, values in self._pending_terms.items():
                self._writer.add_scalar(f"loss/{name}", np.mean(values), state.step)
            self._pending_terms.clear()
        remaining = timedelta(seconds=round(state.seconds * max(1 / progress_fraction - 1, 0)))
        hours_per_minute = state.audio_seconds / state.seconds / 60
        status = f"step {state.step}, {hours_per_minute:.3g} h of audio a minute, {remaining} left"
        self._bar.update(self._task, completed=progress_fraction, description=status)
        if self._bar.disable and time.monotonic() - self._last_log_time > _LOG_INTERVAL_S:
            self._last_log_time = time.monotonic()
            log.info(status)

    def log_validation(
        self, step: int, scores: dict[str, float], signals: dict[str, Floats]
    ) -> None:
        summary = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
        log.info("step %d validation: %s", step, summary)
        for name, score in scores.items():
            self._writer.add_scalar(f"validation/{name}", score, step)
        peak = max(np.abs(audio).max() for audio in signals.values()) or 1
        for name, audio in signals.items():
            self._writer.add_audio(f"example/{name}", audio / peak, step, MODEL_RATE)
        self._writer.flush()

    def _report_error(self, error: threading.ExceptHookArgs) -> None:
        if not isinstance(error.exc_value, OSError):
            self._previous_excepthook(error)

    def close(self) -> None:
        self._bar.stop()
        try:
            self._writer.close()
        finally:
            threading.excepthook = self._previous_excepthook
