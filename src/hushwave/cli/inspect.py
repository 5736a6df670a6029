"""`hushwave inspect`."""

from pathlib import Path

import click

from hushwave.atomic import write_atomically
from hushwave.cli import options
from hushwave.errors import HushwaveError, require_extra
from hushwave.runtime.model_file import DEFAULT_FILE_MODEL

_MAX_FEATURE_SECONDS = 10


@click.command()
@click.argument("inputs", metavar="IN...", type=Path, nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=Path,
    metavar="FILE",
    help="A .png, .jpg, .svg or .pdf. Default: NAME.png in the current directory.",
)
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    default=[DEFAULT_FILE_MODEL],
    show_default=True,
    metavar="NAME",
    help="May be repeated.",
)
@click.option(
    "--clean",
    "clean_path",
    type=Path,
    metavar="FILE",
    help="The reference, for maps of the phase error.",
)
@click.option(
    "--features", is_flag=True, help="Add the first model's feature maps. Needs the train extra."
)
@click.option(
    "--start", default=0, type=click.FloatRange(0, 1e6), metavar="S", help="Seconds to skip."
)
@click.option(
    "--seconds",
    default=10,
    type=click.FloatRange(0.1, 600),
    show_default=True,
    metavar="S",
    help="Seconds to show.",
)
@options.overwrite
def inspect(
    inputs: tuple[Path, ...],
    output_path: Path | None,
    models: tuple[str, ...],
    clean_path: Path | None,
    features: bool,
    start: float,
    seconds: float,
    overwrite: bool,
) -> None:
    """Plot a recording before and after enhancement, or the validation curves of training runs."""
    with require_extra("eval"):
        from hushwave.data.audio_io import resample_to_model_rate
        from hushwave.evaluate import inspection, plots

    are_runs = all(path.is_dir() for path in inputs)
    output_path = output_path or Path("validation.png" if are_runs else f"{inputs[0].stem}.png")
    if output_path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".svg", ".pdf"):
        raise HushwaveError(f"{output_path}: expected a .png, .jpg, .svg or .pdf file")
    options.check_output_writable(output_path, overwrite)
    if are_runs:
        histories = {str(path): inspection.read_validation_history(path) for path in inputs}
        figure = plots.plot_validation_curves(histories)
    elif len(inputs) > 1:
        raise HushwaveError(f"got {len(inputs)} inputs; expected one recording, or run directories")
    elif features and seconds > _MAX_FEATURE_SECONDS:
        raise HushwaveError(
            f"--seconds is {seconds:g}; expected at most {_MAX_FEATURE_SECONDS} with --features"
        )
    else:
        comparison = inspection.compare_models(inputs[0], models, clean_path, start, seconds)
        if features:
            with require_extra("train"):
                from hushwave.models.analysis import extract_feature_maps
            noisy = comparison.signals[inspection.INPUT_LABEL]
            comparison.feature_maps = extract_feature_maps(
                models[0], resample_to_model_rate(noisy, comparison.sample_rate)
            )
        figure = plots.plot_comparison(comparison)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(output_path, plots.render_figure(figure, output_path.suffix[1:].lower()))
    click.echo(f"wrote {output_path}", err=True)
