"""`hushwave preview`."""

from pathlib import Path

import click

from hushwave.atomic import check_overwrite, open_output
from hushwave.cli import options
from hushwave.errors import HushwaveError, escape_unprintable
from hushwave.parallel import count_available_cores

MAX_SECONDS = 120
"""The page grows by up to 0.8 MB for each second of 48 kHz stereo."""


@click.command()
@click.argument("input_path", metavar="IN", type=Path)
@click.option(
    "-o",
    "--output",
    "output_path",
    type=Path,
    metavar="PAGE",
    help="Default: NAME.preview.html beside the input.",
)
@click.option(
    "--start", default="0", metavar="TIME", help="The start of the excerpt: seconds or [H:]M:S."
)
@click.option(
    "--seconds",
    default=20.0,
    metavar="S",
    help=f"The duration of the excerpt, from 1 to {MAX_SECONDS}. Default: 20.",
)
@options.model
@options.threads
@options.overwrite
def preview(
    input_path: Path,
    output_path: Path | None,
    start: str,
    seconds: float,
    model: str | None,
    threads: int | None,
    overwrite: bool,
) -> None:
    """Write a web page for choosing the settings by ear.

    IN is an audio or video file. The page plays an excerpt as original, enhanced or removed, and
    shows the `hushwave enhance` command for the settings that you choose. It works offline.
    """
    from hushwave.preview.page import render_page

    if not 1 <= seconds <= MAX_SECONDS:
        raise HushwaveError(f"--seconds is {seconds:g}; expected 1 to {MAX_SECONDS}")
    if input_path.is_dir():
        raise HushwaveError(f"{input_path}: is a directory; expected an audio or video file")
    output_path = output_path or input_path.with_suffix(".preview.html")
    # This also keeps a mistyped -o from replacing a recording.
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise HushwaveError(f"--output is {output_path}; expected a name that ends in .html")
    check_overwrite(output_path, overwrite)
    page = render_page(
        input_path,
        model=model,
        start_s=options.parse_time(start),
        seconds=seconds,
        threads=threads or count_available_cores(),
    )
    with open_output(output_path, overwrite=overwrite, source=input_path) as file:
        file.write(page.encode())
    click.echo(escape_unprintable(f"wrote {output_path}; open it in a browser"), err=True)
