"""A LangGraph database, on a connection that cannot write.

Checkpoints and items come from LangGraph's savers and stores. SQL supplies only what they do not
offer: the lists of ids, the path of each task, and when an item expires.
"""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import Any, Final, NamedTuple

from stepwell._importer.real import langgraph
from stepwell._importer.values import Deserializer

_PAGE: Final = 32
"""Checkpoints held at once. Each has the whole state."""

Address = tuple[str, str]


class Catalog(NamedTuple):
    """What a thread has, without any of its values."""

    thread_id: str
    checkpoints: list[tuple[str, str, str | None]]
    """`(id, ns, parent id)`, oldest first."""
    paths: dict[tuple[str, str], set[str]]
    """By checkpoint id and task id."""
    fingerprint: bytes
    """Changes whenever LangGraph writes to the thread."""


class Source:
    def __init__(self, target: str, is_postgres: bool, values: Deserializer) -> None:
        self.values, self.is_postgres = values, is_postgres
        serde: Any = values
        if os.environ.get("LANGGRAPH_AES_KEY"):
            encrypted = langgraph("checkpoint.serde.encrypted").EncryptedSerializer
            serde = encrypted.from_pycryptodome_aes(values)
        self._searched: dict[str, dict[str, Any]] = {}
        self.connection: Any
        self.outages: tuple[type[Exception], ...]
        """Errors that are the database's fault, and not one thread's."""
        if is_postgres:
            self._open_postgres(target, serde)
        else:
            self._open_sqlite(target, serde)
        self.has_threads = "checkpoint_ns" in self.columns("checkpoints")
        self.has_items = {"prefix", "key", "ttl_minutes"} <= set(self.columns("store"))
        self.has_vectors = bool(self.columns("store_vectors"))
        if not (self.has_threads or self.has_items):
            self.close()
            raise ValueError("The source database has none of LangGraph's tables.")
        if self.has_threads and not is_postgres and "task_path" not in self.columns("writes"):
            # The saver would add this column to a file from one of its earlier releases.
            self.query("CREATE TEMP VIEW writes AS SELECT *, '' AS task_path FROM main.writes")

    def _open_postgres(self, dsn: str, serde: Any) -> None:
        saver = langgraph("checkpoint.postgres").PostgresSaver
        import psycopg

        self.connection = psycopg.connect(dsn, autocommit=True, prepare_threshold=None)
        self.outages = (psycopg.OperationalError, psycopg.ProgrammingError, psycopg.InterfaceError)
        self._begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        self._writes = "checkpoint_writes", "blob"
        self.saver = saver(self.connection, serde=serde)

    def _open_sqlite(self, path: str, serde: Any) -> None:
        saver = langgraph("checkpoint.sqlite").SqliteSaver
        if not os.path.isfile(path):
            raise ValueError(f"There is no SQLite file {path!r}.")
        uri = Path(path).resolve().as_uri() + "?mode=ro"
        self.connection = sqlite3.connect(
            uri, uri=True, timeout=60, isolation_level=None, check_same_thread=False
        )
        self.outages = (sqlite3.OperationalError,)
        self._begin, self._writes = "BEGIN", ("writes", "value")
        self.saver = saver(self.connection, serde=serde)
        self.saver.is_setup = True  # Or it would create and alter tables on first use.
        try:
            self.columns("checkpoints")
        except sqlite3.DatabaseError as error:
            self.close()
            raise ValueError(f"Cannot read {path!r} as a SQLite database: {error}.") from error

    def close(self) -> None:
        self.connection.close()

    def query(self, sql: str, *params: Any) -> list[Any]:
        sql = sql.replace("?", "%s") if self.is_postgres else sql
        return self.connection.execute(sql, params).fetchall()  # type: ignore[no-any-return]

    def columns(self, table: str) -> list[str]:
        sql = "SELECT name FROM pragma_table_info(?)"
        if self.is_postgres:
            sql = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?)"
        return [name for (name,) in self.query(sql, table)]

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads in the block see one moment, whatever LangGraph writes meanwhile."""
        self.connection.execute(self._begin)
        try:
            yield
        finally:
            self.values.forget()
            self.connection.rollback()

    def thread_ids(self) -> list[str]:
        if not self.has_threads:
            return []
        return sorted(name for (name,) in self.query("SELECT DISTINCT thread_id FROM checkpoints"))

    def catalog(self, thread_id: str) -> Catalog:
        checkpoints = self.query(
            "SELECT checkpoint_id, checkpoint_ns, parent_checkpoint_id FROM checkpoints"
            " WHERE thread_id = ?",
            thread_id,
        )
        # Questions, answers and errors have a negative index, and are the only rows rewritten.
        table, value = self._writes
        writes = self.query(
            f"SELECT checkpoint_id, task_id, idx, task_path, CASE WHEN idx < 0 THEN {value} END"
            f" FROM {table} WHERE thread_id = ?",
            thread_id,
        )
        checkpoints.sort(key=lambda row: row[:2])
        writes.sort(key=lambda row: row[:3])
        paths: dict[tuple[str, str], set[str]] = {}
        for checkpoint_id, task_id, _, path, _ in writes:
            paths.setdefault((checkpoint_id, task_id), set()).add(path)
        content = repr((checkpoints, [(*row[:3], row[4]) for row in writes])).encode()
        return Catalog(thread_id, checkpoints, paths, blake2b(content, digest_size=8).digest())

    def checkpoints(self, catalog: Catalog) -> Iterator[Any]:
        """The saver's tuples for all namespaces, oldest first."""
        listed, thread = catalog.checkpoints, {"configurable": {"thread_id": catalog.thread_id}}
        if len(listed) <= _PAGE:
            yield from sorted(self.saver.list(thread), key=lambda saved: saved.checkpoint["id"])
            return
        # Paging through the thread would have the database sort all of it for every page.
        for checkpoint_id, ns, _ in listed:
            yield self.checkpoint(catalog.thread_id, ns, checkpoint_id)

    def checkpoint(self, thread_id: str, ns: str, checkpoint_id: str | None = None) -> Any:
        place = {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
        return self.saver.get_tuple({"configurable": place})

    def items(self, addresses: Sequence[Address]) -> list[Any]:
        """The Store's items at these `(dotted namespace, key)`, with None for any that has gone."""
        ops = langgraph("store.base")
        if not self.is_postgres:
            store = langgraph("store.sqlite").SqliteStore(self.connection)
            store.is_setup = True
            gets = [ops.GetOp(_labels(prefix), key, refresh_ttl=False) for prefix, key in addresses]
            return store.batch(gets)  # type: ignore[no-any-return]
        # There a get is an UPDATE, even if it refreshes nothing. So whole namespaces are searched.
        held = self._searched = {prefix: self._searched.get(prefix, {}) for prefix, _ in addresses}
        if new := [prefix for prefix, items in held.items() if not items]:
            store = langgraph("store.postgres").PostgresStore(self.connection)
            searches = [ops.SearchOp(_labels(at), limit=2**31, refresh_ttl=False) for at in new]
            with self.snapshot():
                for prefix, found in zip(new, store.batch(searches), strict=True):
                    held[prefix] = {i.key: i for i in found if i.namespace == _labels(prefix)}
        return [held[prefix].get(key) for prefix, key in addresses]


def _labels(prefix: str) -> tuple[str, ...]:
    return tuple(prefix.split("."))
