"""Columns, sizes and values as a terminal shows them."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final

import click
from rich.cells import cell_len, set_cell_size

from stepwell._cli.terminal import console, one_line, safe, to_json

COLOURS: Final = {
    "busy": "blue",
    "interrupted": "yellow",
    "paused": "yellow",
    "sleeping": "magenta",
    "error": "red",
    "failed": "red",
    "crashed": "red",
    "done": "green",
    "finished": "green",
}
_LONGEST_NOTE: Final = 200


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, right: Sequence[str] = ()
) -> None:
    """A line to a row. Only a NOTE is ever cut short, so ids can be copied and searched for.

    Rich's own tables take a millisecond a row, and fold ids to fit.
    """
    cells = [header, *([safe(cell).replace("\n", "\\n") for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if header[-1] == "NOTE":
        room = shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths[:-1])
        widths[-1] = min(widths[-1], max(room, 20) if sys.stdout.isatty() else _LONGEST_NOTE)
    lines = [
        "  ".join(
            _fit(cell, width, title in right, COLOURS.get(cell) if title == "STATUS" else None)
            for cell, width, title in zip(row, widths, header, strict=True)
        ).rstrip()
        for row in cells
    ]
    click.echo("\n".join([click.style(lines[0], dim=True), *lines[1:]]))


def _fit(text: str, width: int, to_right: bool, colour: str | None) -> str:
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…"
    shown = click.style(text, fg=colour) if colour else text
    return " " * spare + shown if to_right else shown + " " * spare


def print_value(value: Any) -> None:
    text = to_json(value, 2)
    if sys.stdout.isatty() and len(text) < 100_000:
        from rich.highlighter import JSONHighlighter

        console().print(JSONHighlighter()(text), soft_wrap=True)
    else:
        click.echo(text)


def heading(text: str) -> None:
    click.secho(f"\n{one_line(text)}", bold=True)


def brief(value: Any) -> str:
    return one_line(value) if isinstance(value, str) else to_json(value)


def local_time(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
