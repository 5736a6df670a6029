"""The training loop that every model and device shares."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path

import torch
from lightning_fabric import Fabric

from hushwave.data.datasets import open_datasets
from hushwave.data.examples import ExampleSource
from hushwave.errors import HushwaveError, Interrupted
from hushwave.models.base import SpectralModel
from hushwave.models.expansion import try_expand_weights
from hushwave.models.registry import build_model
from hushwave.models.serialization import load_weights
from hushwave.parallel import count_available_cores
from hushwave.training.batches import Batch, BatchDataset
from hushwave.training.launcher import launch_fabric, relax_float_precision
from hushwave.training.monitor import Monitor
from hushwave.training.recipe import Recipe
from hushwave.training.run_directory import RunDirectory, TrainingState
from hushwave.training.step import TrainingStep
from hushwave.training.validation import validate_model

log = logging.getLogger(__name__)

MAX_CONSECUTIVE_SKIPPED_STEPS = 20
_CUDA_STEPS_PER_SYNC = 10


def train(
    recipe: Recipe,
    output_directory: Path,
    *,
    device: str = "auto",
    thread_count: int | None = None,
    worker_count: int | None = None,
    eager: bool = False,
) -> SpectralModel:
    """Train into `output_directory`, or resume the run that it holds.

    Args:
        device: "auto", "cpu" or "cuda".
        thread_count: PyTorch's intra-op threads.
        worker_count: Processes that create batches. By default all spare cores on CUDA, else none.
        eager: On CUDA, disables `torch.compile` and CUDA graphs.

    Returns:
        The model with its final weights.

    Raises:
        HushwaveError: If the directory holds another run, the data is invalid, or the run diverges.
        Interrupted: After SIGINT or SIGTERM, once a checkpoint is saved.
    """
    directory = RunDirectory(output_directory, recipe)
    directory.check_compatible()
    fabric = launch_fabric(device, recipe.run.precision, thread_count)
    is_cuda = fabric.device.type == "cuda"
    spare_cores = max(
        count_available_cores() // getattr(fabric.strategy, "num_processes", 1) - 1, 1
    )
    if worker_count is None:
        worker_count = spare_cores if is_cuda else 0
    with fabric.rank_zero_first(local=True):  # One process per node builds the corpus index.
        examples, validation_examples = open_datasets(recipe.data, recipe.mixing, recipe.run.seed)

    checkpoint = fabric.broadcast(directory.read_checkpoint() if fabric.is_global_zero else None)
    torch.manual_seed(recipe.run.seed)
    model = build_model(recipe.architecture, recipe.model)
    if recipe.mixing.p_dereverb and "dereverb" not in model.get_state_shapes(1):
        raise HushwaveError(
            f"mixing.p_dereverb must be 0: {recipe.architecture} cannot dereverberate"
        )
    state = TrainingState(**checkpoint["progress"]) if checkpoint else TrainingState()
    if recipe.run.init and not checkpoint:
        state.inherited = _initialize_weights(model, recipe.run.init)
    with relax_float_precision(fabric.device), ExitStack() as stack:
        step = TrainingStep(fabric, recipe, model, min(spare_cores, recipe.run.batch), eager=eager)
        stack.enter_context(closing(step))
        if checkpoint:
            for name, optimized_module in step.optimized_modules.items():
                optimized_module.load_state_dict(checkpoint[name])
        loop = _Loop(fabric, recipe, directory, step, state, validation_examples)
        if fabric.is_global_zero:
            if checkpoint:
                log.info("resuming from step %d", state.step)
            directory.start_run()
            loop.monitor = stack.enter_context(closing(Monitor(output_directory, state.step)))
        batches = BatchDataset(examples, recipe, fabric.global_rank, fabric.world_size)
        loop.run(batches.iterate_from_step(state.step, worker_count, pin_memory=is_cuda))
    return model


def _initialize_weights(model: SpectralModel, source: str) -> dict[str, float]:
    """Copy the weights of `source` into `model`, and return their training budget."""
    pretrained, metadata = load_weights(source)
    if pretrained.options == model.options:
        model.load_state_dict(pretrained.state_dict())
    elif try_expand_weights(pretrained, model):
        log.info("expanding %s from %s to %s", source, pretrained.options, model.options)
    else:
        raise HushwaveError(
            f"{source} is {pretrained.options}, but the recipe builds {model.options}"
        )
    return metadata.facts.get("training", {})


@contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in the yielded list. A second SIGINT interrupts at once."""
    received: list[int] = []

    def record_signal(signal_number: int, _: object) -> None:
        received.append(signal_number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = {
        number: signal.signal(number, record_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Loop:
    """Only rank 0 has a `monitor`, validates and saves."""

    monitor: Monitor

    def __init__(
        self,
        fabric: Fabric,
        recipe: Recipe,
        directory: RunDirectory,
        step: TrainingStep,
        state: TrainingState,
        validation_examples: ExampleSource,
    ) -> None:
        self._fabric, self._config, self._directory = fabric, recipe.run, directory
        self._step, self._state, self._validation_examples = step, state, validation_examples

    def run(self, batches: Iterator[Batch]) -> None:
        config, state = self._config, self._state
        with _defer_signals() as received_signals:
            if not state.history:
                self._validate_model()
                self._save_checkpoint()
            while not self._is_finished():
                signal_number = self._run_steps(batches, received_signals)
                validating = state.step % config.validate_every == 0 or self._is_finished()
                if validating:
                    self._validate_model()
                if validating or signal_number or state.step % config.checkpoint_every == 0:
                    self._save_checkpoint()
                if signal_number:
                    log.info("saved at step %d; the same command resumes", state.step)
                    raise Interrupted(signal_number)
        if self._fabric.is_global_zero and state.validations_since_best == len(state.history) - 1:
            log.warning(
                "no validation improved on step 0, so best.safetensors holds the initial weights; "
                "the trained weights are in last.safetensors"
            )

    def _run_steps(self, batches: Iterator[Batch], received_signals: list[int]) -> int:
        """Run up to the next host synchronization, and return any rank's signal number, or 0."""
        config, first_step = self._config, self._state.step
        step_count = min(
            _CUDA_STEPS_PER_SYNC if self._fabric.device.type == "cuda" else 1,
            config.validate_every - first_step % config.validate_every,
            config.checkpoint_every - first_step % config.checkpoint_every,
        )
        if not config.minutes:
            step_count = min(step_count, config.steps - first_step)
        start_time = time.perf_counter()
        results = [
            self._step.run(
                list(islice(batches, config.accumulate)), step, self._compute_progress(step)
            )
            for step in range(first_step, first_step + step_count)
        ]
        step_terms = [self._step.read_terms(result) for result in results]
        # Ranks must agree on the clock and on stopping, or some would deadlock.
        local = torch.tensor([time.perf_counter() - start_time, max(received_signals, default=0)])
        seconds, signal_number = self._fabric.all_reduce(local, reduce_op="max").tolist()  # type: ignore[union-attr]
        for terms in step_terms:
            self._record_step(seconds / step_count, terms)
        return int(signal_number)

    def _compute_progress(self, step: int) -> float:
        """Return the fraction of the budget that is spent."""
        config = self._config
        return (
            self._state.seconds / (60 * config.minutes) if config.minutes else step / config.steps
        )

    def _is_finished(self) -> bool:
        stopped_early = 0 < self._config.patience <= self._state.validations_since_best
        return stopped_early or self._compute_progress(self._state.step) >= 1

    def _record_step(self, seconds: float, terms: dict[str, float] | None) -> None:
        config, state = self._config, self._state
        state.step += 1
        state.seconds += seconds
        example_count = config.batch * config.accumulate * self._fabric.world_size
        state.audio_seconds += config.crop_seconds * example_count
        state.skipped_in_a_row = state.skipped_in_a_row + 1 if terms is None else 0
        if self._fabric.is_global_zero:
            self.monitor.log_step(state, self._compute_progress(state.step), terms)
        if state.skipped_in_a_row >= MAX_CONSECUTIVE_SKIPPED_STEPS:
            raise HushwaveError(
                f"{MAX_CONSECUTIVE_SKIPPED_STEPS} consecutive steps were not finite; the last "
                "checkpoint is intact. Try a lower optimisation.learning_rate, or "
                'run.precision = "float32"'
            )

    def _validate_model(self) -> None:
        config, state = self._config, self._state
        if self._fabric.is_global_zero:
            scores, signals = validate_model(
                self._step, self._validation_examples, config.validation_examples
            )
            self.monitor.log_validation(state.step, scores, signals)
            if not state.history:  # A directory with weights but no resume state is refused.
                self._directory.save_resume_state(self._step, state)
            state.history.append({"step": state.step, "minutes": state.seconds / 60, **scores})
            selection_score = scores["pesq"] if config.select_by == "pesq" else -scores["loss"]
            state.validations_since_best += 1
            if state.best is None or selection_score > state.best:
                state.best, state.validations_since_best = selection_score, 0
                self._directory.save_best_weights(self._step.model, state)
        state.validations_since_best = self._fabric.broadcast(state.validations_since_best)

    def _save_checkpoint(self) -> None:
        if self._fabric.is_global_zero:
            self._directory.save_checkpoint(self._step, self._state)
