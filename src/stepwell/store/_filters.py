"""What a filter means. Every backend gets its verdict on an item from here.

A filter is flattened to a list of tests, each one operator on one field, and an item must pass
them all. A missing field reads as None. Values compare only within their kind: numbers with
numbers, whatever their type; text with text; True is not 1.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from numbers import Integral, Rational, Real
from typing import Any, Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["text", "number", "flag", "other"]
Check: TypeAlias = Callable[[Any], bool]

_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", *_ORDERINGS, "$in")
_KINDS: dict[type, Kind] = {
    str: "text",
    int: "number",
    float: "number",
    bool: "flag",
    type(None): "other",
    list: "other",
    dict: "other",
}


class Test(NamedTuple):
    path: tuple[Any, ...]
    operator: str
    operand: Any


class Filter:
    def __init__(self, conditions: Mapping[str, Any]) -> None:
        if not isinstance(conditions, Mapping):
            raise TypeError(f"A filter is a dict of fields, not {type(conditions).__name__}.")
        self.tests = list(_flatten(conditions, ()))
        checks = [_on_field(test.path, _check(test)) for test in self.tests]
        self.accepts = checks[0]
        for check in checks[1:]:
            self.accepts = _both(self.accepts, check)


def classify(value: Any) -> tuple[Kind, Any]:
    """A value's kind, and the value in a type that compares exactly with the rest of that kind."""
    if kind := _KINDS.get(type(value)):
        return kind, value
    if isinstance(value, str):
        return "text", str.__str__(value)
    if isinstance(value, Integral):
        return "number", int(value)
    if isinstance(value, Decimal):
        return "number", float("nan") if value.is_nan() else value
    if isinstance(value, Real):
        return "number", value if isinstance(value, Rational) else float(value)
    return "other", value


def equal(left: Any, right: Any) -> bool:
    (kind, left), (other_kind, right) = classify(left), classify(right)
    if kind != other_kind:
        return False
    if isinstance(left, list | tuple) and isinstance(right, list | tuple):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(left[key], right[key]) for key in left)
    return (left == right) is True  # An array answers with an array.


def _is_operator(key: Any) -> bool:
    return isinstance(key, str) and key.startswith("$")


def _flatten(conditions: Mapping[str, Any], path: tuple[Any, ...]) -> Iterator[Test]:
    for key, condition in conditions.items():
        if _is_operator(key):
            if key not in _OPERATORS:
                raise ValueError(f"Unsupported operator {key!r}; use {', '.join(_OPERATORS)}.")
            if not path:
                raise ValueError(f"{key} needs a field, as in {{'price': {{{key!r}: ...}}}}.")
            yield Test(path, key, condition)
        elif not isinstance(condition, Mapping):
            yield Test((*path, key), "$eq", condition)
        elif condition:
            yield from _flatten(condition, (*path, key))
        else:
            yield Test((*path, key), "is_object", None)


def _check(test: Test) -> Check:
    _, name, operand = test
    if name == "is_object":
        return lambda value: isinstance(value, dict)
    if name == "$eq":
        return _one_of([operand])
    if name == "$ne":
        same = _one_of([operand])
        return lambda value: not same(value)
    if name != "$in":
        return _ordered(name, operand)
    if not isinstance(operand, list | tuple | set | frozenset):
        raise ValueError(f"$in takes a list of values, not {operand!r}.")
    return _one_of(list(operand))


def _one_of(options: list[Any]) -> Check:
    classified = [classify(option) for option in options]
    texts = {option for kind, option in classified if kind == "text"}
    numbers = {option for kind, option in classified if kind == "number" and option == option}

    def check(value: Any) -> bool:
        exact = type(value)
        if exact is str:
            return value in texts
        if exact is int or exact is float:
            return value in numbers
        return any(equal(value, option) for option in options)

    return check


def _ordered(name: str, operand: Any) -> Check:
    compare = _ORDERINGS[name]
    kind, bound = classify(operand)
    if kind not in ("text", "number") and not isinstance(bound, date | time | timedelta):
        raise ValueError(f"{name} takes a number, a string or a time, not {operand!r}.")

    def check(value: Any) -> bool:
        found = _KINDS.get(type(value))
        if found is None:
            found, value = classify(value)
        try:
            return found == kind and compare(value, bound) is True
        except (TypeError, ArithmeticError):  # A naive time and an aware one; Decimal and NaN.
            return False

    return check


def _field(value: Any, key: Any) -> Any:
    """A key with periods that the object does not have is read as a path."""
    if not isinstance(value, dict):
        return None
    if key in value or not isinstance(key, str) or "." not in key:
        return value.get(key)
    head, _, rest = key.partition(".")
    return _field(value.get(head), rest)


def _on_field(path: tuple[Any, ...], check: Check) -> Check:
    key, *rest = path
    inner = _on_field(tuple(rest), check) if rest else check
    if isinstance(key, str) and "." in key:
        return lambda value: inner(_field(value, key))
    return lambda value: inner(value.get(key) if isinstance(value, dict) else None)


def _both(first: Check, second: Check) -> Check:
    return lambda value: first(value) and second(value)
