"""Tells whether some values have changed in place, much faster than encoding them again.

A `Watch` lists every mutable object inside the values, with the very objects that each one refers
to. While all of those are the same objects, in the same places, the content is the same: the rest
is immutable. Every check is a pass over a flat list that runs in C.
"""

from __future__ import annotations

from _weakref import getweakrefcount
from collections.abc import Iterable
from functools import lru_cache
from gc import get_referents
from itertools import chain
from sys import getrefcount
from typing import Any, Final

from stepwell._codec import standard
from stepwell._codec.classes import family
from stepwell._codec.identity import addresses
from stepwell._codec.kinds import registered
from stepwell._codec.objects import slots_of
from stepwell._codec.wire import DATACLASS, ENUM, IMMUTABLE, MODEL, NAMED_TUPLE

# Watching comes before encoding, so it needs its own defence against cyclic and enormous values.
_MOST_DEPTH: Final = 48
_MOST_ITEMS: Final = 1_000_000

_LISTED: Final = sum(map(getrefcount, [[]]))
"""What `is_unshared` counts for an object that only `Watch.nodes` refers to."""


class Unwatchable(Exception):
    """The values hold something whose changes only encoding can show, such as an array."""


class Watch:
    __slots__ = (
        *("containers", "copies", "dicts", "empties", "holders", "keys", "nodes"),
        *("addresses", "own_references", "referents", "size"),
    )

    def __init__(self, values: list[Any]) -> None:
        """Watch the items of `values`, a list that the caller keeps and shows to nobody."""
        # Objects and filled containers, and what they refer to: values, slots and classes.
        self.holders: list[Any] = []
        # Filled containers and their shallow copies, which show lengths and dict keys.
        self.containers: list[Any] = []
        self.copies: list[Any] = []
        self.empties: list[Any] = []
        # Dicts whose order counts, and their keys in that order.
        self.dicts: list[dict[Any, Any]] = []
        # All that is mutable or leads to something mutable, and the references to it that the
        # values and the watch account for.
        self.nodes: list[Any] = []
        self.own_references = 0
        self.size = 0
        self._add_all(values, 1, 0)
        self.referents = get_referents(*self.holders)
        self.addresses = addresses(self.referents)
        self.keys = list(chain.from_iterable(self.dicts))

    def absorb(self, other: Watch) -> None:
        self.holders += other.holders
        self.containers += other.containers
        self.copies += other.copies
        self.empties += other.empties
        self.dicts += other.dicts
        self.nodes += other.nodes
        self.own_references += other.own_references
        self.size += other.size
        self.referents += other.referents
        self.addresses += other.addresses
        self.keys += other.keys

    def is_intact(self) -> bool:
        try:
            return (
                not any(self.empties)
                and addresses(get_referents(*self.holders)) == self.addresses
                and self.containers == self.copies
                and (not self.dicts or list(chain.from_iterable(self.dicts)) == self.keys)
            )
        except Exception:  # Comparing objects that changed places may run any `__eq__`.
            return False

    def is_unshared(self) -> bool:
        """Whether nothing else can reach a mutable part, and no part occurs twice.

        Meaningful only if the watch is intact: no count can then be lower than expected, so the
        sum shows whether any is higher.
        """
        expected = self.own_references + _LISTED * len(self.nodes)
        return sum(map(getrefcount, self.nodes)) == expected and not any(
            map(getweakrefcount, self.holders)
        )

    def _add_all(self, values: Iterable[Any], references: int, depth: int) -> None:
        """Watch `values`, each of which has that many references from its parent and the watch."""
        for value in values:
            kind = type(value)
            if kind in IMMUTABLE:
                continue
            if kind is not dict and kind is not list and kind is not set:
                self._add_other(value, references, depth + 1)
            elif value:
                self._add_container(value, references, depth + 1)
                if kind is dict:
                    self.dicts.append(value)
                    self.own_references += 1
            else:
                self.empties.append(value)
                self.nodes.append(value)
                self.own_references += references + 1

    def _descend(self, length: int, depth: int) -> None:
        self.size += length
        if depth > _MOST_DEPTH or self.size > _MOST_ITEMS:
            raise Unwatchable

    def _add_container(self, container: Any, references: int, depth: int) -> None:
        self._descend(len(container), depth)
        self._copy(container, references + 1)
        self.holders.append(container)
        if not IMMUTABLE.issuperset(map(type, container)):
            # A dict's key would be in `keys` too, so a mutable one just counts as shared.
            self._add_all(container, 3, depth)
        if type(container) is dict:
            self._add_all(container.values(), 3, depth)

    def _copy(self, container: Any, references: int) -> None:
        self.containers.append(container)
        self.copies.append(container.copy())
        self.nodes.append(container)
        self.own_references += references + 1

    def _add_other(self, value: Any, references: int, depth: int) -> None:
        kind: Any = type(value)
        if kind in registered:
            raise Unwatchable
        code = _code(kind)
        if code in (MODEL, DATACLASS):
            self._add_object(value, code, depth)
            self.holders.append(value)
            references += 1
        elif code in (standard.TUPLE, standard.FROZENSET, NAMED_TUPLE):
            if kind.__dictoffset__:
                raise Unwatchable
            self._descend(len(value), depth)
            before = len(self.nodes)
            self._add_all(value, 1, depth)
            if len(self.nodes) == before:
                return
        elif code == ENUM or code in standard.FROZEN:
            return
        else:
            raise Unwatchable
        self.nodes.append(value)
        self.own_references += references

    def _add_object(self, value: Any, code: int | None, depth: int) -> None:
        kind: Any = type(value)
        self._descend(1, depth)
        if kind.__dictoffset__:
            self._add_container(value.__dict__, 2, depth)
        if code == MODEL:
            self._copy(value.__pydantic_fields_set__, 2)
            self._add_all((value.__pydantic_extra__, value.__pydantic_private__), 2, depth)
            return
        try:
            slots = [slot.__get__(value) for slot in _slots(kind)]
        except AttributeError:  # A value could move to an empty slot unseen.
            raise Unwatchable from None
        self._add_all(slots, 2, depth)


@lru_cache(512)
def _code(cls: type) -> int | None:
    return family(cls) or standard.standard_code(cls)


@lru_cache(512)
def _slots(cls: type) -> list[Any]:
    return list(slots_of(cls).values())
