"""Carrying an edit of a value's description back to the value.

A description drops types, and hides secrets. So only what the edit touched is rebuilt, in the type
that it had, and everything else stays the object that it was.
"""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from datetime import date, time
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from operator import ne
from pathlib import PurePath
from typing import Any, Final
from uuid import UUID

from stepwell._operating.differences import align, fingerprint

_PLAIN: Final = (str, int, float, bool, type(None))
_HIDDEN: Final = "**********"


def revise(value: Any, shown: Any, edited: Any, path: str) -> Any:
    """`value`, whose description is `shown`, changed so that its description is `edited`."""
    if fingerprint(shown) == fingerprint(edited):
        return value
    if type(value) in _PLAIN or edited is None:
        return _plain(edited, path)
    if type(shown) is type(edited) is list and type(value) in (list, tuple, deque):
        items = _revise_items(list(value), shown, edited, path)
        return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
    if type(edited) is list and type(value) in (set, frozenset):
        if all(type(item) in _PLAIN for item in (*value, *edited)):
            return type(value)(edited)
    elif type(shown) is type(edited) is dict and shown.get("$type") == edited.get("$type"):
        revise_parts = _revise_mapping if isinstance(value, dict) else _revise_object
        return revise_parts(value, shown, edited, path)
    elif type(value) in (list, dict):
        return _plain(edited, path)
    elif type(edited) is str:
        return _from_text(value, edited, path)
    raise _refusal(value, path)


def _revise_items(items: list[Any], shown: list[Any], edited: list[Any], path: str) -> list[Any]:
    before, after = [*map(fingerprint, shown)], [*map(fingerprint, edited)]
    if _HIDDEN.encode() in b"".join(before) and _is_ambiguous(before, after):
        raise ValueError(
            f"{path} holds hidden secrets, and it is unclear which item keeps which. Change one "
            "item, or only remove or move items that differ visibly."
        )
    by_type = {_type_of(each): at for at, each in enumerate(shown)}
    by_content = {content: at for at, content in enumerate(before)}
    revised = []
    for old, new in align(before, after):
        if new is None:
            continue
        item, place = edited[new], f"{path}[{new}]"
        if after[new] in by_content and (old is None or before[old] != after[new]):
            old = by_content[after[new]]  # Moved or repeated.
        elif old is None or _type_of(shown[old]) != _type_of(item):
            # A new object takes its class from a neighbour.
            old = by_type.get(_type_of(item)) if _type_of(item) else None
        revised.append(
            _plain(item, place) if old is None else revise(items[old], shown[old], item, place)
        )
    return revised


def _is_ambiguous(before: list[bytes], after: list[bytes]) -> bool:
    if len(set(before)) < len(before):
        return True
    is_one_change = len(before) == len(after) and sum(map(ne, before, after)) == 1
    return not (is_one_change or set(after) <= set(before))


def _type_of(shown: Any) -> str | None:
    return str(shown["$type"]) if type(shown) is dict and "$type" in shown else None


def _revise_mapping(value: Any, shown: Any, edited: Any, path: str) -> Any:
    keys = dict(zip(shown, value, strict=False))
    if len(shown) != len(value) or ("$type" in shown and "$type" not in value):
        raise _refusal(value, path)
    revised = copy.copy(value)
    revised.clear()
    for name, item in edited.items():
        place = f"{path}.{name}"
        if name in keys:
            revised[keys[name]] = revise(value[keys[name]], shown[name], item, place)
        else:
            revised[name] = _plain(item, place)
    return revised


def _revise_object(value: Any, shown: Any, edited: Any, path: str) -> Any:
    if shown.keys() != edited.keys():
        raise ValueError(f"Keep the fields of {path}: {', '.join(shown)}.")
    if isinstance(value, Enum):
        return type(value)(edited["value"])
    is_model = hasattr(value, "model_copy")
    if not (is_model or dataclasses.is_dataclass(value) or hasattr(value, "_replace")):
        raise _refusal(value, path)
    fields = {
        name: revise(getattr(value, name), shown[name], item, f"{path}.{name}")
        for name, item in edited.items()
        if fingerprint(item) != fingerprint(shown[name])
    }
    if is_model:
        return value.model_copy(update=fields)
    if isinstance(value, tuple):
        return value._replace(**fields)  # type: ignore[attr-defined]
    revised = copy.copy(value)
    for name, item in fields.items():
        object.__setattr__(revised, name, item)  # The class may be frozen.
    return revised


def _from_text(value: Any, text: str, path: str) -> Any:
    kind = type(value)
    if not isinstance(value, date | time | Decimal | Fraction | UUID | PurePath):
        raise _refusal(value, path)
    try:
        return getattr(kind, "fromisoformat", kind)(text)
    except (ValueError, ArithmeticError):
        raise ValueError(f"{path} is a {kind.__name__}, and {text!r} is not one.") from None


def _plain(edited: Any, path: str) -> Any:
    """New JSON is taken as it is, so it cannot stand for an object or a secret."""
    if edited == _HIDDEN:
        raise ValueError(f"A hidden secret cannot be moved or copied to {path}.")
    if kind := _type_of(edited):
        raise ValueError(f"A new {kind} cannot be made from JSON at {path}. Send it as an update.")
    if type(edited) in (list, dict):
        for item in edited.values() if type(edited) is dict else edited:
            _plain(item, path)
    return edited


def _refusal(value: Any, path: str) -> ValueError:
    return ValueError(f"{path} is a {type(value).__name__}, which cannot be edited in this way.")
