"""Turns a value into the arrays, maps and scalars that MessagePack holds exactly.

The packer alone is not enough: it writes a bytearray as bytes, and it would spend any amount of
memory on a value that repeats a large part many times.
"""

from __future__ import annotations

from collections.abc import Iterable
from gc import get_referents
from operator import length_hint
from typing import Any, Final

from ormsgpack import Ext, Fragment, packb

from stepwell._codec.kinds import find_writer, writers
from stepwell._codec.wire import Refusal
from stepwell._values import Limits

_NUMBERS: Final = frozenset({int, float, bool, type(None)})
_TEXT: Final = frozenset({str})
_PLAIN: Final = _NUMBERS | {str, bytes, list, dict}
_SHORT: Final = 16
_PLAIN_DEPTH, _PLAIN_SIZE = 16, 2**23  # Past these a value may be cyclic or vast, so it is walked.
_PACKER_DEPTH: Final = 128  # The packer stops at 255 levels, so deeper values go in stages.
_PARSER_DEPTH: Final = 1000
_WORTH_REMEMBERING: Final = 128
_OPEN: Final = (None, None, 0, -1)


def too_large(value: Any, limits: Limits) -> Refusal:
    return Refusal(
        f"this {type(value).__qualname__} takes it past the limit of {limits.value_bytes:,} bytes "
        "for one value (Limits.value_bytes)"
    )


def to_bytes(value: Any, limits: Limits) -> bytes:
    try:
        if type(value) is list and len(value) <= _SHORT and _is_flat(value):
            return packb(value)
        return packb(_Lowering(limits).lower(value, 1))
    except TypeError:
        # Big ints and lone surrogates are rare, so they are looked for only once packing fails.
        return packb(_CarefulLowering(limits).lower(value, 1))


def _is_flat(items: list[Any]) -> bool:
    size = 0
    for item in items:
        if (kind := type(item)) is str:
            size += len(item)
        elif kind not in _NUMBERS:
            return False
    return size <= _PLAIN_SIZE


