"""PostgreSQL through psycopg 3. Nothing relies on session state, so PgBouncer may be in between."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Final, TypeVar
from weakref import finalize

from stepwell._storage.database import Database, Params, Pool, Session, Unreachable
from stepwell.errors import CorruptDataError, StorageError

try:
    import psycopg
except ImportError as missing:
    raise ImportError("PostgreSQL needs: pip install 'stepwell[postgres]'") from missing

from psycopg.rows import tuple_row

from stepwell._storage.postgres_source import Source

T = TypeVar("T")

RETRY_SECONDS: Final = 30.0
_MIGRATION_LOCK: Final = int.from_bytes(b"stepwell")
_KEPT_CURSORS: Final = 32
_IDLE: Final = psycopg.pq.TransactionStatus.IDLE
_OUTAGES: Final = ("08", "57P", "53300", "25P03")
"""Lost connections, shutdowns, too many clients, and sessions ended for idling."""
_CONFLICTS: Final = ("40001", "40P01")
_DAMAGE: Final = ("XX001", "XX002")

_MARKS: Final = re.compile(r"@(?=[a-z])|\?|%|(?<![:\w]):([a-z_]+)")


@functools.lru_cache(maxsize=1024)
def _translate(sql: str, prefix: str) -> bytes:
    plain = {"@": prefix.replace("%", "%%"), "?": "%s", "%": "%%"}
    return _MARKS.sub(lambda mark: plain.get(mark[0]) or f"%({mark[1]})s", sql).encode()


def _state(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""


def _is_outage(error: Exception) -> bool:
    state = _state(error)
    return state.startswith(_OUTAGES) if state else isinstance(error, psycopg.OperationalError)


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _prefix(schema: str | None) -> str:
    if schema is None:
        return "stepwell_"
    # A dollar sign could end the quoted body of a function that names the schema.
    if not 0 < len(schema.encode()) < 64 or "\0" in schema or "$" in schema:
        raise ValueError(f"A schema name must be 1 to 63 bytes long, without NUL or $: {schema!r}")
    return f"{_quote(schema)}.stepwell_"


class _Session:
    def __init__(self, connection: psycopg.Connection[Any], prefix: str) -> None:
        self.connection, self.prefix = connection, prefix
        self._cursors: dict[str, psycopg.Cursor[Any]] = {}
        """By statement, since a cursor looks its adapters up anew when its statement changes."""
        self._last_long = ""

    def cursor_for(self, sql: str) -> psycopg.Cursor[Any]:
        if (cursor := self._cursors.get(sql)) is None:
            if len(self._cursors) == _KEPT_CURSORS:
                self._cursors.clear()
            cursor = self._cursors[sql] = psycopg.Cursor(self.connection, row_factory=tuple_row)
        return cursor

    def query(self, sql: str, params: Params = ()) -> list[Any]:
        statement = _translate(sql, self.prefix)
        rows = self.cursor_for(sql).execute(statement, params, binary=True).fetchall()
        if len(rows) > 1 and sql != self._last_long:  # A cursor holds on to its last result.
            self._cursors.pop(self._last_long, None)
            self._last_long = sql
        return rows

    def execute(self, sql: str, params: Params = ()) -> int:
        return self.cursor_for(sql).execute(_translate(sql, self.prefix), params).rowcount

    def executemany(self, sql: str, params: Iterable[Params]) -> None:
        self.cursor_for(sql).executemany(_translate(sql, self.prefix), params)

    def is_reusable(self) -> bool:
        return self.connection.pgconn.transaction_status == _IDLE

    def close(self) -> None:
        self.connection.close()


class _BorrowingPool(Pool):
    """Borrows from the caller's pool, except in a forked child, where that pool is unusable."""

    def __init__(self, theirs: Any, connect: Callable[[], Any], schema: str | None) -> None:
        super().__init__(connect, theirs.max_size)
        self.theirs, self.prefix = theirs, _prefix(schema)
        self._autocommit: dict[int, bool] = {}

    def take(self) -> Any:
        if self.theirs is None:
            return super().take()
        if self.theirs.closed:
            raise StorageError("The connection pool is not open.")
        connection = self.theirs.getconn()
        self._autocommit[id(connection)], connection.autocommit = connection.autocommit, True
        return _Session(connection, self.prefix)

    def give(self, session: Any) -> None:
        if self.theirs is None:
            return super().give(session)
        autocommit = self._autocommit.pop(id(session.connection))
        if session.is_reusable():
            session.connection.autocommit = autocommit
        self.theirs.putconn(session.connection)

    def reset_after_fork(self) -> None:
        super().reset_after_fork()
        self._parents, self.theirs = self.theirs, None


