"""Asks CPython, for many objects at once, whether they are the same as before.

Each shortcut only reads memory of an object that is kept alive, is tried on a sample before it is
trusted, and has a portable counterpart.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from struct import pack
from typing import Any, Final

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

ADDRESS_SIZE: Final = tuple.__itemsize__


def _one_by_one(objects: Iterable[Any]) -> bytes:
    ids = list(map(id, objects))
    return pack(f"{len(ids)}P", *ids)


def _choose_reader() -> Callable[[Iterable[Any]], bytes]:
    # Offsets from one object to another fit a signed word only in a 64-bit address space.
    if ctypes is None or ADDRESS_SIZE != 8:
        return _one_by_one
    memory = ctypes.cast(id(None), ctypes.POINTER(ctypes.c_char))
    offset = tuple.__basicsize__ - id(None)

    def at_once(objects: Iterable[Any]) -> bytes:
        # A tuple already is an array of addresses. Copying it out is ten times as fast as `is`.
        objects = tuple(objects)
        start = id(objects) + offset
        return memory[start : start + len(objects) * ADDRESS_SIZE]  # type: ignore[return-value]

    probe = (None, offset, at_once)
    return (
        at_once if id(probe) < sys.maxsize and at_once(probe) == _one_by_one(probe) else _one_by_one
    )


def _choose_version_finder() -> Callable[[dict[Any, Any]], Any] | None:
    # In 3.13 setting an attribute may leave the version alone, and 3.14 has none.
    if ctypes is None or sys.version_info >= (3, 13):
        return None
    view_at, start = ctypes.c_uint64.from_address, object.__basicsize__ + ADDRESS_SIZE

    def find(mapping: dict[Any, Any]) -> Any:
        return view_at(id(mapping) + start)

    probe: dict[str, object] = {"a": 1}
    view, seen = find(probe), set()
    for value in (True, 1.0, 1):
        probe["a"] = value
        seen.add(view.value)
    return find if len(seen) == 3 else None


addresses: Final = _choose_reader()
"""The ids of some objects, packed. Keep the objects alive for as long as the result is used."""

version_of: Final = _choose_version_finder()
"""A live view of a dict's version (PEP 509), which every change renews. Keep the dict alive."""
