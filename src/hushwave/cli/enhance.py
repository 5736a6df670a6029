"""`hushwave enhance`."""

import atexit
import gc
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import click

from hushwave import Enhancer
from hushwave.atomic import abort_outputs
from hushwave.cli import options
from hushwave.errors import HushwaveError, Interrupted
from hushwave.parallel import count_available_cores


def _raise_interrupted(signal_number: int, _: object) -> None:
    """Signal handlers run in the main thread, which only waits for the workers."""
    raise Interrupted(signal_number)


def _skip_final_collection() -> None:
    """At exit, searching the libraries for cycles takes longer than enhancing a short file."""
    if "torch" not in sys.modules:  # Its Triton would report the remaining objects as leaks.
        gc.freeze()


@click.command()
@click.argument("inputs", metavar="IN...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="OUT",
    help="A file, whose extension selects the format; a directory; or - for a pipe. "
    "Default: NAME.clean.EXT beside each input.",
)
@options.max_attenuation
@options.dereverb
@click.option(
    "--loudness",
    metavar="LUFS",
    help="Normalize to this integrated loudness, such as -16, with a true peak of at most -1 dBTP.",
)
@click.option(
    "--exclude",
    metavar="START-END",
    multiple=True,
    help="Do not enhance this range, in seconds or [H:]M:S, such as 0-0:12.5. Repeatable.",
)
@click.option(
    "--track",
    metavar="N",
    multiple=True,
    help="Enhance only this audio track, counting from 1, and copy the others. Repeatable.",
)
@click.option(
    "--residual-output", metavar="PATH", help="Also write the removed audio to this file."
)
@options.model
@options.threads
@options.overwrite
@click.option(
    "--allow-loss", is_flag=True, help="Write the output even if it lacks a track or a tag."
)
@click.option("--format", metavar="EXT", help="With -o -, convert to this container, such as wav.")
@click.option("--device", default="cpu", help="cuda runs the PyTorch module on a GPU.")
@click.option("--rate", type=int, metavar="HZ", help="Read headerless PCM at this sample rate.")
@click.option("--channels", default=1, help="The channel count of headerless PCM. Default: 1.")
@click.option(
    "--encoding",
    default="s16le",
    help="Of headerless PCM: s16le (the default), s24le, s32le, f32le, f64le, u8, mulaw or alaw.",
)
def enhance(
    inputs: tuple[str, ...],
    output: str | None,
    max_attenuation: float | None,
    dereverb: float,
    loudness: str | None,
    exclude: tuple[str, ...],
    track: tuple[str, ...],
    residual_output: str | None,
    model: str | None,
    threads: int | None,
    overwrite: bool,
    allow_loss: bool,
    format: str | None,
    device: str,
    rate: int | None,
    channels: int,
    encoding: str,
) -> None:
    """Remove the noise from recordings, and preserve everything else.

    IN is an audio or video file, a directory, or - for a pipe.
    """
    from hushwave.cli.job_planning import plan_jobs
    from hushwave.cli.jobs import run_jobs
    from hushwave.media.demuxing import RawPcm
    from hushwave.media.options import FileOptions

    if rate is None and (channels, encoding) != (1, "s16le"):
        raise HushwaveError("--channels and --encoding describe raw PCM, which also needs --rate")
    if format and (output or inputs[0]) != "-":
        raise HushwaveError("--format is for -o -; the extension selects a file's container")
    if residual_output and (len(inputs) > 1 or os.path.isdir(inputs[0])):
        raise HushwaveError(f"--residual-output {residual_output} is one file; give one input file")
    keywords: dict[str, Any] = {
        "raw": None if rate is None else RawPcm(rate, channels, encoding),
        "loudness_lufs": None if loudness is None else options.parse_loudness(loudness),
        "exclude": [options.parse_time_range(text) for text in exclude],
        "tracks": [options.parse_track_number(text) for text in track],
        "allow_loss": allow_loss,
    }
    FileOptions(**keywords)  # Validates them once, before any file is opened.
    keywords |= {"overwrite": overwrite, "residual_output": residual_output}
    core_count = threads or count_available_cores()
    atexit.register(_skip_final_collection)

    def load_enhancer(thread_count: int, *, live: bool) -> Enhancer:
        enhancer = Enhancer(
            model,
            threads=thread_count,
            max_attenuation_db=max_attenuation,
            dereverb=dereverb,
            device=device,
        )
        if not live:  # Report an unusable model once, and not for every file.
            enhancer.load_backend(live=False)
        return enhancer

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _raise_interrupted)
    try:
        if "-" in (*inputs, output):
            enhancer = load_enhancer(core_count, live=True)
            _enhance_pipe(enhancer, inputs, output or "-", keywords | {"format": format})
            return
        plan = plan_jobs(
            [Path(name) for name in inputs],
            Path(output) if output else None,
            into_directory=(output or "").endswith(("/", os.sep)),
            overwrite=overwrite,
            raw=rate is not None,
        )
        worker_count = max(min(core_count, len(plan.jobs)), 1)
        has_files = any(os.path.isfile(job.source) for job in plan.jobs)
        enhancer = load_enhancer(core_count // worker_count, live=not has_files)
        if not run_jobs(enhancer, plan, worker_count, keywords):
            raise SystemExit(1)
    except Interrupted as interruption:
        abort_outputs()
        os._exit(interruption.exit_status)  # A normal exit would wait for a blocked worker.


def _enhance_pipe(
    enhancer: Enhancer, inputs: tuple[str, ...], output: str, keywords: dict[str, Any]
) -> None:
    from hushwave.cli.jobs import POLL_SECONDS

    if len(inputs) > 1 or os.path.isdir(inputs[0]):
        raise HushwaveError("a pipe carries one file; give one input")
    if (inputs[0] == "-" and sys.stdin.isatty()) or (output == "-" and sys.stdout.isatty()):
        raise HushwaveError(
            "- stands for a pipe, but this is a terminal; name a file or redirect it"
        )
    source = sys.stdin.buffer if inputs[0] == "-" else inputs[0]
    destination = sys.stdout.buffer if output == "-" else output
    # Not in the main thread, where PyAV's read callback would catch a signal's exception.
    future = ThreadPoolExecutor(1).submit(enhancer.enhance_file, source, destination, **keywords)
    while wait([future], POLL_SECONDS).not_done:
        pass
    try:
        future.result()
    except BrokenPipeError:  # The reader has closed the pipe. Prevent another flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
