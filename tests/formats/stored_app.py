"""The graphs whose paused threads the files in this folder hold.

`python -m formats.stored_app VERSION`, from `tests/`, writes the files of a new format version.
"""

import operator
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, TypedDict

from stepwell.func import entrypoint, task
from stepwell.graph import START, StateGraph
from stepwell.types import Command, Send, interrupt

FOLDER = Path(__file__).parent
ORDER = {"configurable": {"thread_id": "order", "thread_owner": "shop"}, "metadata": {"team": "eu"}}
QUOTE = {"configurable": {"thread_id": "quote"}}


@dataclass
class Invoice:
    total: Decimal
    issued: datetime
    tags: frozenset


INVOICE = Invoice(Decimal("19.90"), datetime(2027, 1, 4, tzinfo=UTC), frozenset({("vat", 19)}))
LINES = [f"line {n} of an order that is long enough to be stored as changes" for n in range(40)]


class Order(TypedDict):
    invoice: Invoice
    log: Annotated[list, operator.add]


def order_graph(saver, ran):
    """Pauses with a half-reached join, a finished sibling and a subgraph at its second question."""

    def logs(word):
        return lambda state: ran.append(word) or {"log": [word]}

    def ask(state):
        return {"log": [interrupt("pack?"), interrupt("ship?")]}

    review = StateGraph(Order).add_sequence([("check", logs("checked")), ask])
    builder = StateGraph(Order).add_node("review", review.add_edge(START, "check").compile())
    builder.add_node("line", lambda state: {"log": [LINES[len(state["log"])]]})
    for name in ("bill", "notify", "close"):
        builder.add_node(name, logs(name))
    builder.add_edge(START, "line").add_edge(["bill", "review"], "close")
    builder.add_conditional_edges(
        "line", lambda s: "line" if len(s["log"]) < len(LINES) else "bill"
    )
    builder.add_conditional_edges("bill", lambda s: ["notify", Send("review", {"log": []})])
    return builder.compile(saver, name="orders")


def quote_flow(saver, ran):
    @task
    def price(item):
        ran.append(item)
        return len(item)

    @entrypoint(checkpointer=saver)
    def quote(item):
        return price(item).result(), interrupt("buy?")

    return quote


def fill(saver, store):
    graph = order_graph(saver, [])
    graph.invoke({"invoice": INVOICE}, ORDER)
    graph.invoke(Command(resume="packed"), ORDER)
    quote_flow(saver, []).invoke("lamp", QUOTE)
    store.put(("shop", "settings"), "tax", {"rate": 19})


def write_files(version):
    from servers import PostgresCluster

    from stepwell.checkpoint.postgres import PostgresSaver
    from stepwell.checkpoint.sqlite import SqliteSaver
    from stepwell.store.postgres import PostgresStore
    from stepwell.store.sqlite import SqliteStore

    file = FOLDER / f"format-{version}.sqlite"
    if file.exists():
        sys.exit(f"{file} exists, and a released format's files never change.")
    with (
        SqliteSaver.from_conn_string(str(file)) as saver,
        SqliteStore.from_conn_string(str(file)) as store,
    ):
        fill(saver, store)
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    for leftover in FOLDER.glob(f"{file.name}?*"):
        leftover.unlink()
    with PostgresCluster() as cluster, cluster.database() as dsn:
        with (
            PostgresSaver.from_conn_string(dsn) as saver,
            PostgresStore.from_conn_string(dsn) as store,
        ):
            fill(saver, store)
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", dsn]
        dump = subprocess.check_output(command, text=True).splitlines()
    statements = [line for line in dump if line and not line.startswith(("--", "\\"))]
    file.with_suffix(".sql").write_text("\n".join(statements) + "\n")


if __name__ == "__main__":
    from formats import stored_app  # Classes are stored under the name of their module.

    stored_app.write_files(int(sys.argv[1]))
