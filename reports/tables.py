"""Tables for the terminal."""

from collections.abc import Container, Iterable, Sequence

from rich.table import Table
from rich.text import Text

from ..support.errors import printable

UNLIMITED_WIDTH = 10_000
"""This console width keeps each row on one line, however narrow the terminal is."""


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: Container[int]) -> Table:
    """The columns in `numbers` are set flush right. No cell is read as markup."""
    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(Text(printable(heading)), justify="right" if place in numbers else "left")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