class _Lowering:
    __slots__ = ("depth", "limits", "room", "seen")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.room = limits.value_bytes  # Errs on the high side.
        self.depth = limits.depth
        # By id: a value that is being lowered, or (value, result, size, depth) of a large one.
        self.seen: dict[int, tuple[Any, Any, int, int]] = {}

    def lower(self, value: Any, depth: int) -> Any:
        """Lower anything but a plain scalar."""
        identity, seen, room = id(value), self.seen, self.room
        if identity in seen:
            _, result, size, known_depth = seen[identity]
            if known_depth < 0:
                raise Refusal(f"this {type(value).__qualname__} is cyclic: it contains itself")
            if depth <= known_depth and size <= room:
                self.room -= size
                return result
        if depth > self.depth or depth > _PARSER_DEPTH:
            raise self.too_deep(value)
        seen[identity] = _OPEN
        kind = type(value)
        if kind is not dict and kind is not list:
            result = self.lower_object(value, depth + 1)
        elif len(value) > _SHORT and self.is_plain(value, depth):
            data = packb(value)
            self.room -= len(data)
            result = Fragment(data)
        elif kind is dict:
            result = self.lower_dict(value, depth + 1)
        else:
            result = self.lower_items(value, [], depth + 1)
        if self.room < 0:
            raise too_large(value, self.limits)
        if not depth % _PACKER_DEPTH:
            result = Fragment(packb(result))
        if room - self.room < _WORTH_REMEMBERING:
            del seen[identity]
        else:
            seen[identity] = (value, result, room - self.room, depth)
        return result

    def too_deep(self, value: Any) -> Refusal:
        return Refusal(
            f"this {type(value).__qualname__} is nested past the limit of "
            f"{min(self.depth, _PARSER_DEPTH)} levels (Limits.depth)"
        )

    def lower_object(self, value: Any, depth: int) -> Any:
        kind = type(value)
        write = writers.get(kind) or find_writer(kind)
        if kind.__name__ == "ndarray" and getattr(value, "nbytes", 0) > self.room:
            raise too_large(value, self.limits)  # Before it is copied.
        marker, parts = write(value)
        row = self.lower_items(parts, [marker], depth)
        if (kind is set or kind is frozenset) and self.room >= 0:
            row[1:] = sorted(row[1:], key=packb)
        return row

    def is_plain(self, value: Any, depth: int) -> bool:
        """Whether the packer can take `value` as it is. Looks a level at a time, and so in C."""
        if len(value) > self.room:
            raise too_large(value, self.limits)
        level, size = [value], 0
        for _ in range(min(self.depth - depth + 1, _PLAIN_DEPTH)):
            kinds = set(map(type, level))
            if kinds <= _NUMBERS:
                return True
            if not kinds <= _PLAIN:
                return False
            size += sum(map(length_hint, level))
            if dict in kinds and size <= _PLAIN_SIZE:
                dicts = list(filter(dict.__instancecheck__, level))
                keys = set[Any]().union(*dicts)
                if not _TEXT.issuperset(map(type, keys)):
                    return False
                size += sum(map(len, dicts)) * max(map(len, keys), default=0)
            if size > _PLAIN_SIZE:
                return False
            level = get_referents(*level)
        return False

    def lower_items(self, items: Iterable[Any], result: list[Any], depth: int) -> list[Any]:
        size = 0
        try:
            for item in items:
                kind = type(item)
                if kind is str or kind is bytes:
                    size += len(item)
                elif kind is dict or kind is list:
                    if item or depth > self.depth:
                        item = self.lower(item, depth)
                elif kind is float:
                    size += 8
                elif kind not in _NUMBERS:
                    item = self.lower(item, depth)
                result.append(item)
        except Refusal as refusal:
            if not result or type(result[0]) is not Ext:  # A row's parts have no place to name.
                refusal.path.append(len(result))
            raise
        self.room -= size + len(result)
        return result

    def lower_dict(self, mapping: dict[Any, Any], depth: int) -> Any:
        size, result = 0, mapping
        for key in mapping:
            if type(key) is not str:
                return self.lower_object(mapping, depth)
            size += len(key) + 2
        try:
            for key, item in mapping.items():
                kind = type(item)
                if kind is str or kind is bytes:
                    size += len(item)
                elif kind is float:
                    size += 8
                elif kind not in _NUMBERS:
                    if result is mapping:
                        result = mapping.copy()
                    result[key] = self.lower(item, depth)
        except Refusal as refusal:
            refusal.path.append(key)
            raise
        self.room -= size
        return result


class _CarefulLowering(_Lowering):
    """Also makes rows of the ints and strings that the packer rejects."""

    __slots__ = ()

    def is_plain(self, value: Any, depth: int) -> bool:
        return False

    def lower_items(self, items: Iterable[Any], result: list[Any], depth: int) -> list[Any]:
        start = len(result)
        super().lower_items(items, result, depth)
        result[start:] = map(self.mend, result[start:])
        return result

    def lower_dict(self, mapping: dict[Any, Any], depth: int) -> Any:
        if any(type(key) is not str or _is_odd(key) for key in mapping):
            return self.lower_object(mapping, depth)
        return {key: self.mend(item) for key, item in super().lower_dict(mapping, depth).items()}

    def mend(self, item: Any) -> Any:
        if self.room < 0:
            raise too_large(item, self.limits)
        if not _is_odd(item):
            return item
        if type(item) is str:
            self.room += len(item)  # It is about to be counted again.
        return self.lower_object(item, 0)


def _is_odd(item: Any) -> bool:
    if type(item) is int:
        return not -(2**63) <= item < 2**64
    if type(item) is str and not item.isascii():
        try:
            item.encode()
        except UnicodeEncodeError:
            return True
    return False
