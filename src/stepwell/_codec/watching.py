"""Tells whether some values have changed in place, much faster than encoding them again.

A `Watch` lists every mutable object inside the values, with the very objects that each one refers
to. While all of those are the same objects, in the same places, the content is the same: the rest
is immutable. Every check is a pass over a flat list that runs in C.
"""

from __future__ import annotations

from _weakref import getweakrefcount
from collections.abc import Callable, Sequence
from functools import lru_cache
from gc import get_referents
from itertools import chain
from sys import getrefcount
from typing import Any, Final

from stepwell._codec import standard
from stepwell._codec.classes import family
from stepwell._codec.identity import addresses, version_of
from stepwell._codec.kinds import registered
from stepwell._codec.objects import slots_of
from stepwell._codec.wire import DATACLASS, ENUM, IMMUTABLE, MODEL, NAMED_TUPLE

# Watching comes before encoding, so it needs its own defence against cyclic and enormous values.
_MOST_ITEMS: Final = 1_000_000
_LONG: Final = 256

_GAP: Final = (object(),)
"""Follows a container in a flat list, so that an item cannot move to the next one unseen."""

_UNSHARED: Final = sum(map(getrefcount, [[]])) + 3
"""The references to a node: from `nodes`, its parent, `kept`, and the one list that checks it."""


class Unwatchable(Exception):
    """The values hold something whose changes only encoding can show, such as a deque."""


class _DictsByVersion:
    __slots__ = ("dicts", "find", "seen", "views")

    def __init__(self, find: Callable[[dict[Any, Any]], Any]) -> None:
        self.find = find
        self.dicts: list[Any] = []
        self.views: list[Any] = []
        self.seen = bytearray()

    def add(self, mapping: dict[Any, Any]) -> list[Any]:
        view = self.find(mapping)
        self.dicts.append(mapping)
        self.views.append(view)
        self.seen += view
        return get_referents(mapping)

    def is_intact(self) -> bool:
        return self.seen == b"".join(self.views)


class _DictsByContent:
    __slots__ = ("dicts", "keys", "keys_at", "referents_at")

    def __init__(self) -> None:
        self.dicts: list[Any] = []
        self.keys: list[Any] = []
        self.keys_at, self.referents_at = bytearray(), bytearray()

    def add(self, mapping: dict[Any, Any]) -> list[Any]:
        keys, referents = [*mapping, *_GAP], get_referents(mapping)
        if not referents:  # The attributes of an object that stores them inside itself.
            raise Unwatchable
        self.dicts += (mapping, _GAP)
        self.keys += keys
        self.keys_at += addresses(keys)
        self.referents_at += addresses([*referents, *_GAP])
        return referents

    def is_intact(self) -> bool:
        # String keys are not among a dict's referents.
        try:
            keys_at = addresses(chain.from_iterable(self.dicts))
        except RuntimeError:  # Another thread is changing one.
            return False
        return self.keys_at == keys_at and self.referents_at == addresses(
            get_referents(*self.dicts)
        )


