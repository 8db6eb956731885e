"""Lets SQL skip items that cannot pass a filter, although it cannot read their values.

Beside each value is its sketch: an entry for every text, number and flag in it and in its nested
objects. A filter becomes a condition on those bytes that holds for every item that passes and for
few others; `_filters` then gives the verdict. An item without a sketch is always a candidate.

    entry = 0xFF, path, 0xFE, kind, body, 0x00

UTF-8 never uses 0xFF or 0xFE, so no text can imitate the start of an entry. Within a kind, bodies
sort as their values do, though near values may share one.

A sketch also sets two `bits` of a 63-bit number for each entry, a Bloom filter that rules out most
items far faster than a search of their bytes. Both are stored, so this is a format.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from zlib import crc32

from stepwell.store._filters import Filter, Test, classify
from stepwell.store._namespaces import utf8

_TEXT_BYTES = 32
"""A longer text is cut here and followed by its checksum."""
_MOST_TESTS = 16
_MOST_OPTIONS = 32
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "abcdefghij")  # For the names of parameters.
_DOUBLE = struct.Struct(">d")


UNKNOWN: tuple[bytes | None, int] = (None, -1)


def sketch(value: dict[Any, Any], room: int) -> tuple[bytes | None, int]:
    """A sketch and its bits; `UNKNOWN` if it exceeds `room` bytes or two fields share a path."""
    entries: dict[str, bytes] = {}
    objects, bits = [("", value)], 0
    for prefix, fields in objects:
        for key, field in fields.items():
            if not isinstance(key, str):
                continue
            path = prefix + key
            if isinstance(field, dict):
                objects.append((path + ".", field))
            elif body := _body(field):
                entry = b"%b%b\0" % (_head(path), body)
                room -= len(entry)
                if room < 0 or path in entries:
                    return UNKNOWN
                entries[path] = entry
                bits |= _bits(entry)
    return b"".join(entries.values()), bits


def condition(filter: Filter | None, dialect: str, params: dict[str, Any]) -> str:
    """SQL to append to a WHERE clause. The filter's own text goes into `params`."""
    if filter is None:
        return ""
    writer = _Writer(dialect, params)
    clauses = [clause for test in filter.tests[:_MOST_TESTS] for clause in writer.clauses(test)]
    return f" AND ({' AND '.join(clauses)} OR sketch IS NULL)" if clauses else ""


class _Writer:
    def __init__(self, dialect: str, params: dict[str, Any]) -> None:
        self._search = "instr(sketch, {})" if dialect == "sqlite" else "position({} IN sketch)"
        self._params = params

    def clauses(self, test: Test) -> Iterator[str]:
        if not all(isinstance(key, str) for key in test.path):
            return
        head = _head(".".join(test.path))
        if test.operator in ("$eq", "$in"):
            options = [test.operand] if test.operator == "$eq" else test.operand
            bodies = [_body(option) for option in options]
            if 0 < len(bodies) <= _MOST_OPTIONS and all(bodies):
                found = [self._holds(head + body + b"\0") for body in bodies]
                yield f"({' OR '.join(found)})"
        elif test.operator in ("$gt", "$gte", "$lt", "$lte") and (body := _body(test.operand)):
            # A bound stops short of a checksum, and of a NUL, which would read as an entry's end.
            head, bound = head + body[:1], body[1 : 1 + _TEXT_BYTES].partition(b"\0")[0]
            start, sign = self._position(head), ">=" if test.operator.startswith("$g") else "<="
            yield f"substr(sketch, {start} + {len(head)}, {len(bound)}) {sign} {self._bind(bound)}"
            yield f"{start} > 0"

    def _holds(self, entry: bytes) -> str:
        bits = self._bind(_bits(entry))
        return f"(bits & {bits}) = {bits} AND {self._position(entry)} > 0"

    def _position(self, needle: bytes) -> str:
        return self._search.format(self._bind(needle))

    def _bind(self, data: bytes | int) -> str:
        name = f"needle_{len(self._params)}".translate(_DIGITS_AS_LETTERS)
        self._params[name] = data
        return f":{name}"


def _bits(entry: bytes) -> int:
    checksum = crc32(entry)
    return 1 << checksum % 63 | 1 << (checksum >> 16) % 63


@lru_cache(maxsize=1024)
def _head(path: str) -> bytes:
    return b"\xff%b\xfe" % utf8(path)


def _body(value: Any) -> bytes:
    """With its kind in front; empty for what a sketch leaves out."""
    kind, value = classify(value)
    if kind == "text":
        text = utf8(value)
        if len(text) <= _TEXT_BYTES:
            return b"t" + text
        return b"t%b%08x" % (text[:_TEXT_BYTES], crc32(text))
    if kind == "number":
        return b"n%016x" % _rank(value)
    if kind == "flag":
        return b"f1" if value else b"f0"
    return b""


def _rank(number: Any) -> int:
    """The nearest float's place among all floats."""
    try:
        nearest = float(number) + 0.0  # Makes -0.0 into 0.0.
    except OverflowError:
        nearest = math.inf if number > 0 else -math.inf
    bits = int.from_bytes(_DOUBLE.pack(nearest))
    return bits ^ (2**64 - 1 if bits >> 63 else 2**63)
