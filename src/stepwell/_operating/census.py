"""Counting over a whole database: its threads, and what takes its space."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from stepwell._codec import pack, unpack
from stepwell._storage.backend import Row, ThreadFilter
from stepwell._storage.chains import Reader
from stepwell._storage.records import RESERVED
from stepwell._storage.sql import SqlBackend

_SIZE = "count(*) FILTER (WHERE slot = 0), coalesce(sum(length(data)), 0)"


def count_statuses(backend: SqlBackend) -> dict[str, int]:
    sql = "SELECT status, count(*) FROM @threads WHERE status IS NOT NULL GROUP BY status"
    counts = Counter(dict(backend.database.query(sql)))
    if counts.pop("busy", 0):  # Only their leases tell which have crashed.
        counts.update(each.status for each in backend.threads(ThreadFilter(["busy", "crashed"])))
    return dict(counts)


def thread_ids(backend: SqlBackend, owner: str | None = None) -> list[str]:
    """All, or one owner's, with those that are too damaged to be listed."""
    query, sql = backend.database.query, "SELECT thread_id FROM @threads WHERE"
    if owner is None:
        found = query(f"{sql} standing IS NOT NULL UNION SELECT DISTINCT thread_id FROM @rows")
    else:
        found = query(f"{sql} owner = ?", (owner,))
    return sorted(thread_id for (thread_id,) in found)


def threads_longer_than(backend: SqlBackend, checkpoints: int) -> list[str]:
    sql = "SELECT thread_id FROM @rows WHERE slot = 0 GROUP BY thread_id HAVING count(*) > ?"
    return sorted(thread_id for (thread_id,) in backend.database.query(sql, (checkpoints,)))


def thread_sizes(backend: SqlBackend, only: Sequence[str] = ()) -> list[tuple[str, int, int]]:
    """Each thread's id, checkpoints and bytes of rows, largest first."""
    query, sql = backend.database.query, f"SELECT thread_id, {_SIZE} FROM @rows"
    if only:
        sql += " WHERE thread_id = ? GROUP BY thread_id"
        found = [row for thread_id in only for row in query(sql, (thread_id,))]
    else:
        found = query(f"{sql} GROUP BY thread_id")
    return sorted(found, key=lambda row: (-row[2], row[0]))


def key_sizes(rows: Sequence[Row]) -> Counter[str]:
    """The bytes that each state key takes in a thread, as changes, inputs and writes."""
    sizes: Counter[str] = Counter()
    reader = Reader(rows)
    for row in rows:
        if row.slot:
            parts = [*_written(unpack(row.data)[0])]
        else:
            entry = reader.entry(row[:2])
            parts = [*entry.changes.items(), *_payloads(entry.tasks), *_written(entry.results)]
        for key, part in parts:
            if not key.startswith(RESERVED):
                sizes[key] += len(pack(part))
    return sizes


def _payloads(tasks: list[Any]) -> Iterator[Any]:
    return (part for task in tasks if type(task) is not str for part in task[1] or ())


def _written(records: list[Any]) -> Iterator[Any]:
    return (part for record in records for part in record[2])