def _connect(source: Source, schema: str | None) -> _Session:
    connection, default_schema = source.connect()
    return _Session(connection, _prefix(schema or default_schema))


class PostgresDatabase(Database):
    dialect = "postgres"
    now = "date_part('epoch', clock_timestamp())"
    driver_error = psycopg.Error

    def __init__(
        self, target: Any, schema: str | None, read_only: bool, retry_seconds: float
    ) -> None:
        _prefix(schema)  # Refuses a bad name now, not on first use.
        self.schema, self.read_only, self.retry_seconds = schema, read_only, retry_seconds
        self._source = Source(target)
        self.location = (self._source.location, schema or self._source.default_schema)
        self._identity: object = None
        connect = functools.partial(_connect, self._source, schema)
        if self._source.pool is None:
            self.readers = self.writers = Pool(connect, 8)
        else:
            self.readers = self.writers = _BorrowingPool(self._source.pool, connect, schema)
        # Apart from the rest, so that long tasks cannot starve commits and heartbeats.
        self.lenders = Pool(connect, 16)
        for pool in (self.readers, self.lenders):
            finalize(self, pool.close).atexit = False

    @property
    def identity(self) -> object:
        if self._identity is None:
            sql = "SELECT system_identifier, current_database()::text FROM pg_control_system()"
            self._identity = self._retry(self.readers, lambda session: session.query(sql)[0], None)
        return self._identity

    def _adopt(self, session: Session) -> Session:
        return _Session(session.connection, _prefix(self.schema or self._source.default_schema))

    def columns(self, table: str) -> list[str]:
        def look(session: _Session) -> list[Any]:
            sql = "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(?)"
            return session.query(sql, (table.replace("@", session.prefix, 1),))

        return [name for (name,) in self.run(self.readers, look)]

    def execute(self, sql: str, params: Params = (), *, repeatable: bool = True) -> int:
        if not repeatable:
            return super().execute(sql, params, repeatable=False)
        self.check_writable()
        changed: int = self.run(self.writers, lambda session: session.execute(sql, params))
        return changed

    def update_each(self, sql: str, params: Sequence[Params]) -> None:
        # With no BEGIN, a process that freezes between statements leaves no row locked.
        self.run(self.writers, lambda session: session.executemany(sql, params))

    def _transact(self, session: _Session, work: Callable[[Session], T], durable: bool) -> T:
        with self._lend(session):
            return work(session)

    def _lend(self, session: _Session) -> AbstractContextManager[object]:
        self.check_writable()
        return session.connection.transaction()

    def _lock_schema(self, session: Session) -> None:
        if not self.joined:  # Whatever the default, see what the lock's last holder committed.
            session.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        session.query(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the role may lack.
        exists = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
        if self.schema is not None and not session.query(exists, (self.schema,)):
            session.connection.execute(f"CREATE SCHEMA {_quote(self.schema)}")

    def scrub(self) -> None:
        """Dead rows are autovacuum's to remove."""

    def _pause_before_retry(self, error: Exception, tries: int, waited: float) -> float | None:
        outage = _is_outage(error)
        if waited >= self.retry_seconds or not (outage or _state(error) in _CONFLICTS):
            return None
        if self._source.has_never_answered():
            return None  # Far more likely a wrong address or password than an outage.
        if outage:
            self.readers.close_idle()
            self.lenders.close_idle()
        return min(0.5, 0.005 * (tries - 1) ** 2)

    def explain(self, error: Exception) -> StorageError:
        # Only the first line: the details of a server's error may quote a row.
        text = self._source.without_password(str(error).strip().partition("\n")[0])
        if _state(error) in _DAMAGE:
            return CorruptDataError(f"PostgreSQL reports damaged data: {text}")
        if _is_outage(error):
            return Unreachable(f"PostgreSQL cannot be reached: {text}")
        return StorageError(f"PostgreSQL failed: {text}")


def open_postgres(
    target: Any,
    schema: str | None = None,
    *,
    read_only: bool = False,
    retry_seconds: float = RETRY_SECONDS,
) -> PostgresDatabase:
    """Open a connection string, or the database that a psycopg connection or pool reaches."""
    return PostgresDatabase(target, schema, read_only, retry_seconds)
