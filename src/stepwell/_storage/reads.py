"""Reading threads from SQL. Each read is one statement, and so sees one moment."""

from __future__ import annotations

from typing import Any, Final

from stepwell._storage.backend import (
    ANYONE,
    Row,
    check_name,
    check_owner,
)
from stepwell._storage.database import Database
from stepwell._storage.leases import Standing, rows_missing
from stepwell._storage.sealing import Sealer
from stepwell.errors import FormatVersionError

_COLUMNS: Final = "ns, checkpoint_id, slot, base_ns, base_id, data"
_HERE: Final = "thread_id = :thread AND ns = :ns"
_THREAD: Final = """
    SELECT owner, '', -1, '', '', standing FROM @threads
    WHERE thread_id = :thread AND standing IS NOT NULL
"""
"""Rides along with every read as a row whose slot is -1."""

_BASE: Final = """
    r.thread_id = :thread AND r.ns = chain.base_ns AND r.checkpoint_id = chain.base_id
    AND r.slot = 0
"""
_NEXT_LINK: Final = {
    "sqlite": f"CROSS JOIN @rows r ON {_BASE}",
    # The limit rules out a hash join, which would scan the whole thread.
    "postgres": f", LATERAL (SELECT * FROM @rows r WHERE {_BASE} LIMIT 1) r",
}


def _chain_query(dialect: str, choice: str, with_next: bool = False) -> str:
    following = f"""
        UNION ALL SELECT * FROM (
            SELECT {_COLUMNS} FROM @rows WHERE {_HERE} AND checkpoint_id > :id AND slot = 0
            ORDER BY checkpoint_id LIMIT 1
        ) following
    """
    # A base sorts before its dependant; insisting on that ends a cycle made by damage.
    return f"""
        WITH RECURSIVE target AS (
            SELECT {_COLUMNS} FROM @rows WHERE {_HERE} AND slot = 0 {choice}
            ORDER BY checkpoint_id DESC LIMIT 1
        ), chain AS (
            SELECT * FROM target
            UNION ALL SELECT r.ns, r.checkpoint_id, r.slot, r.base_ns, r.base_id, r.data
            FROM chain {_NEXT_LINK[dialect]}
            WHERE (chain.base_ns, chain.base_id) < (chain.ns, chain.checkpoint_id)
        )
        SELECT * FROM chain
        UNION ALL SELECT {_COLUMNS} FROM @rows
            WHERE {_HERE} AND checkpoint_id = (SELECT checkpoint_id FROM target) AND slot > 0
        {following * with_next}
        UNION ALL {_THREAD}
    """


def _page_query(bound: str) -> str:
    return f"""
        SELECT {_COLUMNS} FROM @rows WHERE {_HERE} {bound} AND checkpoint_id >= (
            SELECT min(checkpoint_id) FROM (
                SELECT checkpoint_id FROM @rows WHERE {_HERE} {bound} AND slot = 0
                ORDER BY checkpoint_id DESC LIMIT :limit
            ) newest
        )
        UNION ALL {_THREAD}
    """


_FIRST_PAGE: Final = _page_query("")
_LATER_PAGE: Final = _page_query("AND checkpoint_id < :id")
_EVERYTHING: Final = f"SELECT {_COLUMNS} FROM @rows WHERE thread_id = :thread UNION ALL {_THREAD}"

# Hops from one namespace to the next along the index, instead of reading every row.
_NAMESPACES: Final = """
    WITH RECURSIVE found (ns) AS (
        SELECT min(ns) FROM @rows WHERE thread_id = :thread
        UNION ALL SELECT (SELECT min(ns) FROM @rows WHERE thread_id = :thread AND ns > found.ns)
        FROM found WHERE ns IS NOT NULL
    )
    SELECT ns FROM found WHERE ns IS NOT NULL
"""


class Reads:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database, self._sealer = database, sealer
        self._newest = _chain_query(database.dialect, "")
        self._up_to = _chain_query(database.dialect, "AND checkpoint_id <= :id")
        self._exact = _chain_query(database.dialect, "AND checkpoint_id = :id", with_next=True)
        self.beside_langgraph = False

    def _fetch(self, sql: str, params: dict[str, Any], owner: Any) -> tuple[Standing, list[Row]]:
        """The thread's standing, and the other rows unsealed and in order."""
        thread_id = params["thread"]
        check_name(thread_id, "thread_id")
        standing, rows = None, []
        unseal, new = self._sealer.unseal, tuple.__new__
        for ns, at, slot, base_ns, base_id, blob in self._database.query(sql, params):
            if slot == -1:
                standing = Standing.unseal(self._sealer, thread_id, ns, blob)
                check_owner(thread_id, ns, owner)
            else:
                data = unseal(blob, f"{thread_id}\0{ns}\0{at}\0{slot}\0{base_ns}\0{base_id}")
                rows.append(new(Row, (ns, at, slot, base_ns, base_id, data)))
        if standing is None:
            if rows:
                raise rows_missing(thread_id)
            self.refuse_unimported(thread_id)
        rows.sort()
        return standing or Standing(), rows

    def refuse_unimported(self, thread_id: str) -> None:
        sql = "SELECT 1 FROM checkpoints WHERE thread_id = ? LIMIT 1"
        if self.beside_langgraph and self._database.query(sql, (thread_id,)):
            raise FormatVersionError(
                f"Thread {thread_id!r} exists only in LangGraph's tables. Copy it with "
                "`stepwell import`."
            )

    def read(
        self, thread_id: str, ns: str, checkpoint_id: str | None, up_to: str | None, owner: Any
    ) -> list[Row]:
        bound = checkpoint_id or up_to
        sql = self._exact if checkpoint_id else self._newest if up_to is None else self._up_to
        standing, rows = self._fetch(sql, {"thread": thread_id, "ns": ns, "id": bound}, owner)
        if not ns and (bound is None or bound == standing.head):
            standing.check_head(thread_id, rows)
        if checkpoint_id and not any(row[:3] == (ns, checkpoint_id, 0) for row in reversed(rows)):
            return []
        if rows and rows[0].base_id:
            raise rows_missing(thread_id)
        return rows

    def page(
        self, thread_id: str, ns: str, before: str | None, limit: int, owner: Any
    ) -> list[Row]:
        params = {"thread": thread_id, "ns": ns, "id": before, "limit": limit}
        standing, rows = self._fetch(_FIRST_PAGE if before is None else _LATER_PAGE, params, owner)
        if not ns and before is None and limit:
            standing.check_head(thread_id, rows)
        return rows[::-1]

    def rows(self, thread_id: str) -> list[Row]:
        standing, rows = self._fetch(_EVERYTHING, {"thread": thread_id}, ANYONE)
        if len(rows) != standing.row_count:
            raise rows_missing(thread_id)
        return rows

    def namespaces(self, thread_id: str) -> list[str]:
        check_name(thread_id, "thread_id")
        found = sorted(ns for (ns,) in self._database.query(_NAMESPACES, {"thread": thread_id}))
        if not found:
            self.read(thread_id, "", None, None, ANYONE)  # Raises unless the thread is truly empty.
        return found
