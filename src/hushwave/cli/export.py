"""`hushwave export`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from hushwave.audio import MODEL_RATE
from hushwave.cli import options
from hushwave.errors import require_extra
from hushwave.runtime import run_files
from hushwave.runtime.model_file import list_bundled_models
from hushwave.runtime.samples import check_format


@click.command()
@click.argument("run")
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FILE",
    help="Default: model.onnx, or waveform.onnx, in the run directory.",
)
@click.option("--waveform", is_flag=True, help="Samples in and out, for apps in other languages.")
@click.option(
    "--rate",
    default=MODEL_RATE,
    show_default=True,
    metavar="HZ",
    help="The sample rate of a --waveform graph.",
)
@click.option("--float32", is_flag=True, help="Do not quantize studio or qcgan-base to int8.")
@options.overwrite
def export(
    run: str, output: Path | None, waveform: bool, rate: int, float32: bool, overwrite: bool
) -> None:
    """Write a model as one ONNX file, and verify its output.

    RUN is a run directory (its best weights), a .safetensors file or a bundled name. With
    --waveform it may also be an .onnx file; that and a bundled name need no PyTorch.
    """
    if output is None and Path(run).is_dir():
        output = Path(run, "waveform.onnx" if waveform else run_files.EXPORTED_MODEL)
    else:
        output = output or Path(run).with_suffix(".waveform.onnx" if waveform else ".onnx")
        options.check_output_writable(output, overwrite)
    if waveform:
        reference, difference = "the runtime", _export_waveform(run, output, rate)
    else:
        reference, difference = "PyTorch", _export_spectral(run, output, allow_int8=not float32)
    click.echo(
        f"wrote {output}; it agrees with {reference} to {difference:.0e} of the peak", err=True
    )


def _export_spectral(run: str, output: Path, *, allow_int8: bool = False) -> float:
    with require_extra("train"):
        from hushwave.export.spectral import export_model
        from hushwave.models.serialization import load_weights

    model, metadata = load_weights(run)
    output.parent.mkdir(parents=True, exist_ok=True)
    return export_model(model, output, metadata.facts, allow_int8=allow_int8)


def _export_waveform(run: str, output: Path, rate: int) -> float:
    with require_extra("export"):
        from hushwave.export.waveform import export_waveform

    check_format(rate, 1)
    has_weights = Path(run).suffix == ".safetensors" or Path(run).is_dir()
    if run in list_bundled_models() or not has_weights:
        return export_waveform(run, output, rate)
    with TemporaryDirectory() as directory:
        spectral_path = Path(directory, run_files.EXPORTED_MODEL)
        _export_spectral(run, spectral_path)
        return export_waveform(spectral_path, output, rate)
