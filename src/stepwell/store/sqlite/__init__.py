"""A Store in a SQLite database, which may also be a saver's."""

from __future__ import annotations

from os import PathLike
from typing import Any, Self

from stepwell._storage.sealing import EncryptionKey
from stepwell._storage.sqlite import open_sqlite
from stepwell.store._items import IndexConfig, TTLConfig
from stepwell.store._sql_store import AwaitedUpkeep, SqlStore

__all__ = ["AsyncSqliteStore", "SqliteIndexConfig", "SqliteStore"]

SqliteIndexConfig = IndexConfig


class SqliteStore(SqlStore):
    """Serves blocking and async callers. `conn` is a path, or a sqlite3 or aiosqlite connection."""

    def __init__(
        self,
        conn: Any,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        encryption_key: EncryptionKey = None,
    ) -> None:
        self.conn = conn
        super().__init__(open_sqlite(conn), index, ttl, encryption_key)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str | PathLike[str],
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        encryption_key: EncryptionKey = None,
    ) -> Self:
        """Open a path or ":memory:". A `with` or `async with` block closes the Store again."""
        return cls(conn_string, index=index, ttl=ttl, encryption_key=encryption_key)


class AsyncSqliteStore(AwaitedUpkeep, SqliteStore):
    """A `SqliteStore` whose `setup` and sweeping are awaited."""
