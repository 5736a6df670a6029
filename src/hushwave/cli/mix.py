"""`hushwave mix`."""

import math
from pathlib import Path

import click

from hushwave.cli import options
from hushwave.errors import HushwaveError, require_extra


@click.command()
@options.make_directory_option("--speech", "Clean speech.", required=True)
@options.make_directory_option(
    "--noise", "Each subdirectory or top-level file is one noise type.", required=True
)
@options.make_directory_option("--out", "Receives the directories clean and noisy.", required=True)
@click.option("--snr", multiple=True, default=["-5,0,5,10"], show_default=True, metavar="DB,...")
@click.option(
    "--count",
    default=50,
    type=options.COUNT,
    show_default=True,
    metavar="N",
    help="The number of utterances. Every condition uses the same ones.",
)
@click.option("--seed", default=0, type=click.IntRange(0), metavar="N")
def mix(speech: Path, noise: Path, out: Path, snr: tuple[str, ...], count: int, seed: int) -> None:
    """Write a reproducible test set, grouped by noise type and SNR."""
    with require_extra("eval"):
        from hushwave.data.evaluation_set import write_test_set

    try:
        snrs_db = [float(value) for value in ",".join(snr).split(",")]
    except ValueError:
        snrs_db = [math.nan]
    if not all(abs(snr_db) <= 100 for snr_db in snrs_db):
        raise HushwaveError(
            f"--snr is {','.join(snr)}; expected values in dB from -100 to 100, such as -5,0,5"
        )
    pair_count = write_test_set(speech, noise, out, snrs_db, count, seed)
    click.echo(f"wrote {pair_count} pairs to {out / 'clean'} and {out / 'noisy'}", err=True)
