"""A saver that keeps threads in PostgreSQL, which many machines may share."""

from __future__ import annotations

from typing import Any, Self

from stepwell._storage.postgres import RETRY_SECONDS, open_postgres
from stepwell._storage.sealing import EncryptionKey
from stepwell._values import Limits
from stepwell.checkpoint._sql import SqlSaver

__all__ = ["PostgresSaver"]


class PostgresSaver(SqlSaver):
    """Opens a connection string, or the database of a psycopg connection or pool, sync or async.

    `schema` holds the tables, and is created if need be. An outage is waited out for
    `retry_seconds`. `pipe` has no effect, since a step is one round trip anyway.
    """

    def __init__(
        self,
        conn: Any,
        pipe: object = None,
        serde: None = None,
        *,
        schema: str | None = None,
        encryption_key: EncryptionKey = None,
        limits: Limits | None = None,
        read_only: bool = False,
        retry_seconds: float = RETRY_SECONDS,
    ) -> None:
        database = open_postgres(conn, schema, read_only=read_only, retry_seconds=retry_seconds)
        super().__init__(database, encryption_key, limits, serde)
        self.conn = conn

    @classmethod
    def from_conn_string(cls, conn_string: str, *, pipeline: bool = False, **options: Any) -> Self:
        """A saver to use in `with` or `async with`. Takes the constructor's options."""
        return cls(conn_string, **options)
