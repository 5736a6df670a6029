"""`hushwave train`."""

from pathlib import Path
from typing import Any

import click

from hushwave.cli import options
from hushwave.errors import Interrupted, require_extra


def _make_data_option(name: str, help_text: str) -> Any:
    return options.make_directory_option(name, help_text, multiple=True)


@click.command()
@click.argument("recipe")
@click.option("--out", type=Path, required=True, metavar="RUN", help="The run directory.")
@_make_data_option("--speech", "Clean speech, mixed with --noise on the fly.")
@_make_data_option("--noise", "Noise without speech.")
@_make_data_option("--rooms", "Room impulse responses.")
@_make_data_option("--clean", "The clean files of existing pairs.")
@_make_data_option("--noisy", "Their noisy files, matched by name.")
@_make_data_option("--validation-speech", "Default: held-out speakers.")
@_make_data_option("--validation-noise", "Default: held-out noise files.")
@_make_data_option("--validation-clean", "The clean files of validation pairs.")
@_make_data_option("--validation-noisy", "The noisy files of validation pairs.")
@click.option(
    "--init", metavar="NAME", help="Start from a bundled model, a run or a .safetensors file."
)
@click.option("--steps", type=options.COUNT, metavar="N", help="Train for N steps.")
@click.option("--minutes", type=click.FloatRange(0.01), metavar="M", help="Train for M minutes.")
@click.option("--batch", type=options.COUNT, metavar="N", help="Examples per pass and device.")
@click.option(
    "--checkpoint-every", type=options.COUNT, metavar="N", help="Steps between checkpoints."
)
@click.option("--seed", type=click.IntRange(0), metavar="N")
@click.option("--device", default="auto", help="auto, cpu or cuda.")
@click.option("--threads", type=options.COUNT, metavar="N", help="PyTorch's threads.")
@click.option(
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="Processes that mix examples. Default: all spare cores with a GPU, else none.",
)
@click.option("--eager", is_flag=True, help="On CUDA, use neither torch.compile nor CUDA graphs.")
def train(
    recipe: str,
    out: Path,
    device: str,
    threads: int | None,
    workers: int | None,
    eager: bool,
    **recipe_options: Any,
) -> None:
    """Train or fine-tune a model. The same command resumes an interrupted run.

    RECIPE is a bundled name, such as stream, or a TOML file. Each directory option may be repeated,
    and also accepts a pack.
    """
    if recipe_options["steps"] and recipe_options["minutes"]:
        raise click.UsageError("give --steps or --minutes, not both")
    with require_extra("train"):
        from hushwave.training import loop
        from hushwave.training.recipe import load_recipe
        from hushwave.training.run_directory import read_resumable_recipe

    overrides: dict[str, dict[str, Any]] = {"data": {}, "run": {}}
    for key, value in recipe_options.items():
        if isinstance(value, tuple) and value:
            overrides["data"][key] = [str(directory.resolve()) for directory in value]
        elif value not in (None, ()):
            overrides["run"][key] = value
    resolved = load_recipe(recipe, overrides, read_resumable_recipe(out))
    try:
        loop.train(
            resolved, out, device=device, thread_count=threads, worker_count=workers, eager=eager
        )
    except Interrupted as interruption:
        raise SystemExit(interruption.exit_status) from None
    click.echo(f"finished; to use it, run `hushwave export {out}`", err=True)
