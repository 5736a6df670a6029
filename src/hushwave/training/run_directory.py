"""The files of a training run, and the state that resumes it."""

import io
import json
import pickle
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from hushwave.atomic import remove_partial_files, write_atomically
from hushwave.errors import HushwaveError
from hushwave.models.base import SpectralModel
from hushwave.models.serialization import save_weights
from hushwave.runtime import run_files
from hushwave.training.recipe import MUTABLE_RUN_KEYS, Recipe, load_recipe
from hushwave.training.step import TrainingStep

FORMAT_VERSION = 1
# Part of the format: it distinguishes a run's recipe from a user's file of the same name.
_HEADER = "# This run's recipe, with every default filled in. Written by `hushwave train`.\n"


@dataclass
class TrainingState:
    """The progress of a run. The field names are keys of `resume.pt`.

    Attributes:
        seconds: The time spent in training steps.
        best: The best validation score so far, signed so that higher is better.
        skipped_in_a_row: The number of consecutive steps that were not finite.
        history: The step and the scores of each validation.
        inherited: The training budget of the initial weights.
    """

    step: int = 0
    seconds: float = 0.0
    audio_seconds: float = 0.0
    best: float | None = None
    validations_since_best: int = 0
    skipped_in_a_row: int = 0
    history: list[dict[str, float]] = field(default_factory=list)
    inherited: dict[str, float] = field(default_factory=dict)

    def compute_budget(self) -> dict[str, float]:
        """Return the steps, minutes and audio hours, including those of the initial weights."""
        budget = {
            "steps": self.step,
            "minutes": self.seconds / 60,
            "audio_hours": self.audio_seconds / 3600,
        }
        return {key: round(value + self.inherited.get(key, 0), 2) for key, value in budget.items()}


def read_resumable_recipe(directory: Path) -> Recipe | None:
    """Return the recipe of the run in `directory`, or None if there is no run to resume."""
    recipe_path = directory / run_files.RECIPE
    if recipe_path.exists() and (directory / run_files.RESUME_STATE).exists():
        return load_recipe(recipe_path)
    return None


class RunDirectory:
    """The directory of a run of `recipe`. Every file is replaced atomically."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self._path, self._recipe = path, recipe
        self._recipe_path, self._resume_path = (
            path / run_files.RECIPE,
            path / run_files.RESUME_STATE,
        )
        self._last_path, self._best_path = (
            path / run_files.LAST_WEIGHTS,
            path / run_files.BEST_WEIGHTS,
        )
        self._history_path = path / run_files.VALIDATION_HISTORY

    def check_compatible(self) -> None:
        """Raise `HushwaveError` unless the run can start or resume here without losing a file."""
        remedy = "choose another output directory"
        if self._recipe_path.exists() and not self._recipe_path.read_bytes().startswith(
            _HEADER.rstrip().encode()
        ):
            raise HushwaveError(f"{self._recipe_path}: would be overwritten; rename it or {remedy}")
        remedy += f", with {self._path} as init to start from its weights"
        if stored := read_resumable_recipe(self._path):
            if changed := list(_find_changed_keys(asdict(stored), asdict(self._recipe))):
                raise HushwaveError(
                    f"{self._path}: holds a run with other settings ({', '.join(changed)}); "
                    f"{remedy}"
                )
        elif any(self._path.glob("*.safetensors")):
            raise HushwaveError(
                f"{self._path}: holds weights but no {run_files.RESUME_STATE} with its "
                f"{run_files.RECIPE}, so training would replace them; {remedy}"
            )

    def start_run(self) -> None:
        """Write the recipe, and delete the partial files of a killed process."""
        self._path.mkdir(parents=True, exist_ok=True)
        remove_partial_files(
            [
                self._recipe_path,
                self._resume_path,
                self._last_path,
                self._best_path,
                self._history_path,
            ]
        )
        write_atomically(self._recipe_path, _HEADER + self._recipe.to_toml())

    def read_checkpoint(self) -> dict[str, Any] | None:
        """Return the content of `resume.pt`, if it exists. Loading it runs no code."""
        if not self._resume_path.exists():
            return None
        try:
            checkpoint: dict[str, Any] = torch.load(self._resume_path, "cpu", weights_only=True)
            version = checkpoint["format"]
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
            raise HushwaveError(
                f"{self._resume_path}: corrupt, or not a hushwave checkpoint"
            ) from error
        if version != FORMAT_VERSION:
            raise HushwaveError(
                f"{self._resume_path}: checkpoint format {version}; upgrade hushwave"
            )
        return checkpoint

    def save_checkpoint(self, step: TrainingStep, state: TrainingState) -> None:
        """Write the resume state last, so that resuming rewrites any file that a kill preceded."""
        save_weights(step.model, self._last_path, self._build_model_info(state))
        write_atomically(self._history_path, json.dumps(state.history, indent=1))
        self.save_resume_state(step, state)

    def save_resume_state(self, step: TrainingStep, state: TrainingState) -> None:
        modules = {name: module.state_dict() for name, module in step.optimized_modules.items()}
        buffer = io.BytesIO()  # `torch.save` would turn a write error into a RuntimeError.
        torch.save(modules | {"format": FORMAT_VERSION, "progress": asdict(state)}, buffer)
        write_atomically(self._resume_path, buffer.getvalue())

    def save_best_weights(self, model: SpectralModel, state: TrainingState) -> None:
        info = self._build_model_info(state) | {"validation": state.history[-1]}
        save_weights(model, self._best_path, info)

    def _build_model_info(self, state: TrainingState) -> dict[str, Any]:
        """Weights get published, so their recipe omits the keys that hold local paths."""
        recipe = asdict(self._recipe)
        del recipe["data"], recipe["run"]["init"]
        return {"training": state.compute_budget(), "recipe": recipe}


def _find_changed_keys(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted((old.keys() | new.keys()) - MUTABLE_RUN_KEYS - {"base"}):
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            yield from _find_changed_keys(old[key], new[key], f"{prefix}{key}.")
        elif old.get(key) != new.get(key):
            yield prefix + key
