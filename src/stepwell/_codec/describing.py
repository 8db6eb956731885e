"""Shows a stored value as JSON, without the application's classes."""

from __future__ import annotations

from math import isfinite
from typing import Any

from stepwell._codec import standard
from stepwell._codec.shapes import Shape
from stepwell._codec.wire import DATACLASS, ENUM, MODEL, NAMED_TUPLE, REGISTERED, parse
from stepwell.errors import CorruptDataError, UnknownTypeError

_SEQUENCES = ("tuple", "set", "frozenset", "UserList", "deque", "ChainMap")
_MAPPINGS = ("dict", "OrderedDict", "Counter", "UserDict", "SimpleNamespace", "defaultdict")
_WITH_SETTING = ("deque", "defaultdict")  # Their first part is the maxlen or the factory.
_LONGEST_DECIMAL_BITS = 2000


def describe(data: bytes) -> Any:
    """Strict JSON for people to read. Objects become dicts with a `"$type"`; secrets are hidden."""
    try:
        return _show(parse(data, lambda code, payload: (code, payload)))
    except Exception as error:
        raise CorruptDataError(f"A stored value is damaged: {error!r}") from error


def _show(node: Any) -> Any:
    kind = type(node)
    if kind is dict:
        return dict(zip(node, map(_show, node.values()), strict=True))
    if kind is list:
        if not node or type(node[0]) is not tuple:
            return list(map(_show, node))
        code, payload = node[0]
        if code < DATACLASS:
            return _show_standard(code, node)
        return _show_object(code, Shape.read(payload), list(map(_show, node[1:])))
    if kind is tuple:
        raise ValueError("a marker is out of place")
    if kind is bytes:
        return {"$type": "bytes", "hex": node.hex()}
    return repr(node) if kind is float and not isfinite(node) else node


def _show_object(code: int, shape: Shape, parts: list[Any]) -> dict[str, Any]:
    shown = {"$type": shape.name.rpartition(":")[2].rpartition("<locals>.")[2]}
    if code in (ENUM, REGISTERED):
        (shown["value"],) = parts
        return shown
    if code not in (DATACLASS, MODEL, NAMED_TUPLE):
        raise ValueError(f"unknown marker {code}")
    extra = None
    if code == MODEL:
        *parts, extra, _private = parts
    return shown | dict(zip(shape.fields, parts, strict=True)) | (extra or {})


def _show_standard(code: int, row: list[Any]) -> Any:
    entry = standard.TYPES[code]
    parts = row[2:] if entry.name in _WITH_SETTING else row[1:]
    if entry.name in _SEQUENCES:
        return list(map(_show, parts))
    if entry.name in _MAPPINGS:
        shown = list(map(_show, parts))
        pairs = [list(pair) for pair in zip(shown[::2], shown[1::2], strict=True)]
        as_dict = {str(key): item for key, item in pairs}
        return as_dict if len(as_dict) == len(pairs) else {"$type": entry.name, "items": pairs}
    if entry.name.startswith("Secret"):
        return "**********"
    if entry.name == "bytearray":
        return _show(*parts)
    try:
        return _show_leaf(_build_standard(row))
    except (UnknownTypeError, NotImplementedError, LookupError):  # Not available on this machine.
        return {"$type": entry.name, "value": list(map(_show, parts))}


def _build_standard(node: Any) -> Any:
    if type(node) is not list:
        return node
    built = list(map(_build_standard, node))
    return (
        standard.standard_builder(node[0][0])(built) if node and type(node[0]) is tuple else built
    )


def _show_leaf(value: Any) -> Any:
    if type(value) is int:
        return value if value.bit_length() < _LONGEST_DECIMAL_BITS else hex(value)
    if hasattr(value, "dtype"):
        plain = value.dtype.kind in "biu" or (value.dtype.kind == "f" and value.itemsize <= 8)
        return _show(value.tolist()) if plain and value.size else str(value)
    text = value.isoformat() if hasattr(value, "isoformat") else str(value)
    return text.encode("utf-8", "backslashreplace").decode()
