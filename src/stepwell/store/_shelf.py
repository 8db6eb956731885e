"""What a Store asks of the place where its items are kept.

Times are microseconds since 1970. A record is live while `now < expires`, and no read gives one
that is not. Every method is safe to call from any thread.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stepwell._codec import Codec
from stepwell.store._filters import Filter
from stepwell.store._items import Namespace

NEVER = 2**63 - 1


class Record:
    """One item. To write a record without `data` deletes the item."""

    __slots__ = (
        "created",
        "data",
        "expires",
        "key",
        "namespace",
        "stored",
        "ttl",
        "updated",
        "value",
        "vectors",
    )

    stored: bytes
    """Set by a SQL `get`: the bytes in the row, by which `swap` tells whether it has changed."""

    def __init__(
        self, namespace: Namespace, key: str, data: bytes, ttl: int, created: int, updated: int
    ) -> None:
        self.namespace = namespace
        self.key = key
        self.data = data
        self.ttl = ttl
        """0 if it never expires."""
        self.created = created
        self.updated = updated
        self.expires = NEVER
        self.vectors = b""
        """One embedding after another, as little-endian 32-bit floats."""
        self.value: Any = None
        """The decoded value once a filter has needed it. Never handed out."""


class Space(NamedTuple):
    """The embeddings' length, and how nearness is measured."""

    dims: int
    distance: str


class Query(NamedTuple):
    prefix: Namespace
    filter: Filter | None
    limit: int
    offset: int


class Shelf(ABC):
    blocks = True
    """False if no call waits for I/O, so that an event loop may call it directly."""

    def __init__(self) -> None:
        self.codec = Codec()

    @abstractmethod
    def get(self, namespace: Namespace, key: str, now: int) -> Record | None: ...

    @abstractmethod
    def find(self, query: Query, now: int) -> list[Record]:
        """A page of the records that pass the filter."""

    @abstractmethod
    def nearest(
        self, query: Query, vector: bytes, space: Space, now: int
    ) -> Sequence[tuple[Record, float | None]]:
        """A page of the records that pass the filter, by the score of their best embedding."""

    @abstractmethod
    def namespaces(self, prefix: Namespace, now: int) -> Iterable[Namespace]:
        """Those under the prefix that hold a live record, sorted."""

    @abstractmethod
    def write(self, records: Sequence[Record], now: int) -> None:
        """Atomically, at distinct addresses. A live record that is replaced passes on `created`."""

    @abstractmethod
    def swap(self, record: Record, seen: Record | None, now: int) -> bool:
        """Write, unless the item has changed since `get` gave `seen`."""

    @abstractmethod
    def refresh(self, records: Sequence[Record], now: int) -> None:
        """Start the time to live of these records again."""

    @abstractmethod
    def drop(self, prefix: Namespace, now: int) -> int:
        """Delete all records under the prefix, and count the live ones."""

    @abstractmethod
    def sweep(self, now: int) -> int:
        """Delete and count the expired records."""

    def mark_imported(self) -> None:  # noqa: B027
        """Note that the items of a LangGraph Store in the same database have been copied."""

    def passing(self, records: Iterable[Record], filter: Filter | None) -> Iterable[Record]:
        if filter is None:
            return records
        accepts, decode = filter.accepts, self._decode
        return (record for record in records if accepts(record.value or decode(record)))

    def _decode(self, record: Record) -> Any:
        record.value = self.codec.decode(record.data)
        return record.value
