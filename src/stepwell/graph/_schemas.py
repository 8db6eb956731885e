"""Reading state keys, and hints about nodes, from type annotations."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from stepwell._engine.actions import is_bare
from stepwell._engine.plan import Reader, Values, Writes
from stepwell._engine.state import blame
from stepwell._values import ROOT, Command
from stepwell.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from stepwell.managed.is_last_step import ManagedValue

Fields = dict[str, BaseChannel | type[ManagedValue]]

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _class_of(schema: Any) -> Any:
    origin = get_origin(schema)
    return schema if origin in (None, Annotated) else origin


def has_keys(schema: Any) -> bool:
    kind = _class_of(schema)
    return isinstance(kind, type) and (
        is_dataclass(kind)
        or hasattr(kind, "__total__")
        or any(getattr(base, "__annotations__", None) for base in kind.__mro__)
    )


def fields_of(schema: Any) -> Fields:
    if not has_keys(schema):
        return {ROOT: _field(schema)}
    kind = _class_of(schema)
    if hasattr(kind, "model_fields"):
        kind.model_rebuild()  # A field whose annotation is not resolved would lose its reducer.
        return {name: _field(f.annotation, *f.metadata) for name, f in kind.model_fields.items()}
    hints = get_type_hints(kind, include_extras=True)
    return {name: _field(hint) for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def _field(hint: Any, *marks: Any) -> BaseChannel | type[ManagedValue]:
    origin = get_origin(hint)
    if origin is Annotated:
        return _field(*get_args(hint), *marks)
    if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
        return _field(get_args(hint)[0], *marks)
    for mark in reversed(marks):
        if isinstance(mark, DeltaChannel):
            return DeltaChannel(mark.batch, hint)  # type: ignore[arg-type]
        if isinstance(mark, BaseChannel):
            return mark
        if isinstance(mark, type) and issubclass(mark, BaseChannel | ManagedValue):
            return mark(hint) if issubclass(mark, BaseChannel) else mark
    if reducers := [mark for mark in marks if callable(mark) and not _is_type_marker(mark)]:
        return BinaryOperatorAggregate(hint, _checked(reducers[-1]))
    return LastValue(hint)


def _is_type_marker(mark: Any) -> bool:
    return isinstance(mark, type) and mark.__module__.startswith(("pydantic", "langchain"))


def _checked(reducer: Callable[..., Any]) -> Callable[..., Any]:
    try:
        signature = inspect.signature(reducer)
    except ValueError:  # Built-ins such as `max` have none.
        return reducer
    try:
        signature.bind(None, None)
    except TypeError:
        raise ValueError(
            f"Invalid reducer signature. Expected (a, b) -> c. Got {signature}"
        ) from None
    return reducer


def reader_of(schema: Any, fields: Fields, all_keys: tuple[str, ...]) -> Reader:
    if ROOT in fields:
        return Reader((ROOT,), ROOT)
    keys = tuple(key for key, field in fields.items() if isinstance(field, BaseChannel))
    managed = [(key, f.get) for key, f in fields.items() if not isinstance(f, BaseChannel)]
    kind = _class_of(schema)
    build = None if issubclass(kind, dict) else kind
    return Reader(keys, None, build, managed, keys == all_keys and not (build or managed))


def validator_of(reader: Reader) -> Callable[[Values, Writes], None] | None:
    """Only pydantic checks values. Keys that nothing has written yet may still be missing."""
    model: Any = reader.build
    if not hasattr(model, "__pydantic_validator__"):
        return None

    def validate(values: Values, writes: Writes) -> None:
        written = [key for key, _ in writes if key in reader.keys]
        try:
            if written:
                model(**reader.pick(values))
        except ValueError as error:
            for problem in error.errors():  # type: ignore[attr-defined]
                key = problem["loc"][0] if problem["loc"] else written[0]
                if key in written:
                    blame(error, key)
                    raise

    return validate


def _annotation(function: Any, which: Literal["first", "return"]) -> Any:
    """One annotation, evaluated by itself so that a fault in another does not hide it."""
    function = getattr(function, "func", None) or getattr(function, "afunc", None) or function
    if hasattr(function, "invoke") or not callable(function):
        return None
    try:
        hint = _as_written(function, which)
        if hint is None or isinstance(hint, type):
            return hint
        body = function if inspect.isroutine(function) else type(function).__call__
        names = getattr(inspect.unwrap(body), "__globals__", {})
        return get_type_hints(SimpleNamespace(__annotations__={"hint": hint}), names)["hint"]
    except (NameError, TypeError, ValueError):
        return None


def _as_written(function: Any, which: Literal["first", "return"]) -> Any:
    if is_bare(function):
        code = function.__code__
        first = code.co_varnames[0] if code.co_argcount else ""
        return function.__annotations__.get(first if which == "first" else "return")
    signature = inspect.signature(function)
    hints = [p.annotation for p in signature.parameters.values() if p.kind in _POSITIONAL]
    hint = signature.return_annotation if which == "return" else next(iter(hints), None)
    return None if hint is signature.empty else hint


def input_schema_of(function: Any, known: Container[Any]) -> Any:
    hint = None if isinstance(function, partial) else _annotation(function, "first")
    if not isinstance(hint, type):
        return None
    try:
        return hint if has_keys(hint) and (hint in known or fields_of(hint)) else None
    except NameError:
        return None


def _literals(hint: Any) -> list[Any]:
    return list(get_args(hint)) if get_origin(hint) is Literal else []


def paths_of(router: Any) -> list[Any]:
    """The names in a router's `-> Literal[...]`."""
    return _literals(_annotation(router, "return"))


def destinations_of(node: Any) -> list[str]:
    """The names in a node's `-> Command[Literal[...]]`."""
    hint = _annotation(node, "return")
    for option in get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,):
        if get_origin(option) is Command:
            return _literals(get_args(option)[0])
    return []
