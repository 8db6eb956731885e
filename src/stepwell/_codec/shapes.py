"""What the marker of an object says: its class, and which field each part of the row is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

from ormsgpack import Ext, packb, unpackb

from stepwell._codec.classes import KNOWN
from stepwell._codec.wire import Refusal

_COMMON_FIELDS: Final = (
    *("content", "additional_kwargs", "response_metadata", "type", "name", "id", "tool_calls"),
    *("invalid_tool_calls", "usage_metadata", "tool_call_id", "artifact", "status", "role"),
    *("tool_call_chunks", "chunk_position", "page_content", "metadata", "node", "arg", "timeout"),
    *("graph", "update", "goto", "resume", "value", "response_schema"),
)
"""Stored by position, so only ever append."""


class Shape(NamedTuple):
    name: str
    fields: Sequence[str] = ()
    given: Sequence[str] = ()
    """A model's `model_fields_set`."""
    unset: Sequence[str] = ()
    """Fields that the class had and the object lacked, as opposed to those added since."""

    def marker(self, code: int) -> Ext:
        lists = [_shorten(names, _COMMON_FIELDS) for names in self[1:]]
        while lists and not lists[-1]:
            lists.pop()
        return Ext(code, packb([*_shorten([self.name], KNOWN), *lists]))

    @classmethod
    def read(cls, payload: bytes) -> Shape:
        name, *lists = unpackb(payload)
        return cls(*_expand([name], KNOWN), *(_expand(names, _COMMON_FIELDS) for names in lists))


def _shorten(words: Iterable[str], table: Sequence[str]) -> list[str | int]:
    short: list[str | int] = []
    for word in words:
        if not isinstance(word, str):
            raise Refusal(f"the attribute name {word!r} is not a string")
        short.append(table.index(word) if word in table else word)
    return short


def _expand(words: Iterable[Any], table: Sequence[str]) -> list[str]:
    return [word if type(word) is str else table[word] for word in words]
