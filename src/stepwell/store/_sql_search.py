"""Finds the latest candidates under a prefix by whichever statement reads the least.

A namespace with none below it is read in order from its index. Anything else has to be scanned and
sorted, unless it holds so many items that the latest writes of the whole table may well do.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from stepwell.store._items import Namespace
from stepwell.store._namespaces import to_bytes
from stepwell.store._shelf import NEVER

if TYPE_CHECKING:
    from stepwell._storage.database import Database

Params: TypeAlias = dict[str, Any]
Row: TypeAlias = Sequence[Any]

COLUMNS = "item.ns, item.key, item.data, item.ttl, item.created, item.updated"
UNDER = "ns >= :start AND ns < :stop"
RECENT_WRITES = 4000

_NEXT = "coalesce((SELECT ns FROM @items WHERE ns > :start ORDER BY ns LIMIT 1), :stop)"
# A row of nulls says that there are namespaces below this one.
_OF_LEAF = f"""
    SELECT * FROM (
        SELECT {COLUMNS} FROM @items AS item WHERE {_NEXT} >= :stop AND ns = :start AND {{live}}
        ORDER BY updated DESC, key DESC {{page}}) AS own
    UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL WHERE {_NEXT} < :stop"""
_OF_BRANCH = f"""
    SELECT {COLUMNS} FROM (
        SELECT ns, key, updated FROM @items WHERE {UNDER} AND {{live}}
        ORDER BY updated DESC, key DESC, ns DESC {{page}}
    ) AS hit CROSS JOIN @items AS item WHERE item.ns = hit.ns AND item.key = hit.key"""
# Testing the prefix with `substr` keeps the planner from choosing the index by namespace.
_AMONG_RECENT = f"""
    SELECT {COLUMNS} FROM @items AS item
    WHERE updated >= coalesce(
        (SELECT updated FROM @items ORDER BY updated DESC LIMIT 1 OFFSET {RECENT_WRITES}), 0)
    AND substr(ns, 1, length(:start)) = :start AND {{live}}
    ORDER BY updated DESC, key DESC, ns DESC {{page}}"""


class Census:
    """Which prefixes have many rows in a table. Stale answers only choose a slower statement."""

    _TRUSTED_SECONDS = 60
    _MOST_PREFIXES = 4096

    def __init__(self, database: Database, table: str, many: int) -> None:
        self._database = database
        self._sql = f"SELECT 1 FROM {table} WHERE {UNDER} ORDER BY ns LIMIT 1 OFFSET {many}"
        self._answers: dict[bytes, tuple[bool, float]] = {}

    def knows(self, params: Params) -> bool:
        return self._answers.get(params["start"], (False, 0.0))[1] > time.monotonic()

    def is_crowded(self, params: Params) -> bool:
        crowded, until = self._answers.get(params["start"], (False, 0.0))
        if until <= time.monotonic():
            crowded = bool(self._database.query(self._sql, params))
            if len(self._answers) >= self._MOST_PREFIXES:
                self._answers.clear()
            self._answers[params["start"]] = crowded, time.monotonic() + self._TRUSTED_SECONDS
        return crowded


class Finder:
    def __init__(self, database: Database) -> None:
        self._query = database.query
        self._branches = Census(database, "@items", RECENT_WRITES)

    def latest(self, params: Params, live: str, limit: int, offset: int) -> list[Row]:
        """A page of the rows under `params`' prefix for which the SQL `live` holds."""
        parts = {"live": live, "page": f"LIMIT {limit:d} OFFSET {offset:d}"}
        if not self._branches.knows(params):
            rows = self._query(_OF_LEAF.format_map(parts), params)
            if not rows or rows[0][0] is not None:
                return _in_order(rows)
        if offset + limit < RECENT_WRITES and self._branches.is_crowded(params):
            rows = self._query(_AMONG_RECENT.format_map(parts), params)
            if len(rows) == limit:
                return rows
        return _in_order(self._query(_OF_BRANCH.format_map(parts), params))


def _in_order(rows: list[Row]) -> list[Row]:
    """SQL does not promise that a subquery's order outlasts it."""
    rows.sort(key=lambda row: (row[5], row[1], row[0]), reverse=True)
    return rows


def span(prefix: Namespace, now: int) -> Params:
    start = to_bytes(prefix)
    return {"start": start, "stop": start + b"\xff", "now": now}


def widening(count: int) -> Iterator[int]:
    """How many candidates to ask for, each time that too few of them passed."""
    while True:
        yield count
        count = min(max(count * 32, 512), NEVER // 2)
