"""Listing threads from the indexed columns of their SQL rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Final, get_args

from stepwell._storage.backend import ANYONE, Status, ThreadFilter, ThreadRecord
from stepwell._storage.database import Database
from stepwell._storage.leases import Standing, is_live
from stepwell._storage.sealing import Sealer
from stepwell.errors import CorruptDataError

Condition = tuple[str, Sequence[Any]]

_RARE: Final = 500
"""Up to this many threads are cheaper to fetch and sort than to look for in order of time."""


def tag_text(key: str, value: bytes) -> bytes:
    return b"%d:%b%b" % (len(key), key.encode(errors="surrogatepass"), value)


def _marks(values: Sequence[Any]) -> str:
    return ", ".join("?" * len(values)) or "NULL"


class Listing:
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self._database, self._sealer = database, sealer

    def page(self, where: ThreadFilter, limit: int) -> list[ThreadRecord]:
        conditions = list(self._conditions(where))
        sql = f"""
            SELECT thread_id, owner, updated_at, standing, status, holder, token,
                lease_until < {self._database.now}
            FROM @threads t WHERE {" AND ".join(text for text, _ in conditions)}
            ORDER BY updated_at DESC, thread_id DESC LIMIT ?
        """
        params = [*(value for _, values in conditions for value in values), limit]
        found = self._database.query(sql, params)
        dead = {row[6] for row in found if row[4] == "busy" and not is_live(*row[5:])}
        if dead:
            # An owner that ended properly just after the query looks dead too, so look again.
            found = self._database.query(sql, params)
        return [self._record(row, row[6] in dead) for row in found]

    def _record(self, row: Any, dead: bool) -> ThreadRecord:
        thread_id, owner, updated_at, blob = row[:4]
        standing = Standing.unseal(self._sealer, thread_id, owner, blob)
        if (summary := standing.summary) is None:
            raise CorruptDataError(f"Thread {thread_id!r} is damaged: it has no status.")
        status = "crashed" if dead and summary.status == "busy" else summary.status
        return ThreadRecord(thread_id, owner, status, summary, standing.metadata, updated_at)

    def _conditions(self, where: ThreadFilter) -> Iterator[Condition]:
        statuses = where.stored_statuses()
        if statuses is None and where.owner is ANYONE and self._database.dialect == "sqlite":
            statuses = list(get_args(Status))  # Lets it use the status index for the order.
        if statuses is None:
            yield "updated_at IS NOT NULL", ()
        else:
            yield f"status IN ({_marks(statuses)})", statuses
        if where.owner is None:
            yield "owner IS NULL", ()
        position = "strpos" if self._database.dialect == "postgres" else "instr"
        for text, value in (
            ("owner = ?", None if where.owner is ANYONE else where.owner),
            ("thread_id = ?", where.thread_id),
            ("graph = ?", where.graph),
            ("updated_at < ?", where.updated_before),
            ("wake_at <= ?", where.due_by),
            (f"{position}(thread_id, ?) > 0", where.search),
        ):
            if value is not None:
                yield text, (value,)
        if where.after is not None:
            yield "(updated_at, thread_id) < (?, ?)", where.after
        for key, data in (where.metadata or {}).items():
            yield self._tagged(self._sealer.tags(tag_text(key, data)))

    def _tagged(self, tags: list[bytes]) -> Condition:
        """Planners cannot tell a rare entry from a common one, so look, and choose for them."""
        tagged = f"FROM @tags WHERE tag IN ({_marks(tags)})"
        found = self._database.query(f"SELECT thread_id {tagged} LIMIT {_RARE + 1}", tags)
        if len(found) > _RARE:
            return f"(SELECT count(*) {tagged} AND thread_id = t.thread_id) > 0", tags
        return f"thread_id IN ({_marks(found)})", [thread_id for (thread_id,) in found]
