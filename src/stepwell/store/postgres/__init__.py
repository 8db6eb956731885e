"""A Store in a PostgreSQL database, which may also be a saver's."""

from __future__ import annotations

from typing import Any, Literal, Self, TypedDict

from stepwell._storage.postgres import open_postgres
from stepwell._storage.sealing import EncryptionKey
from stepwell.store._items import IndexConfig, TTLConfig
from stepwell.store._sql_store import AwaitedUpkeep, SqlStore

__all__ = [
    "ANNIndexConfig",
    "AsyncPostgresStore",
    "PoolConfig",
    "PostgresIndexConfig",
    "PostgresStore",
]


class PoolConfig(TypedDict, total=False):
    """Arguments for psycopg's `ConnectionPool`."""

    min_size: int
    max_size: int | None
    kwargs: dict[str, Any]


class ANNIndexConfig(TypedDict, total=False):
    kind: Literal["hnsw", "ivfflat", "flat"]
    """With "flat" there is no index and every search is exact. "ivfflat" is served by HNSW."""
    vector_type: Literal["vector", "halfvec"]
    m: int
    ef_construction: int


class PostgresIndexConfig(IndexConfig, total=False):
    ann_index_config: ANNIndexConfig


class PostgresStore(SqlStore):
    """Serves blocking and async callers. `conn` is a URL, or a psycopg connection or pool."""

    def __init__(
        self,
        conn: Any,
        *,
        pipe: object = None,
        index: IndexConfig | PostgresIndexConfig | None = None,
        ttl: TTLConfig | None = None,
        encryption_key: EncryptionKey = None,
        schema: str | None = None,
    ) -> None:
        self.conn = conn
        self._owns_pool = False
        super().__init__(open_postgres(conn, schema), index, ttl, encryption_key)

    @classmethod
    def from_conn_string(
        cls,
        conn_string: str,
        *,
        pipeline: bool = False,
        pool_config: PoolConfig | None = None,
        index: IndexConfig | PostgresIndexConfig | None = None,
        ttl: TTLConfig | None = None,
        encryption_key: EncryptionKey = None,
        schema: str | None = None,
    ) -> Self:
        """A `with` or `async with` block closes the Store again.

        `pipeline` changes nothing: a batch's writes are always pipelined.
        """
        conn: Any = conn_string
        if pool_config:
            from psycopg_pool import ConnectionPool

            settings: dict[str, Any] = {"min_size": 1, **pool_config}
            conn = ConnectionPool(conn_string, open=False, **settings)
        store = cls(conn, index=index, ttl=ttl, encryption_key=encryption_key, schema=schema)
        if pool_config:
            conn.open()
            store._owns_pool = True
        return store

    def close(self) -> None:
        super().close()
        if self._owns_pool:
            self.conn.close()


class AsyncPostgresStore(AwaitedUpkeep, PostgresStore):
    """A `PostgresStore` whose `setup` and sweeping are awaited."""
