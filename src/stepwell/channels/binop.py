"""Keys with a reducer."""

from __future__ import annotations

import operator
from collections import abc
from collections.abc import Callable
from functools import reduce
from itertools import chain
from typing import Any, get_origin

from stepwell._values import MISSING, Overwrite
from stepwell.channels.base import BaseChannel
from stepwell.errors import InvalidUpdateError

_OVERWRITE = "__overwrite__"
_CONCRETE: dict[Any, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Set: set,
    abc.MutableSet: set,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
}


def _add_all(current: Any, writes: list[Any]) -> Any:
    if type(current) is list and all(type(write) is list for write in writes):
        return list(chain(current, *writes))
    return reduce(operator.add, writes, current)


def _union_all(current: Any, writes: list[Any]) -> Any:
    if type(current) in (dict, set) and all(type(write) is type(current) for write in writes):
        return reduce(operator.ior, writes, current.copy())
    return reduce(operator.or_, writes, current)


# Applied pair by pair, these would copy the growing value once for each write.
_IN_ONE_PASS: dict[Any, Any] = {operator.add: _add_all, operator.or_: _union_all}


def _is_overwrite(write: Any) -> bool:
    """Also true of an `Overwrite`'s JSON forms."""
    if type(write) is not dict:
        return type(write) is Overwrite
    if len(write) == 1:
        return _OVERWRITE in write
    kind = write.get("type")
    return len(write) == 2 and "value" in write and type(kind) is str and kind == _OVERWRITE


class BinaryOperatorAggregate(BaseChannel):
    """Folds each write into the value with `operator(value, write)`."""

    def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.operator = operator
        built_in = next((batch for known, batch in _IN_ONE_PASS.items() if known is operator), None)
        self.batch = built_in or getattr(operator, "batch", None)
        self._prefers_batch = self.batch is not built_in
        self.pure = bool(built_in) or operator in (max, min) or getattr(operator, "pure", False)
        self._prepare_value = getattr(operator, "prepare", None)
        if self._prepare_value:
            self.prepare = self._prepare

    def __eq__(self, other: object) -> bool:
        # Schemas that repeat a key often repeat its lambda, and lambdas cannot be compared.
        if not isinstance(other, BinaryOperatorAggregate):
            return False
        names = (getattr(channel.operator, "__name__", "") for channel in (self, other))
        return self.operator == other.operator or "<lambda>" in names

    def _prepare(self, write: Any, seed: Any) -> Any:
        assert self._prepare_value
        if _is_overwrite(write):
            return Overwrite(self._prepare_value(_overwritten(write), seed))
        return self._prepare_value(write, seed)

    def initial(self) -> Any:
        kind = get_origin(self.typ) or self.typ
        try:
            return _CONCRETE.get(kind, kind)()
        except Exception:
            return MISSING

    def merge(self, key: str, current: Any, writes: list[Any]) -> Any:
        for write in writes:
            if type(write) in (dict, Overwrite) and _is_overwrite(write):
                if sum(map(_is_overwrite, writes)) > 1:
                    raise InvalidUpdateError(
                        f"At key '{key}': Can receive only one Overwrite value per super-step."
                    )
                return _overwritten(write)
        if len(writes) == 1 and current is not MISSING and not self._prefers_batch:
            return self.operator(current, writes[0])
        if current is MISSING:
            current, *writes = writes
        if self.batch and writes:
            return self.batch(current, writes)
        return reduce(self.operator, writes, current)


def _overwritten(write: Any) -> Any:
    if type(write) is Overwrite:
        return write.value
    return write[_OVERWRITE] if _OVERWRITE in write else write["value"]
