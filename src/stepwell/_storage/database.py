"""A SQL database as savers and Stores see it, whichever driver reaches it.

Statements use `?` or `:name` for parameters, and `@items` for the table `stepwell_items`. Any
method may be called from any thread. Driver errors come out as `StorageError`.
"""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, Final, Literal, Protocol, TypeVar

from stepwell._storage import forks
from stepwell._storage.sealing import Sealer
from stepwell.errors import FormatVersionError, StorageError

T = TypeVar("T")
Params = Sequence[Any] | Mapping[str, Any]
Migrations = Sequence[Sequence[str]]
"""The statements of each version in turn. Only ever append to such a list."""

LOCK_WAIT: Final = 60.0
"""Seconds to wait for a connection or for SQLite's write lock."""


class Unreachable(StorageError):
    """The connection was lost, so a write may or may not have been committed."""


class Session(Protocol):
    """One connection."""

    connection: Any

    def query(self, sql: str, params: Params = ()) -> list[Any]: ...
    def execute(self, sql: str, params: Params = ()) -> int: ...
    def executemany(self, sql: str, params: Iterable[Params]) -> None: ...


class Pool:
    """Up to `size` sessions, opened on demand. It runs no thread, so it can outlive a fork."""

    def __init__(self, connect: Callable[[], Any], size: int) -> None:
        self.connect, self.size = connect, size
        self.idle: list[Any] = []
        self.closed = False
        self._open_slots()
        forks.reset_after_fork(self)

    def _open_slots(self) -> None:
        self.slots: SimpleQueue[None] = SimpleQueue()
        for _ in range(self.size):
            self.slots.put(None)

    def take(self) -> Any:
        try:
            self.slots.get(timeout=LOCK_WAIT)
        except Empty:
            raise StorageError(f"No database connection came free in {LOCK_WAIT:g} s.") from None
        try:
            if self.closed:
                raise StorageError("The database has been closed.")
            try:
                return self.idle.pop()
            except IndexError:
                pass
            return self.connect()
        except BaseException:
            self.slots.put(None)
            raise

    def give(self, session: Any) -> None:
        try:
            if session.is_reusable() and not self.closed:
                self.idle.append(session)
            else:
                session.close()
        finally:
            self.slots.put(None)

    def close_idle(self) -> None:
        while True:
            try:
                session = self.idle.pop()
            except IndexError:
                return
            session.close()

    def close(self) -> None:
        self.closed = True
        self.close_idle()

    def reset_after_fork(self) -> None:
        # Closing the parent's connections, even by collecting them, could end them for it too.
        _inherited.extend(self.idle)
        self.idle = []
        self._open_slots()


_inherited: list[Any] = []

_shared: ContextVar[dict[object, Session] | None] = ContextVar("stepwell_transaction", default=None)
"""Inside a transactional task: its session, under the identity of its database."""


