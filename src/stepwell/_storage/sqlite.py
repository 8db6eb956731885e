"""SQLite through the standard library: one writing connection and a few readers, in WAL mode."""

from __future__ import annotations

import functools
import os
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Any, Final, TypeVar
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, finalize

from stepwell._storage.database import LOCK_WAIT, Database, Params, Pool, Session
from stepwell.errors import CorruptDataError, StorageError

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")

_WRITER_SETTINGS: Final = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
    "secure_delete = ON",
    "wal_autocheckpoint = 500",  # Overwriting a short log syncs faster than extending a long one.
    "journal_size_limit = 16777216",
)


@functools.lru_cache(maxsize=512)
def _translate(sql: str) -> str:
    return re.sub(r"@(?=[a-z])", "stepwell_", sql).replace(" BYTEA", " BLOB")


def _patiently(attempt: Callable[[], object], busy: type[Exception]) -> None:
    """Repeat a call that fails at once, instead of waiting, while another process has a lock."""
    deadline, pause = time.monotonic() + LOCK_WAIT, 0.00005
    while True:
        try:
            attempt()
            return
        except busy as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) & 255 != sqlite3.SQLITE_BUSY:
                raise
            if time.monotonic() > deadline:
                raise StorageError(f"The database stayed locked for {LOCK_WAIT:g} s.") from None
        time.sleep(pause)
        pause = min(pause * 2, 0.002)


