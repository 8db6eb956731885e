"""Times `stepwell import` on databases that LangGraph has just written.

python bench/importing.py [--postgres DSN] [--messages 400 1200] [--threads 1000] [--items 5000]
"""

from __future__ import annotations

import argparse
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.messages import AIMessage, HumanMessage

from stepwell._importer.copying import copy_thread, open_source
from stepwell._importer.items import copy_items


class Row(NamedTuple):
    backend: str
    case: str
    count: int
    """Checkpoints, or items."""
    seconds: float
    again: float
    """Seconds for a second run, which finds nothing new."""


def _open(package: str, kind: str, target: str) -> Any:
    database = "Postgres" if target.startswith("postgres") else "Sqlite"
    name = database + ("Saver" if kind == "checkpoint" else "Store")
    cls = getattr(import_module(f"{package}.{kind}.{database.lower()}"), name)
    return cls.from_conn_string(target)


def _chat(package: str, saver: Any, *, is_delta: bool = False, asks: bool = False) -> Any:
    graph, types = import_module(f"{package}.graph"), import_module(f"{package}.types")
    reducer = graph.add_messages
    if is_delta:
        delta = import_module(f"{package}.channels").DeltaChannel
        reducer = delta(lambda value, writes: value + [m for write in writes for m in write])

    def reply(state: Any) -> Any:
        return {"messages": [AIMessage(types.interrupt("Send?") if asks else "answer " * 100)]}

    builder = graph.StateGraph(TypedDict("Chat", {"messages": Annotated[list, reducer]}))
    return builder.add_node(reply).add_edge(graph.START, "reply").compile(saver)


def _threads(target: str, build: Callable[..., Any], threads: int, turns: int) -> Iterator[int]:
    """Fills the database, then imports it each time it is advanced."""
    with _open("langgraph", "checkpoint", target) as saver:
        saver.setup()
        graph = build("langgraph", saver)
        for number in range(threads * turns):
            config = {"configurable": {"thread_id": str(number % threads)}}
            graph.invoke({"messages": [HumanMessage(f"question {number} " * 10)]}, config)
    with _open("stepwell", "checkpoint", target) as saver:
        graphs = [build("stepwell", saver)]
        yield 0
        while True:
            with open_source(target, target.startswith("postgres"), graphs) as source:
                done = [copy_thread(source, saver, graphs, name) for name in source.thread_ids()]
            if refused := [outcome for outcome in done if outcome.status == "refused"]:
                raise RuntimeError(refused[0].reason)
            yield sum(outcome.checkpoints for outcome in done)


def _items(target: str, count: int) -> Iterator[int]:
    put = import_module("langgraph.store.base").PutOp
    with _open("langgraph", "store", target) as store:
        store.setup()
        for start in range(0, count, 500):
            numbers = range(start, min(start + 500, count))
            store.batch(
                [put(("user", str(n // 10)), str(n), {"text": "fact " * 40}) for n in numbers]
            )
    with _open("stepwell", "store", target) as store:
        yield 0
        while True:
            with open_source(target, target.startswith("postgres"), []) as source:
                yield sum(outcome.status == "imported" for outcome in copy_items(source, store))


@contextmanager
def _database(dsn: str | None) -> Iterator[str]:
    if dsn is None:
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/bench.db"
        return
    import psycopg

    name = f"import_{uuid.uuid4().hex}"
    with psycopg.connect(dsn, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{dsn}{'&' if '?' in dsn else '?'}dbname={name}"
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def run(
    dsn: str | None = None, messages: Sequence[int] = (400,), threads: int = 1000, items: int = 5000
) -> Iterator[Row]:
    """On PostgreSQL if `dsn`, a URL, is given, and otherwise on SQLite."""
    cases: dict[str, Callable[[str], Iterator[int]]] = {}
    for size in messages:
        for name, build in ("", _chat), (", DeltaChannel", partial(_chat, is_delta=True)):
            case = partial(_threads, build=build, threads=1, turns=size // 2)
            cases[f"chat of {size:,} messages{name}"] = case
    paused = partial(_threads, build=partial(_chat, asks=True), threads=threads, turns=1)
    cases[f"{threads:,} paused threads"] = paused
    cases[f"{items:,} Store items"] = partial(_items, count=items)
    for name, case in cases.items():
        with _database(dsn) as target:
            rounds: Any = case(target)
            marks = [(next(rounds), time.perf_counter()) for _ in range(3)]
            rounds.close()
        (_, start), (count, first), (_, second) = marks
        yield Row("postgres" if dsn else "sqlite", name, count, first - start, second - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", metavar="DSN")
    parser.add_argument("--messages", type=int, nargs="*", default=[400])
    parser.add_argument("--threads", type=int, default=1000)
    parser.add_argument("--items", type=int, default=5000)
    options = parser.parse_args()
    for row in run(options.postgres, options.messages, options.threads, options.items):
        print(
            f"{row.case:40}{row.count:8,}{row.seconds:8.2f} s   again {row.again:.2f} s", flush=True
        )


if __name__ == "__main__":
    main()
