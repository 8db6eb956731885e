"""Times the Stores beside LangGraph's, with default settings on both sides.

    python bench/store.py [--sizes 1000 100000] [--backends memory sqlite postgres] [--dsn URL]

PostgreSQL needs pgvector and a role that may create databases. Without --dsn, a throwaway server
is started as for the tests.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import random
import sqlite3
import statistics
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psycopg

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from servers import PostgresCluster, PostgresServer

BACKENDS = ("memory", "sqlite", "postgres")
SIZES = (1_000, 100_000)
LIBRARIES = ("stepwell", "langgraph")
ITEMS_PER_USER = 100
DIMS = 384
ROUNDS = 5
HEADER = """\
| Backend | Items | Case | stepwell, µs | LangGraph, µs | Speed-up | Bare commit, µs |
|---|--:|---|--:|--:|--:|--:|"""


class Row(NamedTuple):
    """Median seconds per call. None where a library could not run the case."""

    backend: str
    items: int
    case: str
    stepwell: float
    langgraph: float | None
    bare_commit: float | None = None


# The data


@cache
def _basis() -> Any:
    return np.random.default_rng(0).standard_normal((24, DIMS))


def _vector(text: str) -> list[float]:
    """Like a real model's, these vectors vary in far fewer directions than they have numbers."""
    return (
        np.random.default_rng(zlib.crc32(text.encode())).standard_normal(24) @ _basis()
    ).tolist()


QUERIES = {f"question {n}": _vector(f"question {n}") for n in range(50)}


def embed(texts: list[str]) -> list[list[float]]:
    return [QUERIES.get(text) or _vector(text) for text in texts]


def item(n: int) -> tuple[tuple[str, ...], str, dict[str, Any]]:
    value = {
        "text": f"Note {n}: the user prefers short answers and is planning a trip in the spring.",
        "topic": f"topic-{n % 200}",
        "rank": n % 1000,
        "tags": ["chat", "preference"],
        "source": {"channel": "web", "verified": n % 2 == 0},
    }
    return ("users", f"u{n // ITEMS_PER_USER}"), f"note-{n}", value


def cases(size: int, indexed: bool) -> dict[str, Callable[[Any], Callable[[], object]]]:
    """For each case, a function from a Store to the call that is timed."""
    rng = random.Random(0)
    known = [item(rng.randrange(size)) for _ in range(500)]
    questions = list(zip(known, QUERIES, strict=False))

    def over(inputs: Sequence[Any], call: Callable[..., object]) -> Callable[[Any], Any]:
        def prepare(store: Any) -> Callable[[], object]:
            stream = itertools.cycle(inputs)
            return lambda: call(store, *next(stream))

        return prepare

    def rewrite(store: Any, namespace: tuple[str, ...], key: str, value: dict[str, Any]) -> None:
        store.put(namespace, key, {**value, "text": f"Changed at {time.time()}"})

    if indexed:
        return {
            "vector search, all": over(questions, lambda s, _, q: s.search(("users",), query=q)),
            "vector search, one user": over(questions, lambda s, at, q: s.search(at[0], query=q)),
            "put with an embedding": over(known, rewrite),
            "put, then vector search, one user": over(
                questions, lambda s, at, q: (rewrite(s, *at), s.search(at[0], query=q))
            ),
        }
    return {
        "get": over(known, lambda s, ns, key, _: s.get(ns, key)),
        "filter, one user": over(
            known, lambda s, ns, _, value: s.search(ns, filter={"topic": value["topic"]})
        ),
        "filter, all": over(
            known, lambda s, *at: s.search(("users",), filter={"topic": at[2]["topic"]})
        ),
        "filter, all, one match": over(
            known, lambda s, *at: s.search(("users",), filter={"text": at[2]["text"]})
        ),
        "range filter, all": over(
            known, lambda s, *_: s.search(("users",), filter={"rank": {"$gte": 995}})
        ),
        "put": over(known, rewrite),
    }


# The Stores


@contextmanager
def address(backend: str, server: Any) -> Iterator[str]:
    if backend == "postgres":
        with server.database() as dsn:
            yield dsn
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/store.db"


