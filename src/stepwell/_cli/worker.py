"""`stepwell worker`: serve graphs until told to stop."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any

import click

from stepwell._cli.cleaning import parse_age
from stepwell._cli.databases import DATABASE_VARIABLE, Location, schema_option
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
    saver = database.open("create") if db else None

    def served(graph: Any) -> Any:
        return graph.copy({"checkpointer": saver}) if saver else graph

    graphs, schedules = [], []
    for name in dict.fromkeys(names):
        if isinstance(found := load(name), Schedule):
            schedules.append(replace(found, graph=served(found.graph)))
        else:
            graphs.append(served(load_graph(name)))
    for key in ("config", "context"):
        options[key] = options[key] and load(options[key])
    worker = Worker(*graphs, schedules=schedules, **options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logger = logging.getLogger("stepwell.workers")
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.info("Serving %s, %d runs at a time", one_line(", ".join(names)), options["concurrency"])
    worker.run()
