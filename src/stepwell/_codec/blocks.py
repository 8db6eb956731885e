"""Runs of items whose bytes are known, and the shelf on which they wait between runs."""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Hashable, Sequence
from typing import Any, Final

from stepwell._codec.identity import ADDRESS_SIZE, addresses
from stepwell._codec.kinds import Names
from stepwell._codec.watching import Watch

GENERATIONS: Final = 2  # A caller usually still holds the last result when it asks for the next.
_SHELF_SLOTS: Final = 64
_SHELF_BYTES: Final = 32 * 2**20
_BYTES_PER_NODE: Final = 200
_LIGHTEST_SHELVED: Final = 8 * 2**10


class Block:
    __slots__ = ("addresses", "data", "items", "watch")

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.addresses = self.data = b""
        self.watch: Watch | None = Watch()

    def add(self, items: Sequence[Any]) -> None:
        """Encode them for `data` afterwards, so that a change by another thread is not missed."""
        self.items += items
        self.addresses += addresses(items)
        try:
            if self.watch:
                self.watch.add(items)
        except Exception:  # Unwatchable, or malformed in a way that encoding will report.
            self.watch = None

    def matches(self, located: bytes, start: int, is_untouched: bool) -> bool:
        """Whether this block still encodes the items from `start` on, given their addresses."""
        return (
            self.watch is not None
            and located.startswith(self.addresses, start * ADDRESS_SIZE)
            and (is_untouched or self.watch.is_intact())
        )

    def is_spare(self) -> bool:
        # In this order: once unshared, nothing can change it any more.
        return self.watch is not None and self.watch.is_unshared() and self.watch.is_intact()

    def weight(self) -> int:
        watch = self.watch
        watched = _BYTES_PER_NODE * len(watch.nodes) + 48 * watch.size if watch else 0
        return 2 * len(self.data) + 48 * len(self.items) + watched


class Shelf:
    """The blocks of recently finished runs, least recently used first."""

    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._slots: dict[Hashable, list[tuple[list[Block], int, int]]] = {}
        self._weight = 0

    def put(self, slot: Hashable, blocks: list[Block], version: int) -> None:
        weight = sum(block.weight() for block in blocks)
        if not _LIGHTEST_SHELVED <= weight <= _SHELF_BYTES // GENERATIONS:
            return
        # Never wait: reuse is optional, and the lock may have been inherited across a fork.
        if not self._lock.acquire(blocking=False):
            return
        try:
            generations = [(blocks, version, weight), *self._remove(slot)][:GENERATIONS]
            self._slots[slot] = generations
            self._weight += sum(entry[2] for entry in generations)
            while len(self._slots) > _SHELF_SLOTS or self._weight > _SHELF_BYTES:
                self._remove(next(iter(self._slots)))
        finally:
            self._lock.release()

    def take(self, slot: Hashable) -> list[Block]:
        """The newest blocks for `slot` that the caller of their run seems to be done with."""
        if slot not in self._slots or not self._lock.acquire(blocking=False):
            return []
        try:
            generations = self._slots.get(slot, [])
            for index, (blocks, version, weight) in enumerate(generations):
                watch = blocks[0].watch
                if version == Names.version and watch and watch.seems_unshared():
                    del generations[index]
                    self._weight -= weight
                    return blocks
            return []
        finally:
            self._lock.release()

    def cuts(self, slot: Hashable) -> list[tuple[int, bytes]]:
        """The length and bytes of each of the newest blocks for `slot`, whoever holds the items."""
        if slot not in self._slots or not self._lock.acquire(blocking=False):
            return []
        try:
            newest = self._slots.get(slot, [])[:1]
            return [(len(block.items), block.data) for entry in newest for block in entry[0]]
        finally:
            self._lock.release()

    def _remove(self, slot: Hashable) -> list[tuple[list[Block], int, int]]:
        generations = self._slots.pop(slot, [])
        self._weight -= sum(entry[2] for entry in generations)
        return generations
