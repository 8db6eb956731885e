"""`stepwell import`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Final, TypeVar

import click

from stepwell._cli.databases import Location, encryption_key, schema_option
from stepwell._cli.loading import load, load_graph
from stepwell._cli.terminal import count, one_line, say, track

if TYPE_CHECKING:
    from stepwell._importer.source import Source
    from stepwell.pregel import Pregel

T = TypeVar("T")

_SECONDS_BETWEEN_LINES: Final = 5.0


@click.command("import")
@click.argument("source")
@click.option("--to", metavar="DATABASE", help="Where to copy to. By default, SOURCE itself.")
@click.option(
    "--graph",
    "graph_names",
    required=True,
    multiple=True,
    metavar="MODULE:ATTRIBUTE",
    help="The graph that the threads belong to. Repeat it if there are several.",
)
@click.option("--thread", "thread_ids", multiple=True, metavar="ID", help="Only this thread.")
@click.option("--module", "modules", multiple=True, metavar="NAME", help="Load its classes too.")
@click.option(
    "--as-data",
    multiple=True,
    metavar="MODULE.CLASS",
    help="Take the values of a class that is gone as plain data.",
)
@click.option(
    "--index",
    metavar="MODULE:ATTRIBUTE",
    help="The Store's index= setting, if the graph is not compiled with its Store.",
)
@schema_option
def command(
    source: str,
    to: str | None,
    graph_names: Sequence[str],
    thread_ids: Sequence[str],
    modules: Sequence[str],
    as_data: Sequence[str],
    index: str | None,
    schema: str | None,
) -> int:
    """Copy the threads and Store items of a LangGraph database.

    SOURCE is a SQLite path or a postgresql:// URL. LangGraph's tables are never changed. The
    command can be stopped and run again, and exits with 1 if anything was left behind.
    """
    from stepwell._importer.copying import open_source

    origin, destination = Location(source), Location(to or source, schema)
    if "://" in source and not origin.is_postgres:
        raise click.UsageError("SOURCE is a plain SQLite path or a postgresql:// URL.")
    graphs = [load_graph(name) for name in graph_names]
    loaded = [import_module(name) for name in modules]
    loaded += [sys.modules[_module_in(name)] for name in graph_names]
    settings = load(index) if index else _index_of(graphs)
    if index and not isinstance(settings, Mapping):
        raise click.UsageError(
            f"--index names a {type(settings).__name__}, not a dict of settings."
        )
    with open_source(source, origin.is_postgres, graphs, loaded, as_data) as opened:
        refused = 0
        if opened.has_threads or thread_ids:
            wanted = list(dict.fromkeys(thread_ids)) or opened.thread_ids()
            refused += _threads(opened, destination, graphs, wanted)
        if opened.has_items and not thread_ids:
            refused += _items(opened, destination, settings)
    return 1 if refused else 0


def _module_in(graph_name: str) -> str:
    module = graph_name.rpartition(":")[0]
    return Path(module).stem if module.endswith(".py") else module


def _index_of(graphs: Sequence[Pregel]) -> Any:
    return next(filter(None, (getattr(g.store, "index_config", None) for g in graphs)), None)


def _threads(source: Source, to: Location, graphs: Sequence[Pregel], wanted: list[str]) -> int:
    from stepwell._importer.copying import copy_thread

    saver, checkpoints = to.open("create"), 0
    tally: Counter[str] = Counter()
    for thread_id in _with_progress(wanted, "Threads", len(wanted)):
        outcome = copy_thread(source, saver, graphs, thread_id)
        tally[outcome.status] += 1
        checkpoints += outcome.checkpoints
        if outcome.status == "refused":
            say(f"Not imported: thread {thread_id!r}. {one_line(outcome.reason)}")
    imported = f"{count(tally['imported'], 'thread')} ({count(checkpoints, 'checkpoint')})"
    return _sum_up(imported, tally)


def _items(source: Source, to: Location, index: Any) -> int:
    from stepwell._importer.items import copy_items, count_items

    options: dict[str, Any] = {"index": index, "encryption_key": encryption_key()}
    if to.is_postgres:
        store = import_module("stepwell.store.postgres").PostgresStore
        options["schema"] = to.schema
    else:
        store = import_module("stepwell.store.sqlite").SqliteStore
    if not index and source.has_vectors:
        raise click.ClickException(
            "The Store's items were not imported: they have embeddings, which must be computed "
            "again. Name the Store's index= setting with --index."
        )
    tally: Counter[str] = Counter()
    with store(to.target, **options) as opened:
        for outcome in _with_progress(copy_items(source, opened), "Items", count_items(source)):
            tally[outcome.status] += 1
            if outcome.status == "refused":
                prefix, key = outcome.address
                say(f"Not imported: item {key!r} in {prefix!r}. {one_line(outcome.reason)}")
    return _sum_up(count(tally["imported"], "Store item"), tally)


def _sum_up(imported: str, tally: Counter[str]) -> int:
    words = {"present": "already imported", "expired": "expired", "refused": "not imported"}
    rest = "".join(f", {tally[status]:,} {text}" for status, text in words.items() if tally[status])
    say(f"Imported and verified {imported}{rest}.")
    return tally["refused"]


def _with_progress(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """A bar on a terminal. A log gets a line now and then."""
    shown = monotonic()
    for done, item in enumerate(track(items, description, total), 1):
        yield item
        if monotonic() - shown >= _SECONDS_BETWEEN_LINES and not sys.stderr.isatty():
            shown = monotonic()
            say(f"{description}: {done:,} of {total:,}", err=True)
