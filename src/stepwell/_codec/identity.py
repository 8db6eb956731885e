"""Compares many objects by identity at once."""

from __future__ import annotations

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
