"""Asks CPython, for many objects at once, whether they are the same as before.

Each shortcut only reads memory of an object that is kept alive, is tried on a sample before it is
trusted, and has a portable counterpart.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache
from struct import pack
from typing import Any, Final

ADDRESS_SIZE: Final = tuple.__itemsize__


def addresses(objects: Iterable[Any]) -> bytes:
    """The ids of `objects`, packed. Keep the objects alive for as long as the result is used."""
    return _reader()(tuple(objects))


def _one_by_one(objects: tuple[Any, ...]) -> bytes:
    return pack(f"{len(objects)}P", *map(id, objects))


@cache
def _reader() -> Callable[[tuple[Any, ...]], bytes]:
    try:
        from ctypes import string_at
    except ImportError:
        return _one_by_one
    start = tuple.__basicsize__

    def at_once(objects: tuple[Any, ...]) -> bytes:
        # A tuple already is an array of addresses. Copying it out is ten times as fast as `is`.
        return string_at(id(objects) + start, len(objects) * ADDRESS_SIZE)

    probe = (None, start, at_once)
    return at_once if at_once(probe) == _one_by_one(probe) else _one_by_one


@cache
def version_finder() -> Callable[[dict[Any, Any]], Any] | None:
    """A function from a dict to a live view of its version (PEP 509), if dicts have one.

    Every change gives a dict a version that it never had before.
    """
    if sys.version_info >= (3, 13):  # Setting an attribute may leave it alone; 3.14 has none.
        return None
    try:
        from ctypes import c_uint64
    except ImportError:
        return None
    view_at, start = c_uint64.from_address, object.__basicsize__ + ADDRESS_SIZE

    def find(mapping: dict[Any, Any]) -> Any:
        return view_at(id(mapping) + start)

    probe: dict[str, object] = {"a": 1}
    view, seen = find(probe), set()
    for value in (True, 1.0, 1):
        probe["a"] = value
        seen.add(view.value)
    return find if len(seen) == 3 else None
