"""What the SQLite and PostgreSQL savers have in common."""

from __future__ import annotations

import builtins

from stepwell._storage.database import Database
from stepwell._storage.offload import awaitable
from stepwell._storage.sealing import EncryptionKey, Sealer
from stepwell._storage.sql import SqlBackend
from stepwell._values import Limits
from stepwell.checkpoint.base import BaseCheckpointSaver


class SqlSaver(BaseCheckpointSaver[str]):
    backend: SqlBackend

    def __init__(
        self, database: Database, encryption_key: EncryptionKey, limits: Limits | None, serde: None
    ) -> None:
        super().__init__(SqlBackend(database, Sealer(encryption_key)), limits=limits, serde=serde)

    def rotate_key(self) -> builtins.list[str]:
        """Seal every thread again with the first `encryption_key`.

        Returns the ids of the threads left as they were because a run had them. Once a call returns
        none, the other keys are no longer needed.
        """
        return self.backend.reseal()

    arotate_key = awaitable(rotate_key)


class AsyncSetup(BaseCheckpointSaver[str]):
    """The one way in which the `Async` savers differ: their `setup` is awaited."""

    async def setup(self) -> None:  # type: ignore[override]
        await self.asetup()
