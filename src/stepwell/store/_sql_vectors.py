"""Scores the embeddings in the items' own rows with NumPy, keeping recent ones in memory.

Fetching embeddings costs several times more than scoring them. Each row therefore has a `stamp`,
a checksum of its stored embeddings, and the sum of the stamps under a prefix, which an index gives
quickly, tells whether a copy in memory is still true whoever else has been writing.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from stepwell._storage.sealing import Sealer
from stepwell.store._namespaces import seal_context
from stepwell.store._shelf import Space
from stepwell.store._sql_search import UNDER, Params

if TYPE_CHECKING:
    from stepwell._storage.database import Database

Address: TypeAlias = tuple[bytes, bytes]

CACHE_BYTES = 256 * 2**20
_ENTRY_BYTES = 400
"""What Python needs to hold one item's embeddings, beyond their own size."""
_PAGE = 2000

_EMBEDDED = f"FROM @items WHERE {UNDER} AND stamp IS NOT NULL"
_SUMMARY = f"SELECT count(*), sum(stamp) {_EMBEDDED}"
_ROWS = "SELECT ns, key, updated, stamp, dims, vectors"
_SINCE = f"{_ROWS} {_EMBEDDED} AND updated > :since LIMIT {_PAGE}"
_AFTER = f"""
    {_ROWS} FROM @items WHERE (ns, key) > (:ns, :key) AND ns < :stop AND stamp IS NOT NULL {{}}
    ORDER BY ns, key LIMIT {{}}"""


class _Copy(NamedTuple):
    """Never changed once made, so that threads can share it."""

    vectors: dict[Address, bytes]
    stamps: dict[Address, int]
    latest: int
    summary: tuple[int, int]
    size: int


class StoredVectors:
    def __init__(self, database: Database, sealer: Sealer, space: Space) -> None:
        self._query, self._sealer, self._space = database.query, sealer, space
        self._lock = threading.Lock()
        self._copies: dict[bytes, _Copy] = {}
        """By prefix, from the least to the most recently used."""
        self._size = 0

    def score(
        self, params: Params, narrowing: str, query: bytes
    ) -> tuple[list[Address], list[float]]:
        """The embedded items under a prefix that the SQL `narrowing` leaves, and their scores."""
        from stepwell.store._ranking import score

        copy = self._current(params)
        if copy is None:
            addresses: list[Address] = []
            scores: list[float] = []
            for page in self._pages(params, narrowing):
                addresses += page.vectors
                scores += score(list(page.vectors.values()), query, self._space)
            return addresses, scores
        vectors = copy.vectors
        if narrowing:
            left = self._query(f"SELECT ns, key {_EMBEDDED} {narrowing}", params)
            vectors = {address: vectors[address] for address in left if address in vectors}
        return list(vectors), score(list(vectors.values()), query, self._space)

    def forget(self) -> None:
        with self._lock:
            self._copies.clear()
            self._size = 0

    def _current(self, params: Params) -> _Copy | None:
        """All the embeddings under a prefix, or None if they are too many to keep."""
        count, total = self._query(_SUMMARY, params)[0]
        if count * (4 * self._space.dims + _ENTRY_BYTES) > CACHE_BYTES:
            return None
        summary, copy = (count, int(total or 0)), self._copies.get(params["start"])
        if copy and copy.summary != summary:
            newer = self._query(_SINCE, {**params, "since": copy.latest})
            copy = _merged([copy, self._unsealed(newer)])
        if not copy or copy.summary != summary:
            copy = _merged(list(self._pages(params, "")))
        with self._lock:
            replaced = self._copies.pop(params["start"], None)
            self._copies[params["start"]] = copy
            self._size += copy.size - (replaced.size if replaced else 0)
            while self._size > CACHE_BYTES:
                self._size -= self._copies.pop(next(iter(self._copies))).size
        return copy

    def _pages(self, params: Params, narrowing: str) -> Iterator[_Copy]:
        # The prefix without its last zero byte sorts just before it.
        after = {"ns": params["start"][:-1], "key": b"\xff"}
        while True:
            rows = self._query(_AFTER.format(narrowing, _PAGE), {**params, **after})
            yield self._unsealed(rows)
            if len(rows) < _PAGE:
                return
            after = {"ns": rows[-1][0], "key": rows[-1][1]}

    def _unsealed(self, rows: list[tuple[bytes, bytes, int, int, int, bytes]]) -> _Copy:
        vectors, stamps, unseal = {}, {}, self._sealer.unseal
        for dims in {row[4] for row in rows}:
            check_dims(dims, self._space)
        for ns, key, _, stamp, _, sealed in rows:
            address = ns, key
            vectors[address] = unseal(sealed, seal_context("vectors", ns, key))
            stamps[address] = stamp
        return _copy_of(vectors, stamps, max((row[2] for row in rows), default=0))


def _merged(parts: list[_Copy]) -> _Copy:
    if len(parts) == 1:
        return parts[0]
    vectors: dict[Address, bytes] = {}
    stamps: dict[Address, int] = {}
    for part in parts:
        vectors |= part.vectors
        stamps |= part.stamps
    return _copy_of(vectors, stamps, max(part.latest for part in parts))


def _copy_of(vectors: dict[Address, bytes], stamps: dict[Address, int], latest: int) -> _Copy:
    size = sum(map(len, vectors.values())) + _ENTRY_BYTES * (len(vectors) + 2)
    return _Copy(vectors, stamps, latest, (len(stamps), sum(stamps.values())), size)


def check_dims(stored: int, space: Space) -> None:
    if stored != space.dims:
        raise ValueError(
            f"index['dims'] is {space.dims}, but this database holds embeddings of {stored}. "
            "After a change of model, copy the items to a new database with restore()."
        )
