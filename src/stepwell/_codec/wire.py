"""The encoding: MessagePack, in which every other type is a *row*.

A row is an array whose first item is an extension value, its *marker*. The marker says what the
row stands for and the other items are the parts. Rows nest as arrays do, so one call packs or
parses a whole value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import call, itemgetter
from types import FunctionType
from typing import Any, Final

from ormsgpack import Ext, packb, unpackb

from stepwell.errors import CorruptDataError

IMMUTABLE: Final = frozenset({str, int, float, bool, type(None), bytes, complex, range})
"""Exact types whose values cannot change, and so need no copy."""

# Extension codes whose payload names a class. Lower codes are in `standard.TYPES`.
DATACLASS, MODEL, NAMED_TUPLE, ENUM, REGISTERED = range(100, 105)

Writer = Callable[[Any], tuple[Ext, Iterable[Any]]]
"""Splits a value into its marker and its parts."""
Builder = Callable[[list[Any]], Any]
"""Makes a value from a row whose parts are already built. Always a plain function."""

pack: Final[Callable[[Any], bytes]] = packb

_END: Final = b"\xff\x00end"
_PACKED_END: Final = packb(_END)
_first: Final = itemgetter(0)


class Refusal(Exception):
    """Why a value cannot be saved. `path` leads to it, innermost step first."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.path: list[str | int] = []


def unpack(data: bytes) -> Any:
    """Plain MessagePack, for the project's own envelopes."""
    try:
        return unpackb(data)
    except ValueError as error:
        raise CorruptDataError(f"Stored bytes are damaged: {error}") from None


def array_header(count: int) -> bytes:
    return _header(count, 0x90, 0xDC)


def map_header(count: int) -> bytes:
    return _header(count, 0x80, 0xDE)


def _header(count: int, short: int, long: int) -> bytes:
    if count < 16:
        return (short + count).to_bytes()
    if count < 2**16:
        return (long << 16 | count).to_bytes(3)
    return (long + 1 << 32 | count).to_bytes(5)


def read_array_header(data: bytes) -> tuple[int, int]:
    """The number of items and where they start; zeros if `data` is not an array."""
    first = data[0] if data else 0
    if first >> 4 == 9:
        return first & 15, 1
    end = 3 if first == 0xDC else 5 if first == 0xDD else 0
    return int.from_bytes(data[1:end]), end


def cut_items(count: int, body: bytes, size: int) -> list[tuple[int, bytes]]:
    """The length and bytes of each run of `size` among `count` encoded items."""
    if count <= size:
        return [(count, body)]
    items = unpackb(array_header(count) + body, ext_hook=Ext)
    try:
        runs = [items[at : at + size] for at in range(0, count, size)]
        return [(len(run), array_body(packb(run))) for run in runs]
    except TypeError:  # Nested more deeply than the packer goes.
        return [(count, body)]


def array_body(data: bytes) -> bytes:
    return data[read_array_header(data)[1] :]


def parse(data: bytes, read_marker: Callable[[int, bytes], Any]) -> Any:
    """The arrays, maps and scalars of `data`, with each marker replaced by `read_marker`."""
    # The parser ignores trailing bytes, so make it show where it stopped.
    tree, end = unpackb(b"".join((b"\x92", data, _PACKED_END)), ext_hook=read_marker)
    if end != _END:
        raise ValueError("bytes follow the value")
    return tree


def build(tree: Any, builders: list[Builder]) -> Any:
    """Replace the rows of a parsed tree, whose markers became `builders`, by their values."""
    if type(tree) is list:
        if len(builders) == 1 and tree[0] is builders[0]:
            return builders[0](tree)
        if len(builders) == len(tree) and _heads(tree) == builders:
            # Every marker is accounted for, so there is no need to look inside the rows.
            return list(map(call, builders, tree))
    built: list[Builder] = []
    value = _build_nested(tree, built)
    if len(built) != len(builders):
        raise ValueError("a marker is out of place")
    return value


def _heads(rows: list[Any]) -> list[Any] | None:
    try:
        return list(map(_first, rows))
    except (TypeError, LookupError):
        return None


def _build_nested(node: Any, built: list[Builder]) -> Any:
    is_list = type(node) is list
    for place, child in enumerate(node) if is_list else node.items():
        kind = type(child)
        if (kind is list or kind is dict) and child:
            node[place] = _build_nested(child, built)
    if is_list and type(node[0]) is FunctionType:
        built.append(node[0])
        return node[0](node)
    return node
