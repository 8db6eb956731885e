"""`stepwell worker`: serve graphs until told to stop."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import click

from stepwell._cli.cleaning import parse_age
from stepwell._cli.databases import (
    DATABASE_VARIABLE,
    KEY_VARIABLE,
    Location,
    encryption_key,
    schema_option,
)
from stepwell._cli.loading import load, load_graph
from stepwell._cli.terminal import one_line


@click.command("worker")
@click.argument("names", nargs=-1, required=True, metavar="MODULE:ATTRIBUTE...")
@click.option(
    "--db",
    envvar=DATABASE_VARIABLE,
    metavar="URL",
    help="The PostgreSQL database. Without it, each graph's own checkpointer.",
)
@schema_option
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="How many runs to execute at once.",
)
@click.option(
    "--retention",
    callback=parse_age,
    metavar="AGE",
    help="Delete idle threads and ended runs after this long, such as 30d.",
)
@click.option(
    "--config",
    metavar="MODULE:ATTRIBUTE",
    help="The config for threads woken at a deadline, or a function of the thread id.",
)
@click.option("--context", metavar="MODULE:ATTRIBUTE", help="Likewise, their context.")
@click.option(
    "--takeover-after",
    callback=parse_age,
    metavar="AGE",
    default="10s",
    show_default=True,
    help="Take over the runs of a worker that has been silent this long.",
)
@click.option(
    "--max-crashes",
    type=click.IntRange(1),
    default=5,
    show_default=True,
    help="Fail a run that loses its worker this often at one step.",
)
@click.option("--quiet", is_flag=True, help="Log only warnings and errors.")
def command(
    names: tuple[str, ...], db: str | None, schema: str | None, quiet: bool, **options: Any
) -> None:
    """Execute submitted runs, and wake sleeping threads.

    Each name is a graph or a Schedule. SIGTERM stops every run at its next step, for another worker
    to continue.
    """
    from stepwell.workers import Schedule, Worker

    database = Location(db or "", schema)
    if db and not database.is_postgres:
        raise click.UsageError("Workers need PostgreSQL: give --db a postgresql:// URL.")
    if schema and not db:
        raise click.UsageError("--schema goes with --db. Without it, graphs use their own savers.")
    graphs, schedules = [], []
    for name in dict.fromkeys(names):
        if isinstance(found := load(name), Schedule):
            schedules.append(found)
        else:
            graphs.append(load_graph(name))
    if db:
        for graph in (*graphs, *(each.graph for each in schedules)):
            _check_replaceable(graph, schema)
        own = {"checkpointer": database.open("create")}
        graphs = [graph.copy(own) for graph in graphs]
        schedules = [replace(each, graph=each.graph.copy(own)) for each in schedules]
    for key in ("config", "context"):
        options[key] = options[key] and load(options[key])
    worker = Worker(*graphs, schedules=schedules, **options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger = logging.getLogger("stepwell.workers")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.info("Serving %s, %d runs at a time", one_line(", ".join(names)), options["concurrency"])
    worker.run()


def _check_replaceable(graph: Any, schema: str | None) -> None:
    """Or the worker would store states in clear, or wait at a queue that nobody submits to."""
    from stepwell._storage.sql import SqlBackend

    backend = getattr(graph.checkpointer, "backend", None)
    if not isinstance(backend, SqlBackend):
        return
    if backend.sealer.encrypts and not encryption_key():
        lack = f"is encrypted: set {KEY_VARIABLE}"
    elif (own := getattr(backend.database, "schema", None)) and not schema:
        lack = f"uses the schema {own!r}: give --schema"
    else:
        return
    raise click.UsageError(f"The saver of graph {graph.name!r} {lack}, or leave out --db.")