def open_store(stack: ExitStack, library: str, backend: str, place: str, index: Any) -> Any:
    module = importlib.import_module(f"{library}.store.{backend}")
    if backend == "memory":
        return module.InMemoryStore(index=index)
    kind = module.SqliteStore if backend == "sqlite" else module.PostgresStore
    needs_extension = index and (library, backend) == ("langgraph", "sqlite")
    if needs_extension and not hasattr(sqlite3.Connection, "enable_load_extension"):
        try:
            import pysqlite3
        except ImportError:
            return None
        connection = pysqlite3.connect(place, isolation_level=None, check_same_thread=False)
        store = kind(stack.enter_context(closing(connection)), index=index)
    else:
        store = stack.enter_context(kind.from_conn_string(place, index=index))
    store.setup()
    return store


@contextmanager
def bulk_load(dsn: str) -> Iterator[None]:
    """Builds HNSW indexes after loading, which is quicker, and leaves the tables vacuumed."""
    with psycopg.connect(dsn, autocommit=True) as connection:
        found = "SELECT indexname, indexdef FROM pg_indexes WHERE indexdef LIKE '%USING hnsw%'"
        indexes = connection.execute(found).fetchall()
        for name, _ in indexes:
            connection.execute(f"DROP INDEX {name}")
        yield
        connection.execute("SET maintenance_work_mem = '1GB'")
        connection.execute("SET max_parallel_maintenance_workers = 0")
        for _, definition in indexes:
            connection.execute(definition)
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")


def filled(stack: ExitStack, library: str, backend: str, size: int, index: Any, server: Any) -> Any:
    place = stack.enter_context(address(backend, server))
    store = open_store(stack, library, backend, place, index)
    if store is None:
        return None
    put = importlib.import_module(f"{library}.store.base").PutOp
    with bulk_load(place) if backend == "postgres" else ExitStack():
        for start in range(0, size, 500):
            store.batch([put(*item(n)) for n in range(start, min(size, start + 500))])
    return store


def bare_commit(stack: ExitStack, backend: str, server: Any) -> Callable[[], object]:
    """The least that a durable write costs: one changed row in a table of one."""
    place = stack.enter_context(address(backend, server))
    connection: Any
    if backend == "sqlite":
        connection = stack.enter_context(closing(sqlite3.connect(place, isolation_level=None)))
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    else:
        connection = stack.enter_context(psycopg.connect(place, autocommit=True))
    connection.execute("CREATE TABLE counter AS SELECT 0 AS n")
    return lambda: connection.execute("UPDATE counter SET n = n + 1")


# Timing


def race(calls: Sequence[Callable[[], object] | None]) -> list[Any]:
    """The median seconds of each call. They take turns, so that they share the machine's moods."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            deadline = time.perf_counter() + 0.1
            while call and (start := time.perf_counter()) < deadline:
                call()
                times.append(time.perf_counter() - start)
    return [statistics.median(times) if times else None for times in samples]


def measure(backend: str, size: int, indexed: bool, server: Any = None) -> list[Row]:
    index = {"dims": DIMS, "embed": embed, "fields": ["text"]} if indexed else None
    rows = []
    with ExitStack() as stack:
        stores = [
            filled(stack, name, backend, size, index and {**index}, server) for name in LIBRARIES
        ]
        for case, prepare in cases(size, indexed).items():
            calls = [store and prepare(store) for store in stores]
            if case == "put" and backend != "memory":
                calls.append(bare_commit(stack, backend, server))
            rows.append(Row(backend, size, case, *race(calls)))
    return rows


def run(
    backends: Sequence[str] = BACKENDS, sizes: Sequence[int] = SIZES, dsn: str | None = None
) -> Iterator[Row]:
    with ExitStack() as stack:
        server = None
        if "postgres" in backends:
            server = PostgresServer(dsn) if dsn else stack.enter_context(PostgresCluster())
        for backend, size, indexed in itertools.product(backends, sizes, (False, True)):
            yield from measure(backend, size, indexed, server)


def describe(row: Row) -> str:
    times = [f"{seconds * 1e6:,.1f}" if seconds else "" for seconds in row[3:]]
    ratio = f"{row.langgraph / row.stepwell:.1f}x" if row.langgraph else ""
    cells = [row.backend, f"{row.items:,}", row.case, *times[:2], ratio, times[2]]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--dsn")
    options = parser.parse_args()
    print(HEADER)
    for row in run(options.backends, options.sizes, options.dsn):
        print(describe(row), flush=True)


if __name__ == "__main__":
    main()
