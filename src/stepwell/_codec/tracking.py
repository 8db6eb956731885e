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

from stepwell._codec.kinds import Names
from stepwell._codec.standard import flatten
from stepwell._codec.watching import Watch, same_objects
from stepwell._codec.wire import IMMUTABLE, array_header, map_header, read_array_header
from stepwell._values import Limits
from stepwell.errors import UnsavableValueError

_SMALLEST_BLOCK: Final = 32
_BLOCKS_PER_VALUE: Final = 16
_LONGEST_REST: Final = 32

_SHELF_SLOTS: Final = 64
_SHELF_BYTES: Final = 32 * 2**20
_BYTES_PER_NODE: Final = 300
_FEWEST_SHELVED_NODES: Final = 16
_GENERATIONS: Final = 2  # A caller usually still holds the last result when it asks for the next.


class _Codec(Protocol):
    limits: Limits

    def encode(self, value: Any, key: str) -> bytes: ...
    def decode(self, data: bytes) -> Any: ...


class _Block:
    __slots__ = ("data", "items", "watch")

    def __init__(self, items: list[Any], data: bytes, watch: Watch | None) -> None:
        self.items, self.data, self.watch = items, data, watch

    def matches(self, items: list[Any], start: int) -> bool:
        return (
            self.watch is not None
            and same_objects(items[start : start + len(self.items)], self.items)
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
        # Never wait: reuse is optional, and a lock may have been inherited across a fork.
        if weight * _GENERATIONS > _SHELF_BYTES or not self._lock.acquire(blocking=False):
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
        *("_slot", "_version"),
    )

    def __init__(self, codec: _Codec, key: str, shelf: Shelf, slot: Hashable) -> None:
        self._codec, self._key, self._shelf, self._slot = codec, key, shelf, (slot, key)
        self._blocks: list[_Block] = []
        self._data = self._header = b""
        self._misses = self._rest = 0
        self._version = Names.version

    def encode(self, value: Any) -> bytes:
        """The bytes of `value` now; the very object returned last time, if they are the same."""
        if type(value) in IMMUTABLE or self._rest:
            self._rest = max(self._rest - 1, 0)
            self._blocks = []
            data = self._codec.encode(value, self._key)
        else:
            try:
                data = self._encode_changes(value)
            except UnsavableValueError:
                data = None
            if data is None:  # Only encoding it whole says where the fault is.
                self._blocks = []
                data = self._codec.encode(value, self._key)
        if data != self._data:
            self._data = data
        return self._data

    def decode(self, data: bytes) -> Any:
        """A value that nothing else refers to."""
        self._blocks, self._data, self._version = [], data, Names.version
        self._header = b"?"  # The blocks may cover only a part of `data`.
        count, offset = read_array_header(data)
        items: list[Any] = []
        for block in self._shelf.take(self._slot) if count else ():
            if not data.startswith(block.data, offset) or len(items) + len(block.items) > count:
                break
            if block.is_spare():
                items += block.items
                self._blocks.append(block)
            else:
                items += self._codec.decode(array_header(len(block.items)) + block.data)
            offset += len(block.data)
        if not items:
            return self._codec.decode(data)
        return items + self._codec.decode(array_header(count - len(items)) + data[offset:])

    def release(self) -> None:
        """Offer the objects last encoded to a later run, which uses them once nobody else does."""
        blocks, self._blocks = self._blocks, []
        nodes = sum(len(block.watch.nodes) for block in blocks if block.watch)
        if nodes >= _FEWEST_SHELVED_NODES and read_array_header(self._header)[0]:
            self._shelf.put(self._slot, blocks, self._version)

    def _encode_changes(self, value: Any) -> bytes | None:
        header, items = _split(value)
        old = self._blocks if self._version == Names.version else []
        self._blocks = blocks = []
        position = 0
        for block in old:
            if not block.matches(items, position):
                break
            blocks.append(block)
            position += len(block.items)
        if position == len(items) and len(blocks) == len(old) and header == self._header and old:
            self._misses = 0
            return self._data
        if not self._encode_rest(items, position, old, is_whole=not header):
            return None
        self._header, self._version = header, Names.version
        data = b"".join([header, *[block.data for block in blocks]])
        return data if len(data) <= self._codec.limits.value_bytes else None

    def _encode_rest(self, items: list[Any], start: int, old: list[_Block], is_whole: bool) -> bool:
        """Add blocks for `items[start:]`. False if they are past the size limit."""
        blocks, room = self._blocks, self._codec.limits.value_bytes
        # Later blocks may still hold, perhaps elsewhere: a window slides, an item is removed.
        later = {id(block.items[0]): block for block in old[len(blocks) + 1 :]}
        wasted = sum(len(block.data) for block in old[len(blocks) :])
        total = sum(len(block.data) for block in old)
        size = max(_SMALLEST_BLOCK, len(items) // _BLOCKS_PER_VALUE)
        while start < len(items) and room >= 0:
            block = later.pop(id(items[start]), None)
            if block is not None and block.matches(items, start):
                wasted -= len(block.data)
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
        if old:
            # Watching a value that keeps being replaced costs more than it saves.
            self._misses = min(self._misses + 1, 6) if 2 * wasted > total else 0
            self._rest = min(max(2**self._misses - 2, 0), _LONGEST_REST)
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
