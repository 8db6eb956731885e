"""A saver that keeps threads in one SQLite file, which the processes of a machine may share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Self

from stepwell._storage.sealing import EncryptionKey
from stepwell._storage.sqlite import open_sqlite
from stepwell._values import Limits
from stepwell.checkpoint._sql import SqlSaver

if TYPE_CHECKING:
    import sqlite3

    import aiosqlite

__all__ = ["SqliteSaver"]


class SqliteSaver(SqlSaver):
    """Opens a path, ":memory:", or the database of a sqlite3 or aiosqlite connection.

    With `read_only`, the file must exist and is never changed.
    """

    def __init__(
        self,
        conn: str | os.PathLike[str] | sqlite3.Connection | aiosqlite.Connection,
        *,
        encryption_key: EncryptionKey = None,
        limits: Limits | None = None,
        read_only: bool = False,
        serde: None = None,
    ) -> None:
        super().__init__(open_sqlite(conn, read_only=read_only), encryption_key, limits, serde)
        self.conn = conn

    @classmethod
    def from_conn_string(cls, conn_string: str | os.PathLike[str], **options: Any) -> Self:
        """A saver to use in `with` or `async with`. Takes the constructor's options."""
        return cls(conn_string, **options)
