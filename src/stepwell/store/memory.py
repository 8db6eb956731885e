"""A Store that lasts as long as the process."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from itertools import islice
from operator import attrgetter

from stepwell.store._items import IndexConfig, Namespace, TTLConfig
from stepwell.store._shelf import Query, Record, Shelf, Space
from stepwell.store._store import ShelfStore

__all__ = ["InMemoryStore"]


class InMemoryStore(ShelfStore):
    """Searches list items in the order they were added, with unranked ones after ranked ones.

    With `like_database`, they follow the SQL Stores: the latest write comes first, and a query
    leaves out items that have no embedding.
    """

    def __init__(
        self,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        like_database: bool = False,
    ) -> None:
        super().__init__(_MemoryShelf(like_database), index, ttl)


class _MemoryShelf(Shelf):
    blocks = False

    def __init__(self, like_database: bool) -> None:
        super().__init__()
        self._like_database = like_database
        self._lock = threading.RLock()
        self._records: dict[Namespace, dict[str, Record]] = {}
        self._under: dict[Namespace, dict[Namespace, dict[str, Record]]] = {(): self._records}
        """For every prefix, its part of `_records`."""

    def get(self, namespace: Namespace, key: str, now: int) -> Record | None:
        records = self._records.get(namespace)
        record = records.get(key) if records else None
        return record if record and now < record.expires else None

    def find(self, query: Query, now: int) -> list[Record]:
        with self._lock:
            return list(
                islice(self._matching(query, now), query.offset, query.offset + query.limit)
            )

    def nearest(
        self, query: Query, vector: bytes, space: Space, now: int
    ) -> Sequence[tuple[Record, float | None]]:
        from stepwell.store._ranking import best_first, score

        with self._lock:
            matching = list(self._matching(query, now))
        embedded = [record for record in matching if record.vectors]
        scores = score([record.vectors for record in embedded], vector, space)
        end = query.offset + query.limit
        found: list[tuple[Record, float | None]]
        found = [(embedded[position], scores[position]) for position in best_first(scores, end)]
        if len(found) < end and not self._like_database:
            found += [(record, None) for record in matching if not record.vectors]
        return found[query.offset : end]

    def namespaces(self, prefix: Namespace, now: int) -> Iterable[Namespace]:
        with self._lock:
            return sorted(
                namespace
                for namespace, records in self._under.get(prefix, {}).items()
                if any(now < record.expires for record in records.values())
            )

    def write(self, records: Sequence[Record], now: int) -> None:
        with self._lock:
            for record in records:
                if not record.data:
                    self._remove(record)
                    continue
                neighbours = self._records.get(record.namespace) or self._open(record.namespace)
                old = neighbours.get(record.key)
                if old and now < old.expires:
                    record.created = old.created
                elif old:
                    del neighbours[record.key]
                neighbours[record.key] = record

    def swap(self, record: Record, seen: Record | None, now: int) -> bool:
        with self._lock:
            unchanged = self.get(record.namespace, record.key, now) is seen
            if unchanged:
                self.write((record,), now)
            return unchanged

    def refresh(self, records: Sequence[Record], now: int) -> None:
        for record in records:
            record.expires = now + record.ttl

    def drop(self, prefix: Namespace, now: int) -> int:
        with self._lock:
            doomed = self._all(prefix)
            for record in doomed:
                self._remove(record)
        return sum(now < record.expires for record in doomed)

    def sweep(self, now: int) -> int:
        with self._lock:
            doomed = [record for record in self._all(()) if record.expires <= now]
            for record in doomed:
                self._remove(record)
        return len(doomed)

    def _all(self, prefix: Namespace) -> list[Record]:
        groups = self._under.get(prefix, {}).values()
        return [record for records in groups for record in records.values()]

    def _matching(self, query: Query, now: int) -> Iterable[Record]:
        groups = self._under.get(query.prefix, {}).values()
        live: Iterable[Record]
        live = (record for group in groups for record in group.values() if now < record.expires)
        if self._like_database:
            live = sorted(live, key=attrgetter("updated"), reverse=True)
        return self.passing(live, query.filter)

    def _open(self, namespace: Namespace) -> dict[str, Record]:
        records: dict[str, Record] = {}
        for depth in range(len(namespace) + 1):
            self._under.setdefault(namespace[:depth], {})[namespace] = records
        return records

    def _remove(self, record: Record) -> None:
        namespace = record.namespace
        neighbours = self._records.get(namespace)
        if not neighbours or not neighbours.pop(record.key, None) or neighbours:
            return
        for depth in range(len(namespace) + 1):
            group = self._under[namespace[:depth]]
            del group[namespace]
            if depth and not group:
                del self._under[namespace[:depth]]