class Database(ABC):
    dialect: Literal["sqlite", "postgres"]
    now: str
    """A SQL expression for the time in Unix seconds."""
    driver_error: type[Exception]
    readers: Pool
    writers: Pool
    lenders: Pool
    """For transactions that stay open while a task runs."""
    location: object
    """Equal for objects that were pointed at the same tables. Known without connecting."""
    blocks = True
    in_memory = False
    read_only = False

    @property
    @abstractmethod
    def identity(self) -> object:
        """Equal for objects that reach the same database."""

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """The columns of a table, which may be written `@name`. Empty if there is none."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what traces of deleted rows the database lets a client remove."""

    @abstractmethod
    def explain(self, error: Exception) -> StorageError:
        """A driver's error as the user should see it."""

    @abstractmethod
    def _transact(self, session: Any, work: Callable[[Session], T], durable: bool) -> T: ...

    @abstractmethod
    def _lend(self, session: Any) -> AbstractContextManager[object]:
        """A transaction that the code inside cannot end."""

    def _lock_schema(self, session: Session) -> None:  # noqa: B027
        """Keep other migrations out until the transaction ends."""

    def _pause_before_retry(self, error: Exception, tries: int, waited: float) -> float | None:
        return None

    # Statements

    def check_writable(self) -> None:
        if self.read_only:
            raise StorageError("The database was opened for reading only.")

    @property
    def joined(self) -> bool:
        """Whether calls from here are part of a transactional task's transaction."""
        return self._joined() is not None

    def query(self, sql: str, params: Params = ()) -> list[Any]:
        rows: list[Any] = self.run(self.readers, lambda session: session.query(sql, params))
        return rows

    def execute(self, sql: str, params: Params = (), *, repeatable: bool = True) -> int:
        """One durable write, giving the number of rows changed."""
        return self.transact(lambda session: session.execute(sql, params), repeatable=repeatable)

    def update_each(self, sql: str, params: Sequence[Params]) -> None:
        """Many repeatable writes at once, which a power cut may undo."""
        self.transact(lambda s: s.executemany(sql, params), repeatable=True, durable=False)

    def transact(
        self, work: Callable[[Session], T], *, repeatable: bool = False, durable: bool = True
    ) -> T:
        """Run `work` in a write transaction, again if that is known to have been rolled back.

        If the connection is lost during COMMIT, only `repeatable` work is run again.
        """
        if (joined := self._joined()) is not None:
            return self._retry(self.writers, work, joined)
        if repeatable:
            return self._retry(self.writers, lambda s: self._transact(s, work, durable), None)
        committing = False

        def marked(session: Session) -> T:
            nonlocal committing
            result = work(session)
            committing = True
            return result

        def attempt(session: Session) -> T:
            nonlocal committing
            committing = False
            try:
                return self._transact(session, marked, durable)
            except self.driver_error as error:
                if committing:
                    raise self.explain(error) from None
                raise

        return self._retry(self.writers, attempt, None)

    def run(self, pool: Pool, work: Callable[[Any], T]) -> T:
        """Run `work` on a connection in autocommit mode, again on another if that one is lost."""
        return self._retry(pool, work, self._joined())

    def _retry(self, pool: Pool, work: Callable[[Any], T], joined: Session | None) -> T:
        tries, since = 0, 0.0
        while True:
            try:
                if joined is not None:
                    return work(joined)
                session = pool.take()
                try:
                    return work(session)
                finally:
                    pool.give(session)
            except self.driver_error as error:
                tries, since = tries + 1, since or time.monotonic()
                pause = self._pause_before_retry(error, tries, time.monotonic() - since)
                if pause is None or joined is not None:
                    raise self.explain(error) from None
            time.sleep(pause)

    # Transactional tasks

    def _joined(self) -> Session | None:
        shared = _shared.get()
        session = shared.get(self.identity) if shared else None
        return None if session is None else self._adopt(session)

    def _adopt(self, session: Session) -> Session:
        """Another object's session, made to find this object's tables."""
        return session

    @contextmanager
    def shared_transaction(self) -> Iterator[Session]:
        """A transaction that every call on this database from the current context joins."""
        if self.joined:
            raise StorageError("A transactional task cannot start another transaction.")
        identity = self.identity
        session = self._take_live_session()
        shared: dict[object, Session] = {identity: session}
        token = _shared.set(shared)
        in_task = False
        try:
            with self._lend(session):
                in_task = True
                yield session
                in_task = False
        except self.driver_error as error:
            if in_task and not getattr(session.connection, "broken", False):
                raise  # The task's own SQL failed: its caller may well catch that by type.
            raise self.explain(error) from None
        finally:
            shared.clear()  # Copies of the context may outlive the transaction.
            _shared.reset(token)
            self.lenders.give(session)

    def _take_live_session(self) -> Any:
        self.run(self.lenders, lambda session: session.query("SELECT 1"))
        try:
            return self.lenders.take()
        except self.driver_error as error:
            raise self.explain(error) from None

    # Migrations

    def migrate(self, component: str, migrations: Migrations, sealer: Sealer | None = None) -> None:
        """Bring a component's tables up to date, and check that `sealer` has the right key."""

        def upgrade(session: Session) -> Any:
            self._lock_schema(session)
            session.execute(
                "CREATE TABLE IF NOT EXISTS @versions"
                " (component TEXT PRIMARY KEY, version INTEGER NOT NULL, key_check BYTEA)"
            )
            check = (sealer or Sealer()).seal(b"", component)
            session.execute(
                "INSERT INTO @versions VALUES (?, 0, ?) ON CONFLICT DO NOTHING", (component, check)
            )
            version, check = session.query(_VERSION, (component,))[0]
            for statements in migrations[version:]:
                for statement in statements:
                    session.execute(statement)
            version = max(version, len(migrations))
            session.execute(
                "UPDATE @versions SET version = ? WHERE component = ?", (version, component)
            )
            return version, check

        found = self.query(_VERSION, (component,)) if self.columns("@versions") else None
        version, check = found[0] if found else (0, b"")
        if version < len(migrations):
            if self.read_only:
                raise self._unreadable(component, version)
            version, check = self.transact(upgrade, repeatable=True)
        if version > len(migrations):
            raise FormatVersionError(
                f"This database has {component} format {version}, from a newer stepwell; this one "
                f"knows formats up to {len(migrations)}. Upgrade stepwell."
            )
        if sealer is not None:
            sealer.unseal(check, component)

    def _unreadable(self, component: str, version: int) -> FormatVersionError:
        if version:
            return FormatVersionError(
                f"This database has the older {component} format {version}. Call setup() on it."
            )
        hint = " It has LangGraph's; copy them with `stepwell import`." * self.has_langgraph()
        return FormatVersionError(f"This database has no stepwell {component} tables.{hint}")

    def has_langgraph(self) -> bool:
        return {"thread_id", "checkpoint_id"} <= set(self.columns("checkpoints"))

    def mark_key(self, component: str, sealer: Sealer) -> None:
        """Record that all of a component's rows are now sealed with the sealer's first key."""
        self.execute(
            "UPDATE @versions SET key_check = ? WHERE component = ?",
            (sealer.seal(b"", component), component),
        )

    def close(self) -> None:
        for pool in (self.readers, self.lenders, self.writers):
            pool.close()


_VERSION: Final = "SELECT version, key_check FROM @versions WHERE component = ?"
