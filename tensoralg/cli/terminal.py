"""What every command shares: its error type, its console and the way it prints numbers."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

# Wider than any table, so that piped rows are never folded.
_PIPED_WIDTH = 1000
_ROOMY_WIDTH = 110


class UsageError(Exception):
    """Something the user can mend. It is printed as one line."""


def console() -> Console:
    """A console that prints users' text as it is, and plain text when it is piped."""
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width)


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    """Print a table whose first columns hold text and whose others hold numbers."""
    output = console()
    frame = box.SIMPLE_HEAD if output.is_terminal else None
    padding = (0, 1 if output.width >= _ROOMY_WIDTH else 0)
    table = Table(box=frame, padding=padding, pad_edge=False, show_edge=False)
    for position, name in enumerate(header):
        table.add_column(
            name, justify="left" if position < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*row)
    output.print(f"\n{title}", style="bold")
    if output.is_terminal:
        output.print(table)
        return
    with output.capture() as captured:
        output.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def number(value: float | None) -> str:
    """Three significant digits, with no exponent in the usual range.

    >>> number(1234.5), number(2), number(0.01234), number(None)
    ('1234', '2.00', '0.0123', '-')
    """
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    """
    >>> duration(2.5e-6), duration(0.25), duration(12)
    ('2.50 us', '250 ms', '12.0 s')
    """
    if seconds is None:
        return "-"
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{number(seconds * scale)} {unit}"