class Watch:
    __slots__ = ("addresses", "bulky", "dicts", "empties", "holders", "kept", "nodes", "size")

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        """All that is mutable or may lead to something mutable."""
        self.kept: list[Any] = []
        """All that the nodes refer to, so that no other object can get its address."""
        self.size = 0
        self.dicts = _DictsByVersion(version_of) if version_of else _DictsByContent()
        self.empties: list[Any] = []
        self.bulky: list[tuple[Callable[[Any, Any], bool], Any, Any]] = []
        """Long lists and arrays, which have a check each."""
        self.holders: list[Any] = []
        """The other nodes. `addresses` has their referents: items, slots and classes."""
        self.addresses = bytearray()

    def is_intact(self) -> bool:
        return (
            not any(self.empties)
            and self.addresses == addresses(get_referents(*self.holders))
            and self.dicts.is_intact()
            and (not self.bulky or all(check(node, then) for check, node, then in self.bulky))
        )

    def is_unshared(self) -> bool:
        """Whether nothing else can reach a mutable part, and no part occurs twice.

        Meaningful only if the watch is intact: no count can then be lower than expected, so the
        sum shows whether any is higher.
        """
        nodes = self.nodes
        return (
            sum(map(getrefcount, nodes)) == _UNSHARED * len(nodes)
            and not any(map(getweakrefcount, self.holders))
            # Whether an array owns its memory, or may be written to, is not watched.
            and (not self.bulky or all(type(node) is list for _, node, _ in self.bulky))
        )

    def seems_unshared(self) -> bool:
        """A quick guess at `is_unshared`."""
        return sum(map(getrefcount, self.nodes[:1])) <= _UNSHARED + 1

    def add(self, values: Sequence[Any]) -> None:
        """Also watch `values`, which the caller keeps. If this raises, the watch is useless."""
        nodes, holders = self.nodes, self.holders
        pending = _mutable(values)
        shown: list[Any] = []
        for value in pending:
            kind = type(value)
            if kind in IMMUTABLE:
                continue
            if kind is dict or kind is list:
                if not value:
                    nodes.append(value)
                    self.empties.append(value)
                    continue
                if kind is dict:
                    pending += self.dicts.add(value)
                elif len(value) > _LONG:
                    pending += self._add_long_list(value)
                else:
                    holders += (value, _GAP)
                    pending += (inner := get_referents(value))
                    shown += (*inner, *_GAP)
            elif kind is set:
                holders += (value, _GAP)
                pending += (inner := get_referents(value))
                shown += (*inner, *_GAP)
            elif kind in registered:
                raise Unwatchable
            elif (is_holder := _inspector(kind)(value)) is None:  # type: ignore[arg-type]
                self.bulky.append((_has_bytes, value, _snapshot(value)))
            elif is_holder:
                holders.append(value)
                pending += (inner := get_referents(value))
                shown += inner
            else:
                continue
            nodes.append(value)
            if len(pending) > _MOST_ITEMS:
                raise Unwatchable
        self.kept += pending
        self.size += len(pending)
        if shown:
            self.addresses += addresses(shown)

    def _add_long_list(self, value: list[Any]) -> list[Any]:
        items = tuple(value)
        self.size += len(items)
        if self.size > 8 * _MOST_ITEMS:
            raise Unwatchable
        mutable = _mutable(items)
        self.kept.append([item for item in items if type(item) in IMMUTABLE] if mutable else items)
        self.bulky.append((_has_items, value, addresses(items)))
        return mutable


def _mutable(values: Sequence[Any]) -> list[Any]:
    if len(values) > _LONG and IMMUTABLE.issuperset(map(type, values)):
        return []
    return [value for value in values if type(value) not in IMMUTABLE]


def _has_items(value: list[Any], located: bytes) -> bool:
    return addresses(value) == located


def _snapshot(array: Any) -> tuple[Any, bytes]:
    with memoryview(array) as view:
        if not view.c_contiguous or view.nbytes > 64 * _MOST_ITEMS:
            raise Unwatchable
        return (view.format, view.shape, view.strides), view.tobytes()


def _has_bytes(array: Any, snapshot: tuple[Any, bytes]) -> bool:
    layout, data = snapshot
    try:
        with memoryview(array) as view:
            return layout == (view.format, view.shape, view.strides) and data.startswith(view)
    except ValueError:  # It has been given a dtype that no buffer can have.
        return False


@lru_cache(512)
def _inspector(cls: Any) -> Callable[[Any], bool | None]:
    """Tells if an instance is a holder (True), cannot change (False), or is an array (None)."""
    code = family(cls) or standard.standard_code(cls)
    if code == ENUM or code in standard.FROZEN or issubclass(cls, type):
        return lambda value: False
    if code == standard.ARRAY or cls is bytearray:
        return lambda value: None
    if code in (standard.TUPLE, standard.FROZENSET, NAMED_TUPLE) and not cls.__dictoffset__:
        return lambda value: bool(_mutable(value))
    if code not in (MODEL, DATACLASS):
        raise Unwatchable
    slots = list(slots_of(cls).values()) if code == DATACLASS else []

    def inspect(value: Any) -> bool:
        if cls.__dictoffset__:
            vars(value)  # Makes the dict, if the attributes have done without one so far.
        for slot in slots:
            slot.__get__(value)  # Raises if it is empty, since a value could move to it unseen.
        return True

    return inspect
