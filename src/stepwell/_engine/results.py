"""What a node's return value means: writes to the state, and places to go next."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from stepwell._engine.plan import Plan, Writes
from stepwell._values import ROOT, Command, Send
from stepwell.errors import InvalidUpdateError, ParentCommand

Targets = Sequence[Any]


def interpret(plan: Plan, result: Any, name: str) -> tuple[Writes, Targets]:
    if plan.collect:
        return plan.collect(result), ()
    is_several = isinstance(result, list | tuple) and any(
        isinstance(item, Command | Send) for item in result
    )
    writes: list[tuple[str, Any]] = []
    targets: list[Any] = []
    for item in result if is_several else (result,):
        if isinstance(item, Command):
            if item.graph is not None:
                raise ParentCommand(item)
            writes += writes_of(plan, item.update, plan.channels, name)
            targets += as_targets(item.goto)
        elif isinstance(item, Send):
            targets.append(item)
        else:
            writes += writes_of(plan, item, plan.channels, name)
    return writes, targets


def as_targets(goto: Any) -> Targets:
    if goto is None:
        return ()
    return (goto,) if isinstance(goto, str | Send) else list(goto)


def writes_of(plan: Plan, update: Any, keys: Collection[str], name: str) -> Writes:
    """The part of an update that concerns `keys`."""
    if update is None:
        return ()
    if ROOT in keys:
        return [(ROOT, update)]
    if isinstance(update, Mapping):
        pairs: Any = update.items()
    elif isinstance(update, list | tuple) and update and all(map(_is_pair, update)):
        pairs = update
    elif hasattr(type(update), "model_fields"):
        pairs = _model_fields(update)
    elif names := [key for key in keys if _declares(type(update), key) and hasattr(update, key)]:
        pairs = [(key, getattr(update, key)) for key in names]
    elif hasattr(update, "__dataclass_fields__"):
        pairs = ()
    else:
        source = "The input" if name == plan.entry.name else f"The update from node {name!r}"
        raise InvalidUpdateError(
            f"Expected dict, got {update!r:.200}. {source} must be a dict of state keys, the "
            "state's class, a Command or None."
        )
    return [(key, value) for key, value in pairs if key in keys]


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str)


def _declares(kind: type, key: str) -> bool:
    return any(key in getattr(base, "__annotations__", ()) for base in kind.__mro__)


def _model_fields(model: Any) -> Writes:
    """A field left at a default of None says nothing, so it must not erase the state's value."""
    return [
        (name, value)
        for name, field in type(model).model_fields.items()
        if (value := getattr(model, name)) is not None
        or field.default is not None
        or name in model.model_fields_set
    ]


def prepare(
    plan: Plan, writes: Writes, run_id: str | None = None, is_input: bool = False
) -> Writes:
    """Give reducers their say before writes are saved, as `add_messages` does to assign ids."""
    preparers = plan.preparers
    return [
        (key, preparers[key](value, (key, run_id) if is_input else None))
        if key in preparers
        else (key, value)
        for key, value in writes
    ]
