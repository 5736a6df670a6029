"""The `hushwave` command. Each subcommand imports what it needs only when it runs."""

import io
import logging
import sys

import click

from hushwave import __version__
from hushwave.cli import enhance, evaluate, export, inspect, live, mix, models, pack, preview, train
from hushwave.cli.errors import REPORTED_ERRORS, report_error
from hushwave.errors import escape_unprintable


@click.group(
    commands=[
        enhance.enhance,
        preview.preview,
        live.live,
        models.models,
        evaluate.evaluate,
        mix.mix,
        inspect.inspect,
        pack.pack,
        train.train,
        export.export,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__)
def app() -> None:
    """Remove noise from speech."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar replaces sys.stderr while it runs.
        print(escape_unprintable(record.getMessage()), file=sys.stderr)


def main() -> None:
    """Run the command, and print each expected error as one line on stderr."""
    logger = logging.getLogger("hushwave")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack characters of a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="hushwave")
    except REPORTED_ERRORS as error:
        report_error(error)
        sys.exit(1)
