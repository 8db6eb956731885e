"""What the SQLite and PostgreSQL Stores have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from stepwell._storage.sealing import EncryptionKey, Sealer
from stepwell.store import _rotation
from stepwell.store._items import IndexConfig, TTLConfig
from stepwell.store._sql import SqlShelf
from stepwell.store._store import ShelfStore

if TYPE_CHECKING:
    from asyncio import Future

    from stepwell._storage.database import Database


class SqlStore(ShelfStore):
    _shelf: SqlShelf

    def __init__(
        self,
        database: Database,
        index: IndexConfig | None,
        ttl: TTLConfig | None,
        encryption_key: EncryptionKey,
    ) -> None:
        sealer, space = Sealer(encryption_key), None
        if index:
            from stepwell.store._index import space_of

            space = space_of(index)
        shelf: SqlShelf
        # pgvector can only rank embeddings that it can read, and those give their texts away.
        if index and space and database.dialect == "postgres" and not sealer.encrypts:
            from stepwell.store._pgvector import PgvectorShelf

            settings: Any = index.get("ann_index_config") or {}
            shelf = PgvectorShelf(database, sealer, space, settings)
        else:
            shelf = SqlShelf(database, sealer, space)
        super().__init__(shelf, index, ttl)

    def setup(self) -> None:
        """Create or upgrade the tables. Optional: first use does the same. Safe to race."""
        self._shelf.setup()

    def rotate_key(self) -> int:
        """Seal every item with the first of the Store's keys, and say how many there were."""
        return _rotation.rotate(self._shelf)

    async def arotate_key(self) -> int:
        return await self._off_loop(self.rotate_key)

    def close(self) -> None:
        """Stop the sweeper and close the connections that the Store opened."""
        super().close()
        self._shelf.database.close()

    def __enter__(self) -> Self:
        try:
            self._shelf.setup()
        except BaseException:
            self.close()
            raise
        return self


class AwaitedUpkeep(SqlStore):
    """The methods that LangGraph's async Stores have as coroutines under their plain names."""

    async def setup(self) -> None:  # type: ignore[override]
        await self._off_loop(super().setup)

    async def sweep_ttl(self) -> int:  # type: ignore[override]
        return await self._off_loop(super().sweep_ttl)

    async def start_ttl_sweeper(  # type: ignore[override]
        self, sweep_interval_minutes: float | None = None
    ) -> Future[None]:
        import asyncio

        return asyncio.wrap_future(super().start_ttl_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:  # type: ignore[override]
        return await self._off_loop(super().stop_ttl_sweeper, timeout)
