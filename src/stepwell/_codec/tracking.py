"""Encodes one state key again and again, at a cost that follows what changed.

A list or dict is cut into blocks of items. Each block keeps its bytes, and a `Watch` that tells
whether they still hold. When a run ends its blocks are shelved, and a later run that loads the
same bytes takes over the objects of those that nobody has changed or still refers to.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections.abc import Hashable
from typing import Any, Final, Protocol

from ormsgpack import packb

from stepwell._codec.identity import ADDRESS_SIZE, addresses
from stepwell._codec.kinds import Names
from stepwell._codec.standard import flatten
from stepwell._codec.watching import Watch
from stepwell._codec.wire import IMMUTABLE, array_header, map_header, read_array_header
from stepwell._values import Limits
from stepwell.errors import UnsavableValueError

_SMALLEST_TRACKED: Final = 128
_SMALLEST_BLOCK: Final = 48
_BLOCKS_PER_VALUE: Final = 16
_MOST_MISSES: Final = 5

_SHELF_SLOTS: Final = 64
_SHELF_BYTES: Final = 32 * 2**20
_BYTES_PER_NODE: Final = 300
_LIGHTEST_SHELVED: Final = 8 * 2**10
_GENERATIONS: Final = 2  # A caller usually still holds the last result when it asks for the next.


class _Codec(Protocol):
    limits: Limits

    def encode(self, value: Any, key: str) -> bytes: ...
    def decode(self, data: bytes) -> Any: ...


class _Block:
    __slots__ = ("addresses", "data", "items", "watch")

    def __init__(self, items: list[Any], data: bytes, watch: Watch | None) -> None:
        self.items, self.data, self.watch = items, data, watch
        self.addresses = addresses(items)

    def matches(self, located: bytes, start: int) -> bool:
        """Whether this block still encodes the items from `start` on, given their addresses."""
        return (
            self.watch is not None
            and located.startswith(self.addresses, start * ADDRESS_SIZE)
            and self.watch.is_intact()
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
        self._slots: dict[Hashable, list[tuple[list[_Block], int, int]]] = {}
        self._weight = 0

    def put(self, slot: Hashable, blocks: list[_Block], version: int) -> None:
        weight = sum(block.weight() for block in blocks)
        if not _LIGHTEST_SHELVED <= weight <= _SHELF_BYTES // _GENERATIONS:
            return
        # Never wait: reuse is optional, and the lock may have been inherited across a fork.
        if not self._lock.acquire(blocking=False):
            return
        try:
            generations = [(blocks, version, weight), *self._remove(slot)][:_GENERATIONS]
            self._slots[slot] = generations
            self._weight += sum(entry[2] for entry in generations)
            while len(self._slots) > _SHELF_SLOTS or self._weight > _SHELF_BYTES:
                self._remove(next(iter(self._slots)))
        finally:
            self._lock.release()

    def take(self, slot: Hashable) -> list[_Block]:
        """The newest blocks for `slot` that the caller of their run seems to be done with."""
        if slot not in self._slots or not self._lock.acquire(blocking=False):
            return []
        try:
            generations = self._slots.get(slot, [])
            for index, (blocks, version, weight) in enumerate(generations):
                watch = blocks[0].watch
                if version == Names.version and watch and watch.is_unshared():
                    del generations[index]
                    self._weight -= weight
                    return blocks
            return []
        finally:
            self._lock.release()

    def _remove(self, slot: Hashable) -> list[tuple[list[_Block], int, int]]:
        generations = self._slots.pop(slot, [])
        self._weight -= sum(entry[2] for entry in generations)
        return generations


class Tracker:
    """Gives the results of its codec for one key of one run. Not for several threads at once."""

    __slots__ = (
        *("_blocks", "_codec", "_data", "_header", "_key", "_misses", "_rest", "_shelf"),
        *("_cold_reads", "_slot", "_version"),
    )

    def __init__(self, codec: _Codec, key: str, shelf: Shelf, slot: Hashable) -> None:
        self._codec, self._key, self._shelf, self._slot = codec, key, shelf, (slot, key)
        self._blocks: list[_Block] = []
        self._data = b""
        self._header: bytes | None = None  # None while the blocks are not all of `_data`.
        self._misses = self._rest = self._cold_reads = 0
        self._version = Names.version

    def encode(self, value: Any) -> bytes:
        """The bytes of `value` now; the very object returned last time, if they are the same."""
        data = None
        if self._rest:
            self._rest -= 1
        elif len(self._data) >= _SMALLEST_TRACKED and type(value) not in IMMUTABLE:
            data = self._encode_changes(value)
        if data is None:  # Also after a refusal: only encoding it whole says where the fault is.
            self._blocks, self._header = [], None
            data = self._codec.encode(value, self._key)
        if data != self._data:
            self._data = data
        return self._data

    def decode(self, data: bytes) -> Any:
        """A value that nothing else refers to."""
        self._blocks, self._data, self._version = [], data, Names.version
        self._header = None
        missing, offset = read_array_header(data)
        items: list[Any] = []
        for block in self._shelf.take(self._slot) if missing else ():
            count = min(len(block.items), missing)
            # The list may end inside the block, as it does when history is read backwards.
            part = block.data if count == len(block.items) else data[offset:]
            if not (count and data.startswith(part, offset) and block.data.startswith(part)):
                break
            if block.is_spare():
                items += block.items[:count]
                self._blocks.append(block)
            else:
                items += self._codec.decode(array_header(count) + part)
            missing -= count
            offset += len(part)
        if not items:
            return self._codec.decode(data)
        return items + self._codec.decode(array_header(missing) + data[offset:])

    def read(self, data: bytes) -> Any:
        """`decode` and `release`, for reading many versions of a value without changing any."""
        value = self.decode(data)
        if not self._blocks and type(value) is list:
            self._cold_reads += 1
            # One read is not worth watching, and nor are many if the caller keeps every result.
            if 1 < self._cold_reads <= 1 + _GENERATIONS:
                self._encode_changes(value)
        self.release()
        return value

    def release(self) -> None:
        """Offer the objects last seen to a later `decode`, for when nobody else has them."""
        blocks, self._blocks = self._blocks, []
        if blocks and (self._header is None or read_array_header(self._header)[0]):
            self._shelf.put(self._slot, blocks, self._version)

    def _encode_changes(self, value: Any) -> bytes | None:
        """None if the value cannot be saved."""
        header, items = _split(value)
        old = self._blocks if self._version == Names.version else []
        self._blocks = blocks = []
        located, start = addresses(items), 0
        for block in old:
            if not block.matches(located, start):
                break
            blocks.append(block)
            start += len(block.items)
        stale = old[len(blocks) :]
        if old and not stale:
            self._misses = 0
            if start == len(items) and header == self._header:
                return self._data
        try:
            if not self._encode_rest(items, located, start, stale, is_whole=not header):
                return None
        except UnsavableValueError:
            return None
        self._header, self._version = header, Names.version
        data = b"".join([header, *[block.data for block in blocks]])
        if stale:
            # Watching a value that keeps being replaced costs more than it saves.
            wasted = sum(len(block.data) for block in stale)
            self._misses = min(self._misses + 1, _MOST_MISSES) if 2 * wasted > len(data) else 0
            self._rest = max(2**self._misses - 2, 0)
        return data if len(data) <= self._codec.limits.value_bytes else None

    def _encode_rest(
        self, items: list[Any], located: bytes, start: int, stale: list[_Block], is_whole: bool
    ) -> bool:
        """Add blocks for `items[start:]`; those reused leave `stale`. False if far too large."""
        blocks, room = self._blocks, self._codec.limits.value_bytes
        # Later blocks may still hold, perhaps elsewhere: a window slides, an item is removed.
        later = {id(block.items[0]): block for block in stale}
        size = max(_SMALLEST_BLOCK, len(items) // _BLOCKS_PER_VALUE)
        while start < len(items) and room >= 0:
            block = later.pop(id(items[start]), None)
            if block is not None and block.matches(located, start):
                stale.remove(block)
                blocks.append(block)
            else:
                filled = len(blocks[-1].items) if blocks else 0
                run = items[start : start + (size - filled if filled < size else size)]
                if later:
                    run = run[: next((n for n, it in enumerate(run) if id(it) in later), size)]
                block = self._make_block(run, is_whole)
                self._append(block, size)
            start += len(block.items)
            room -= len(block.data)
        return room >= 0

    def _make_block(self, items: list[Any], is_whole: bool) -> _Block:
        # Watched first, so that a change by another thread in between is seen next time.
        try:
            watch = Watch(items)
        except Exception:  # Unwatchable, or malformed in a way that encoding will report.
            watch = None
        if is_whole:
            return _Block(items, self._codec.encode(items[0], self._key), watch)
        data = self._codec.encode(items, self._key)
        return _Block(items, data[read_array_header(data)[1] :], watch)

    def _append(self, block: _Block, size: int) -> None:
        last = self._blocks[-1] if self._blocks else None
        if last and last.watch and block.watch and len(last.items) + len(block.items) <= size:
            last.items += block.items
            last.addresses += block.addresses
            last.data += block.data
            last.watch.absorb(block.watch)
        else:
            self._blocks.append(block)


def _split(value: Any) -> tuple[bytes, list[Any]]:
    """A header and items whose encodings, joined, are the encoding of `value`."""
    if type(value) is list:
        return array_header(len(value)), value.copy()
    if type(value) is dict and len(value) > _SMALLEST_BLOCK:
        try:
            packb(dict.fromkeys(value))
        except TypeError:  # Not stored as a map.
            return b"", [value]
        items = list(flatten(value))
        return map_header(len(items) // 2), items
    return b"", [value]
