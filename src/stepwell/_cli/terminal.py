"""Writing to a terminal. Stored text is untrusted: it must never arrive as a control code."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, Final, TypeVar

import click

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

# C0 and C1 controls but the line feed, marks that reorder text, and lone surrogates.
_UNSAFE: Final = re.compile(
    "[\0-\t\v-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def safe(text: str) -> str:
    """`text` with its control codes spelled out. Line feeds stay."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    return safe(re.sub(r"\s*\n\s*", " ", text.strip()))


def to_json(value: Any, indent: int | None = None) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=indent)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(value: Any) -> None:
    click.echo(to_json(value, 2).encode())


def print_json_array(items: Iterable[Any], file: BinaryIO | None = None) -> None:
    """One array, an item to a line, written as the items come."""
    write, before = (file or sys.stdout.buffer).write, b"[\n"
    for item in items:
        write(before + to_json(item).encode())
        before = b",\n"
    write(b"[]\n" if before == b"[\n" else b"\n]\n")
    sys.stdout.buffer.flush()


def say(text: str, *, err: bool = False) -> None:
    click.echo(safe(text), err=err)


def console(*, stderr: bool = False) -> Console:
    """Takes no markup or emoji codes from text. Pass stored text through `safe` first."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """`items`, with a progress bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield from items
        return
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console(stderr=True), transient=True, redirect_stdout=False
    ) as progress:
        yield from progress.track(items, total, description=description)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
