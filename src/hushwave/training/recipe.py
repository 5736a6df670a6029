"""Recipes: TOML files that specify the model, the data and the optimization of a run."""

import tomllib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from hushwave.config import check_choice, parse_config
from hushwave.data.datasets import DataConfig
from hushwave.data.mixing_config import MixingConfig
from hushwave.errors import HushwaveError, format_nearest_match
from hushwave.models.registry import ARCHITECTURES
from hushwave.training.losses import LossWeights
from hushwave.training.optimizers import OptimizationConfig

FORMAT_VERSION = 1
RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
MUTABLE_RUN_KEYS = {
    "steps",
    "minutes",
    "checkpoint_every",
    "validate_every",
    "patience",
    "precision",
}
"""The keys of `[run]` that may change when a run resumes."""

Table = dict[str, Any]
Count = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class RunConfig:
    """The `[run]` table. docs/recipes.md describes each key."""

    seed: NonNegativeInt = 0
    init: str = ""
    steps: NonNegativeInt = 0
    minutes: NonNegativeFloat = 0.0
    batch: Count = 6
    accumulate: Count = 1
    crop_seconds: Annotated[float, Field(ge=0.25, le=60)] = 3.0
    long_crop_every: NonNegativeInt = 0
    checkpoint_every: Count = 500
    validate_every: Count = 2_000
    validation_examples: Count = 96
    select_by: Literal["pesq", "loss"] = "pesq"
    patience: NonNegativeInt = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"

    def __post_init__(self) -> None:
        if not self.steps and not self.minutes:
            raise ValueError("steps or minutes must be above zero")


@dataclass(frozen=True)
class Recipe:
    """A fully resolved recipe.

    Attributes:
        model: The options dataclass of `architecture`.
        base: The bundled recipe that it derives from, if known.
    """

    architecture: str
    model: Any
    run: RunConfig
    loss: LossWeights
    data: DataConfig = field(default_factory=DataConfig)
    mixing: MixingConfig = field(default_factory=MixingConfig)
    optimisation: OptimizationConfig = field(default_factory=OptimizationConfig)
    base: str = ""

    def to_toml(self) -> str:
        """Serialize every key, so that the text does not depend on any other recipe."""
        return tomli_w.dumps({"format": FORMAT_VERSION} | asdict(self))


def list_bundled_recipes() -> dict[str, Path]:
    """Map the name of each bundled recipe to its file."""
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.rglob("*.toml"))}


def load_recipe(
    name: str | Path, overrides: Table | None = None, resumed: Recipe | None = None
) -> Recipe:
    """Read and validate a recipe.

    Args:
        name: The name of a bundled recipe, or the path of a TOML file.
        overrides: Tables whose keys replace those of the recipe.
        resumed: The stored recipe of the run being resumed. It replaces the bundled recipe that
            the run started from, which a later release may have changed.

    Raises:
        HushwaveError: If the recipe does not exist, or has an invalid key or value.
    """
    table = _merge_tables(_read_table(str(name), Path(), (), resumed), overrides or {})
    try:
        if "architecture" not in table:
            raise HushwaveError('architecture is missing; set it, or add extends = "stream"')
        check_choice(table["architecture"], ARCHITECTURES, "architecture")
        recipe = parse_config(Recipe, {"model": {}, "run": {}, "loss": {}} | table, "")
        options_type = ARCHITECTURES[recipe.architecture][1]
        return replace(recipe, model=parse_config(options_type, recipe.model, "model"))
    except HushwaveError as error:
        raise HushwaveError(f"recipe {name}: {error}") from error


def _read_table(
    name: str, base_directory: Path, visited: tuple[Path, ...], resumed: Recipe | None
) -> Table:
    bundled = list_bundled_recipes()
    path = bundled.get(name, base_directory / name).resolve()
    if not path.is_file():
        raise HushwaveError(f"{name}: no such recipe{format_nearest_match(name, bundled)}")
    if path in visited:
        raise HushwaveError(f"{path}: this recipe extends itself")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise HushwaveError(f"{path}: not valid TOML in UTF-8: {error}") from error
    if (version := table.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise HushwaveError(
            f"{path}: recipe format {version!r}, but this release reads format {FORMAT_VERSION}"
        )
    if isinstance(table.get("data"), dict):
        table["data"] = {
            key: _resolve_directories(value, path.parent) for key, value in table["data"].items()
        }
    if "extends" in table:
        parent_name = str(table.pop("extends"))
        parent = _read_table(
            parent_name, path.parent, (*visited, path), None if name in bundled else resumed
        )
        table = _merge_tables(parent, table)
    if name in bundled:
        table["base"] = name
        if resumed and resumed.base in (name, ""):
            table |= _extract_fixed_settings(resumed, table["run"])
    return table


def _extract_fixed_settings(recipe: Recipe, run: Table) -> Table:
    """Return the training settings of `recipe`, but with the mutable keys of the table `run`."""
    table = asdict(recipe)
    fixed_run = {key: value for key, value in table["run"].items() if key not in MUTABLE_RUN_KEYS}
    return {"run": run | fixed_run} | {
        key: table[key] for key in ("loss", "mixing", "optimisation")
    }


def _resolve_directories(value: Any, base_directory: Path) -> Any:
    """Convert one path or a list of paths to absolute paths; validation rejects other values."""
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return value
    # An empty string names no directory; it would otherwise resolve to `base_directory`.
    return [str((base_directory / Path(name).expanduser()).resolve()) for name in names if name]


def _merge_tables(base: Table, overrides: Table) -> Table:
    merged = base | overrides
    for key in base.keys() & overrides.keys():
        if isinstance(base[key], dict) and isinstance(overrides[key], dict):
            merged[key] = base[key] | overrides[key]
    if overrides.get("architecture", base.get("architecture")) != base.get("architecture"):
        merged["model"] = overrides.get("model", {})  # Options belong to one architecture.
    if isinstance(run := overrides.get("run"), dict) and run.get("steps") and "minutes" not in run:
        merged["run"] = merged["run"] | {"minutes": 0.0}  # `minutes` would take precedence.
    return merged
