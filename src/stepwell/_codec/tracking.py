"""Encodes one state key again and again, at a cost that follows what changed.

A list or dict is cut into blocks of items. Each block keeps its bytes, and a `Watch` that tells
whether they still hold. When a run ends its blocks are shelved, and a later run that loads the
same bytes takes over the objects of those that nobody has changed or still refers to.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Final, Protocol

from ormsgpack import packb

from stepwell._codec.blocks import GENERATIONS, Block, Shelf
from stepwell._codec.identity import addresses
from stepwell._codec.kinds import Names
from stepwell._codec.standard import flatten
from stepwell._codec.wire import (
    IMMUTABLE,
    array_body,
    array_header,
    cut_items,
    map_header,
    read_array_header,
)
from stepwell._values import Limits
from stepwell.errors import UnsavableValueError

_SMALLEST_TRACKED: Final = 128
_BLOCK: Final = 64
_END_BLOCK: Final = 4
_BLOCKS_PER_VALUE: Final = 16
_MOST_MISSES: Final = 5


class _Codec(Protocol):
    limits: Limits

    @property
    def has_adapted(self) -> bool: ...
    def encode(self, value: Any, key: str) -> bytes: ...
    def decode(self, data: bytes) -> Any: ...


class Tracker:
    """Gives the results of its codec for one key of one run. Not for several threads at once."""

    __slots__ = (
        *("_blocks", "_codec", "_data", "_header", "_key", "_misses", "_rest", "_shelf"),
        *("_cold_reads", "_slot", "_version"),
    )

    def __init__(self, codec: _Codec, key: str, shelf: Shelf, slot: Hashable) -> None:
        self._codec, self._key, self._shelf, self._slot = codec, key, shelf, (slot, key)
        self._blocks: list[Block] = []
        self._data = b""
        self._header: bytes | None = None  # None while the blocks may not be all of `_data`.
        self._misses = self._rest = self._cold_reads = 0
        self._version = Names.version

    def encode(self, value: Any, is_untouched: bool = False) -> bytes:
        """The bytes of `value` now; the very object returned last time, if they are the same.

        `is_untouched` promises that nothing has been changed in place since the last call.
        """
        data = None
        if self._rest:
            self._rest -= 1
        elif len(self._data) >= _SMALLEST_TRACKED and type(value) not in IMMUTABLE:
            data = self._encode_changes(value, is_untouched)
        if data is None:  # Also after a refusal: only encoding it whole says where the fault is.
            self._blocks, self._header = [], None
            data = self._codec.encode(value, self._key)
        if data != self._data:
            self._data = data
        return self._data

    def decode(self, data: bytes) -> Any:
        """A value that nothing else refers to."""
        if items := self._reuse(data):
            return items
        value = self._codec.decode(data)
        if type(value) not in IMMUTABLE:
            header, parts = _split(value)
            if data.startswith(header):
                body, cuts = data[len(header) :], self._shelf.cuts(self._slot)
                if b"".join([run for _, run in cuts]) != body or type(value) is not list:
                    cuts = [(len(parts), body)]  # Finding cuts costs as much as decoding.
                self._adopt(parts, cuts, 0)
                self._header = header if self._blocks else None
        return value

    def read(self, data: bytes) -> Any:
        """`decode` and `release`, for reading many versions of a value without changing any."""
        value = self._reuse(data)
        if not value and type(value := self._codec.decode(data)) is list:
            self._cold_reads += 1
            # One read is not worth watching, and nor are many if the caller keeps every result.
            if 1 < self._cold_reads <= 1 + GENERATIONS:
                cuts = cut_items(len(value), array_body(data), _block_size(len(value)))
                self._adopt(value, cuts, 0)
        self.release()
        return value

    def release(self) -> None:
        """Offer the objects last seen to a later `decode`, for when nobody else has them."""
        blocks, self._blocks = self._blocks, []
        if blocks and read_array_header(self._data)[0]:
            self._shelf.put(self._slot, blocks, self._version)

    def _reuse(self, data: bytes) -> list[Any]:
        """The list that `data` holds if the shelf has the start of it, or else an empty one."""
        self._blocks, self._data, self._version = [], data, Names.version
        self._header = None
        count, offset = read_array_header(data)
        items: list[Any] = []
        for block in self._shelf.take(self._slot) if count else ():
            wanted = min(len(block.items), count - len(items))
            # The list may end inside the block, as it does when history is read backwards.
            part = block.data if wanted == len(block.items) else data[offset:]
            if not (wanted and data.startswith(part, offset) and block.data.startswith(part)):
                break
            if block.is_spare():
                items += block.items[:wanted]
                self._blocks.append(block)
            else:
                items += self._decode_items(wanted, part, count)
            offset += len(part)
        if items and (len(items) < count or offset < len(data)):
            items += self._decode_items(count - len(items), data[offset:], count)
        return items

    def _decode_items(self, count: int, body: bytes, length: int) -> list[Any]:
        items: list[Any] = self._codec.decode(array_header(count) + body)
        size = _block_size(length)
        self._adopt(items, cut_items(count, body, size), size)
        return items

    def _adopt(self, items: Sequence[Any], cuts: list[tuple[int, bytes]], size: int) -> None:
        """Watch items just decoded, which saves encoding them. Blocks are filled up to `size`."""
        if not items or self._codec.has_adapted:  # What a new field was given must be saved.
            return
        blocks, start = self._blocks, 0
        for count, data in cuts:
            if not blocks or len(blocks[-1].items) + count > size:
                blocks.append(Block())
            blocks[-1].add(items[start : start + count])
            blocks[-1].data += data
            start += count

    def _encode_changes(self, value: Any, is_untouched: bool) -> bytes | None:
        """None if the value cannot be saved."""
        header, items = _split(value)
        old = self._blocks if self._version == Names.version else []
        self._blocks = blocks = []
        located, start = addresses(items), 0
        for block in old:
            if not block.matches(located, start, is_untouched):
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
        self, items: Sequence[Any], located: bytes, start: int, stale: list[Block], is_whole: bool
    ) -> bool:
        """Add blocks for `items[start:]`; those reused leave `stale`. False if far too large."""
        blocks, room = self._blocks, self._codec.limits.value_bytes
        # Later blocks may still hold, perhaps elsewhere: a window slides, an item is removed.
        later = {id(block.items[0]): block for block in stale} if stale else {}
        # An end that changes is likely to again, so it gets small blocks.
        is_front_changing = bool(stale) and not start
        back = len(items) - _END_BLOCK if stale else 0
        while start < len(items) and room >= 0:
            block = later.pop(id(items[start]), None)
            if block is not None and block.matches(located, start, False):
                stale.remove(block)
                blocks.append(block)
                start += len(block.items)
                continue
            size = _block_size(len(items))
            if is_front_changing:
                size = min(max(start // 2, _END_BLOCK), size)
            if not blocks or len(blocks[-1].items) >= size or start == back:
                blocks.append(Block())
            stop = start + size - len(blocks[-1].items)
            run = list(items[start : back if start < back < stop else stop])
            if later:
                run = run[: next((n for n, item in enumerate(run) if id(item) in later), size)]
            room -= self._extend(blocks[-1], run, is_whole)
            start += len(run)
        return room >= 0

    def _extend(self, block: Block, items: list[Any], is_whole: bool) -> int:
        """Gives the number of bytes added."""
        block.add(items)
        if is_whole:
            data = self._codec.encode(items[0], self._key)
        else:
            data = array_body(self._codec.encode(items, self._key))
        block.data += data
        return len(data)


def _block_size(length: int) -> int:
    return max(_BLOCK, length // _BLOCKS_PER_VALUE)


def _split(value: Any) -> tuple[bytes, tuple[Any, ...]]:
    """A header and items whose encodings, joined, are the encoding of `value`."""
    if type(value) is list:
        items = tuple(value)
        return array_header(len(items)), items
    if type(value) is dict and len(value) > _BLOCK:
        try:
            packb(dict.fromkeys(value))
        except TypeError:  # Not stored as a map.
            return b"", (value,)
        items = tuple(flatten(value))
        return map_header(len(items) // 2), items
    return b"", (value,)