class _Session:
    def __init__(self, connection: sqlite3.Connection, *, borrowed: bool = False) -> None:
        self.connection = connection
        self.cursor = connection.cursor()
        self.cursor.row_factory = None
        self.borrowed = borrowed
        self.durable = True
        self.lock_file: Any = None

    def query(self, sql: str, params: Params = ()) -> list[Any]:
        return self.cursor.execute(_translate(sql), params).fetchall()

    def execute(self, sql: str, params: Params = ()) -> int:
        return self.cursor.execute(_translate(sql), params).rowcount

    def executemany(self, sql: str, params: Iterable[Params]) -> None:
        self.cursor.executemany(_translate(sql), params)

    def lock(self) -> None:
        # Writers also take turns by a file of their own: SQLite before 3.51.3 can lose a commit
        # when one connection writes while another checkpoints, and its own waiting is coarse.
        if self.lock_file is not None:
            try:
                self._try_lock()
            except BlockingIOError:
                _patiently(self._try_lock, BlockingIOError)

    def _try_lock(self) -> None:
        fcntl.flock(self.lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def unlock(self) -> None:
        if self.lock_file is not None:
            fcntl.flock(self.lock_file, fcntl.LOCK_UN)

    def begin(self, durable: bool) -> None:
        if self.borrowed:
            self.connection.commit()
        elif durable is not self.durable:
            self.cursor.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.durable = durable
        self.lock()
        self.cursor.execute("BEGIN IMMEDIATE")

    def end(self) -> None:
        try:
            if self.connection.in_transaction:
                self.cursor.execute("ROLLBACK")
        finally:
            self.unlock()

    def is_reusable(self) -> bool:
        return True

    def close(self) -> None:
        if not self.borrowed:
            self.connection.close()
        if self.lock_file is not None:
            self.lock_file.close()


class _MemoryPool(Pool):
    def reset_after_fork(self) -> None:
        self._open_slots()  # The child has a copy of the database, and shares nothing.


def _create_private(path: str) -> None:
    # Closing a descriptor of a database that is open would drop its locks, so open only new files.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _connect(path: str, mode: str) -> sqlite3.Connection:
    uri = f"{Path(path).as_uri()}?mode={mode}"
    return sqlite3.connect(uri, LOCK_WAIT, isolation_level=None, check_same_thread=False, uri=True)


def _open_reader(path: str) -> _Session:
    # Only a connection that may write can remove the log files when it closes last.
    session = _Session(_connect(path, "rw" if os.access(path, os.W_OK) else "ro"))
    session.execute("PRAGMA query_only = ON")
    return session


def _open_writer(path: str, read_only: bool) -> _Session:
    if read_only:
        raise StorageError(f"{path} was opened for reading only.")
    session = _Session(_connect(path, "rw"))
    try:
        use_wal = functools.partial(session.query, "PRAGMA journal_mode = WAL")
        _patiently(use_wal, sqlite3.OperationalError)
        for setting in _WRITER_SETTINGS:
            session.query(f"PRAGMA {setting}")
        if sys.platform != "win32":
            flags, mode = os.O_CREAT | os.O_RDONLY, os.stat(path).st_mode & 0o666
            session.lock_file = open(os.open(f"{path}-lock", flags, mode), "rb", 0)  # noqa: SIM115
    except OSError as error:
        session.close()
        raise StorageError(f"Cannot open the lock file of {path}: {error.strerror}.") from None
    except BaseException:
        session.close()
        raise
    return session


def _close(*pools: Pool) -> None:
    for pool in pools:
        pool.close()


class SqliteDatabase(Database):
    dialect = "sqlite"
    now = "((julianday('now') - 2440587.5) * 86400.0)"
    driver_error = sqlite3.Error

    def __init__(self, name: str, identity: object, readers: Pool, writers: Pool) -> None:
        self.name, self.location = name, identity
        self.readers, self.writers, self.lenders = readers, writers, writers
        self.in_memory = isinstance(writers, _MemoryPool)
        if not self.in_memory:
            _files.add(self)
            finalize(self, _close, readers, writers).atexit = False

    @property
    def identity(self) -> object:
        return self.location

    def columns(self, table: str) -> list[str]:
        try:
            found = self.query("SELECT name FROM pragma_table_info(?)", (_translate(table),))
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes.
            raise CorruptDataError(f"{self.name} is damaged: its schema is unreadable.") from None
        return [name for (name,) in found]

    def _transact(self, session: _Session, work: Callable[[Session], T], durable: bool) -> T:
        try:
            session.begin(durable)
            result = work(session)
            session.cursor.execute("COMMIT")
            return result
        finally:
            session.end()

    @contextmanager
    def _lend(self, session: _Session) -> Iterator[None]:
        def authorize(action: int, *_: object) -> int:
            # After a rollback that SQLite made itself, a write would commit on its own.
            ended = action == sqlite3.SQLITE_TRANSACTION or not connection.in_transaction
            return sqlite3.SQLITE_DENY if ended else sqlite3.SQLITE_OK

        connection = session.connection
        try:
            session.begin(durable=True)
            connection.set_authorizer(authorize)
            try:
                yield
            finally:
                connection.set_authorizer(None)
            session.cursor.execute("COMMIT")
        finally:
            session.end()

    def scrub(self) -> None:
        def empty_the_log(session: _Session) -> None:
            session.lock()
            try:
                busy = session.query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                session.unlock()
            if busy:
                raise StorageError(
                    f"The rows are deleted, but a long reader keeps their bytes in {self.name}-wal."
                    " Delete again when it has finished."
                )

        if not self.in_memory and not self.joined:
            self.run(self.writers, empty_the_log)

    def explain(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 255
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or "decode to UTF" in str(error):
            return CorruptDataError(f"{self.name} is damaged, or is not a database: {error}")
        hint = ""
        if code == sqlite3.SQLITE_IOERR:
            hint = " Is the disk full?"
        elif code == sqlite3.SQLITE_BUSY:
            hint = " Another connection has left a transaction open."
        elif "same thread" in str(error):
            hint = " Open the connection with check_same_thread=False."
        return StorageError(f"SQLite failed on {self.name}: {str(error).rstrip('.')}.{hint}")


def _in_memory(session: _Session) -> SqliteDatabase:
    pool = _MemoryPool(lambda: session, 1)
    pool.idle.append(session)
    return SqliteDatabase(":memory:", pool, pool, pool)


def _in_file(name: str, read_only: bool) -> SqliteDatabase:
    path = os.path.realpath(name)
    try:
        if not read_only:
            _create_private(path)
        stat = os.stat(path)
    except OSError as error:
        raise StorageError(f"Cannot open {name}: {error.strerror}.") from None
    readers = Pool(functools.partial(_open_reader, path), 8)
    writers = Pool(functools.partial(_open_writer, path, read_only), 1)
    database = SqliteDatabase(name, (stat.st_dev, stat.st_ino), readers, writers)
    database.read_only = read_only
    return database


def _path_of(connection: sqlite3.Connection) -> str:
    path: str | bytes = _Session(connection).query("PRAGMA database_list")[0][2]
    return os.fsdecode(path)


class _BorrowedMemory(SqliteDatabase):
    blocks = False  # The connection may be tied to the thread that made it.

    def close(self) -> None:
        """The connection is the caller's, and other savers or Stores may be using it."""


_by_connection: WeakValueDictionary[int, SqliteDatabase] = WeakValueDictionary()
_by_async_connection: WeakKeyDictionary[Any, sqlite3.Connection] = WeakKeyDictionary()


def open_sqlite(target: Any, *, read_only: bool = False) -> SqliteDatabase:
    """Open a path or ":memory:", or the database that a sqlite3 or aiosqlite connection reaches.

    A caller's connection to a file only tells us the path. Connections of our own can be used from
    any thread, are set up for durability, and leave the caller's transactions alone.
    """
    if isinstance(target, str | os.PathLike):
        if (name := os.fspath(target)) in (":memory:", ""):
            return _in_memory(_Session(_private_memory()))
        if "://" in name:  # Not quoted back, since it may hold a password.
            raise ValueError("SQLite takes a file path, not a URL.")
        return _in_file(name, read_only)
    if hasattr(target, "_connector"):
        # aiosqlite may not be connected yet, and answers only on an event loop.
        with closing(target._connector()) as probe:
            if path := _path_of(probe):
                return _in_file(path, read_only)
        target = _by_async_connection.setdefault(target, _private_memory())
    if not isinstance(target, sqlite3.Connection):
        raise TypeError(
            f"Expected a path, or a sqlite3 or aiosqlite connection, not {type(target).__name__}."
        )
    if path := _path_of(target):
        return _in_file(path, read_only)
    session = _Session(target, borrowed=True)
    pool = _MemoryPool(lambda: session, 1)
    return _by_connection.setdefault(id(target), _BorrowedMemory(":memory:", pool, pool, pool))


def _private_memory() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)


# SQLite keeps a file's locks in process-wide tables. A child that inherited them would believe that
# it held locks which it does not, even on new connections. So close every connection before a fork.

_files: WeakSet[SqliteDatabase] = WeakSet()
_paused: list[Pool] = []


def _close_before_fork() -> None:
    deadline = time.monotonic() + 5
    for pool in [pool for database in _files for pool in (database.readers, database.writers)]:
        with suppress(Empty):
            for _ in range(pool.size):
                pool.slots.get(timeout=max(0, deadline - time.monotonic()))
                _paused.append(pool)
        pool.close_idle()


def _resume_after_fork() -> None:
    while _paused:
        _paused.pop().slots.put(None)


if sys.platform != "win32":
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_resume_after_fork, after_in_child=_paused.clear
    )
