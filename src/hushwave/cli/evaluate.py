"""`hushwave evaluate`."""

from pathlib import Path

import click

from hushwave.atomic import open_output, write_atomically
from hushwave.cli import options
from hushwave.errors import HushwaveError, require_extra
from hushwave.parallel import count_available_cores


@click.command()
@options.make_directory_option("--noisy", "The inputs, which are also scored.", required=True)
@options.make_directory_option("--clean", "The references, matched by name.")
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="A model to run and score; may be repeated.",
)
@options.make_directory_option(
    "--enhanced", "Any system's outputs to score; may be repeated.", multiple=True
)
@click.option(
    "--baseline",
    metavar="SYSTEM",
    help="Report each system's paired differences from this one only: noisy, a --model or an "
    "--enhanced directory. Default: every pair.",
)
@click.option(
    "--metrics",
    "metric_arguments",
    multiple=True,
    metavar="NAME,...",
    help="pesq, pesq_nb, stoi, estoi, si_sdr, sdr, ssnr, csig, cbak, covl, ip, iaf, gd, "
    "dnsmos_sig, dnsmos_bak, dnsmos_ovrl, dnsmos_p808, wer, or the groups default, phase, dnsmos "
    "and all. Without --clean the default is dnsmos.",
)
@click.option(
    "--json", "json_path", type=Path, metavar="FILE", help="Write means and per-file scores."
)
@click.option(
    "--csv", "csv_path", type=Path, metavar="FILE", help="Write a row for each system and file."
)
@click.option(
    "--report",
    "report_path",
    type=Path,
    metavar="FILE.html",
    help="Write a page with tables, plots and audio.",
)
@options.overwrite
@options.threads
@click.option(
    "--transcripts",
    "transcripts_path",
    type=Path,
    metavar="PATH",
    help="For wer: lines of NAME TEXT, a CSV or TSV table, or a directory of NAME.txt. "
    "Default: Whisper's transcripts of --clean.",
)
@click.option(
    "--whisper",
    default="openai/whisper-small",
    show_default=True,
    help="For wer: a name on the model hub, or a directory.",
)
@click.option("--language", default="en", show_default=True, help="For wer.")
def evaluate(
    noisy: Path,
    clean: Path | None,
    models: tuple[str, ...],
    enhanced: tuple[Path, ...],
    baseline: str | None,
    metric_arguments: tuple[str, ...],
    json_path: Path | None,
    csv_path: Path | None,
    report_path: Path | None,
    overwrite: bool,
    threads: int | None,
    transcripts_path: Path | None,
    whisper: str,
    language: str,
) -> None:
    """Score the noisy input, models and directories of enhanced files side by side."""
    with require_extra("eval"):
        from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn

        from hushwave.evaluate.provenance import hash_transcripts, record_provenance
        from hushwave.evaluate.results import Results
        from hushwave.evaluate.runner import score_utterances
        from hushwave.evaluate.serialization import format_csv, format_json
        from hushwave.evaluate.systems import EvaluationInputs
        from hushwave.evaluate.tables import build_tables
        from hushwave.evaluate.transcripts import read_transcripts
        from hushwave.metrics.registry import SIGNAL_METRICS, WER, Scorer, SignalScorer
        from hushwave.terminal import create_progress_bar, print_table

    metrics = _select_metrics(metric_arguments, clean is not None, transcripts_path is not None)
    _prepare_outputs([path for path in (json_path, csv_path, report_path) if path], overwrite)
    inputs = EvaluationInputs.from_sources(clean, noisy, models, enhanced)
    results = Results(metrics, inputs.resolve_baseline(baseline) if baseline else None)
    utterances = inputs.find_utterances()
    provenance = record_provenance(inputs, utterances)
    scorers: list[Scorer] = [SignalScorer([name for name in metrics if name in SIGNAL_METRICS])]
    if WER in metrics:
        transcripts = None
        if transcripts_path:
            transcripts = read_transcripts(transcripts_path, [item.stem for item in utterances])
            provenance.data["transcripts"] = hash_transcripts(transcripts_path, transcripts)
        with require_extra("wer"):
            from hushwave.metrics.wer import WerScorer
        scorers.append(WerScorer(whisper, language, transcripts))
        provenance.settings.update(whisper=whisper, language=language)

    with create_progress_bar(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()) as bar:
        task = bar.add_task("", total=len(utterances))
        max_workers = threads or count_available_cores()
        score_utterances(utterances, scorers, results, max_workers, lambda: bar.advance(task))
    if json_path:
        write_atomically(json_path, format_json(results, provenance))
    if csv_path:
        write_atomically(csv_path, format_csv(results))
    if report_path:
        from hushwave.evaluate.report import render_report

        noisy_paths = [utterance.noisy_path for utterance in utterances]
        _write_report(report_path, render_report(results, utterances, provenance), noisy_paths)
    for table in build_tables(results):  # Print last, so that a closed pipe loses no output file.
        print_table(table.title, table.header, table.rows, table.text_column_count)


def _prepare_outputs(paths: list[Path], overwrite: bool) -> None:
    """Check the output paths before scoring, which can take hours, and create their directories."""
    file_paths = set()
    for path in paths:
        if path.is_dir():
            raise HushwaveError(f"{path}: is a directory; expected a file name")
        if path.exists() and not path.is_file():  # A pipe or a device is written to, not replaced.
            continue
        options.check_output_writable(path, overwrite)
        if path.resolve() in file_paths:
            raise HushwaveError(
                f"{path}: given for two outputs; expected a different file for each"
            )
        file_paths.add(path.resolve())
        path.parent.mkdir(parents=True, exist_ok=True)


def _write_report(path: Path, html: str, noisy_paths: list[Path]) -> None:
    """Write the report, which embeds audio, with the permissions of the least readable input."""
    if path.exists() and not path.is_file():  # A pipe or a device.
        write_atomically(path, html)
        return
    source = min(noisy_paths, key=lambda noisy: (noisy.stat().st_mode & 0o044).bit_count())
    with open_output(path, overwrite=True, source=source) as file:
        file.write(html.encode("utf-8", "backslashreplace"))


def _select_metrics(
    arguments: tuple[str, ...], has_clean: bool, has_transcripts: bool
) -> list[str]:
    """Return the metrics to compute, and check that each has the reference that it requires."""
    from hushwave.metrics.registry import GROUPS, SIGNAL_METRICS, WER, parse_metrics

    metrics = parse_metrics(arguments) or list(GROUPS["default" if has_clean else "dnsmos"])
    if has_transcripts and WER not in metrics:
        metrics.append(WER)
    intrusive_metrics = [
        name
        for name in metrics
        if (SIGNAL_METRICS[name].requires_clean if name in SIGNAL_METRICS else not has_transcripts)
    ]
    if intrusive_metrics and not has_clean:
        raise HushwaveError(f"--clean is required for {', '.join(intrusive_metrics)}")
    return metrics
