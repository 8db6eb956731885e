"""Opening connections like the one that the caller gave.

A sync pool is borrowed from. A single connection would make every run wait for every other, and an
async one serves only its own event loop, so those are taken as a pattern: the same server, role,
password and current schema.
"""

from __future__ import annotations

import inspect
import re
from typing import Any, Final

import psycopg
from psycopg.conninfo import conninfo_to_dict

_DEFAULTS: Final = {
    # A server that has vanished without a word is noticed in about half a minute.
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "stepwell",
}


def _pattern(connection: psycopg.BaseConnection[Any]) -> tuple[dict[str, Any], str | None]:
    """A connection's parameters and current schema."""
    raw = connection.pgconn
    params = {each.keyword.decode(): each.val.decode() for each in raw.info if each.val}
    if raw.transaction_status in (
        psycopg.pq.TransactionStatus.IDLE,
        psycopg.pq.TransactionStatus.INTRANS,
    ) and (not raw.pipeline_status):
        result = raw.exec_(b"SELECT current_schema()")
        if result.ntuples and (schema := result.get_value(0, 0)):
            return params, bytes(schema).decode(connection.info.encoding)
    return params, None


async def _pattern_of_pool(pool: Any) -> tuple[dict[str, Any], str | None]:
    async def settled(value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    conninfo, kwargs = [
        await settled(each() if callable(each) else each) for each in (pool.conninfo, pool.kwargs)
    ]
    connection = await settled(pool.connection_class.connect(conninfo, **(kwargs or {})))
    try:
        if configure := getattr(pool, "_configure", None):
            await settled(configure(connection))
        return _pattern(connection)
    finally:
        await settled(connection.close())


class Source:
    def __init__(self, target: Any) -> None:
        self.pool: Any = None
        """The caller's sync pool."""
        self.default_schema: str | None = None
        self._pattern_pool: Any = None
        self._params: dict[str, Any] = {}
        self._secrets: set[str] = set()
        self._answered = False
        if isinstance(target, str):
            try:
                self._params = conninfo_to_dict(target)
            except psycopg.Error:
                # The parser's own message quotes the text, password included.
                raise ValueError("The PostgreSQL connection string is malformed.") from None
            if in_url := re.match(r"[^/]*//[^:/]*:(.*)@", target):
                self._secrets.update(re.split("[@/:]", in_url[1]))
        elif isinstance(target, psycopg.BaseConnection):
            if target.closed:
                raise ValueError("The PostgreSQL connection is closed.")
            self._params, self.default_schema = _pattern(target)
        elif hasattr(target, "getconn") and hasattr(target, "conninfo"):
            self._pattern_pool = target
            if not inspect.iscoroutinefunction(target.getconn):
                self.pool = target
        else:
            raise TypeError(
                "Expected a connection string, or a psycopg 3 connection or pool, not "
                f"{type(target).__name__}."
            )
        place = tuple(self._params.get(key) for key in ("host", "port", "dbname", "options"))
        self.location: object = self._pattern_pool or place

    def connect(self) -> tuple[psycopg.Connection[Any], str | None]:
        if self._pattern_pool is not None:
            self._follow_pool()  # Each time, since a pool may fetch short-lived passwords.
        params: dict[str, Any] = {**_DEFAULTS, **self._params, "client_encoding": "utf8"}
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **params)
        try:
            # A pooler invents the process id that it reports, and may not keep prepared statements.
            if connection.execute("SELECT pg_backend_pid()").fetchone() == (
                connection.info.backend_pid,
            ):
                connection.prepare_threshold = 1
        except BaseException:
            connection.close()
            raise
        self._answered = True
        return connection, self.default_schema

    def _follow_pool(self) -> None:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(1) as elsewhere:  # This thread may be running an event loop.
            found = elsewhere.submit(asyncio.run, _pattern_of_pool(self._pattern_pool))
            self._params, self.default_schema = found.result()

    def has_never_answered(self) -> bool:
        return not self._answered and self.pool is None

    def without_password(self, text: str) -> str:
        for secret in filter(None, {self._params.get("password"), *self._secrets}):
            text = text.replace(secret, "***")
        return text
