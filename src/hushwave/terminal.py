"""Terminal output: tables on stdout, and progress bars on stderr if it is a terminal."""

import sys
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.progress import Progress, ProgressColumn
from rich.table import Table
from rich.text import Text

from hushwave.errors import escape_unprintable


def create_progress_bar(*columns: ProgressColumn) -> Progress:
    return Progress(
        *columns,
        console=Console(stderr=True),
        disable=not sys.stderr.isatty(),
        transient=True,
        redirect_stdout=False,
    )


def print_table(
    title: str, header: Sequence[str], rows: Sequence[Sequence[str]], label_column_count: int = 1
) -> None:
    """Print to stdout without truncating cells. Columns after the labels are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(
            Text(escape_unprintable(name)),
            justify="left" if index < label_column_count else "right",
        )
    for row in rows:
        table.add_row(
            *(Text(escape_unprintable(cell)) for cell in row)
        )  # Text disables rich markup.
    console = Console(width=10_000)
    console.print(Text(title, "bold"), table)
