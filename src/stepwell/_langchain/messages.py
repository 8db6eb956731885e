"""The `messages` stream mode: which messages a stream has seen, and showing it the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage

from stepwell._engine.scope import Scope, require_scope
from stepwell._values import Command, Overwrite
from stepwell.constants import TAG_HIDDEN

if TYPE_CHECKING:
    from stepwell._engine.sinks import Sink


class _Seen:
    def __init__(self) -> None:
        self.ids: set[str | None] = set()
        self.without_id: dict[int, BaseMessage] = {}
        """By identity. Holding each one keeps its address from being reused."""

    def __contains__(self, message: BaseMessage) -> bool:
        return id(message) in self.without_id or (message.id is not None and message.id in self.ids)

    def update(self, messages: list[BaseMessage]) -> None:
        self.ids.update([message.id for message in messages])
        if None in self.ids:
            self.ids.discard(None)
            self.without_id.update({id(m): m for m in messages if m.id is None})


# Each stream has its own: a subgraph that a node streams for itself hides nothing from the caller.
_seen: WeakKeyDictionary[Sink, _Seen] = WeakKeyDictionary()


def _streams(scope: Scope) -> Iterator[tuple[Sink, _Seen]]:
    for sink in scope.run.sinks:
        if "messages" in sink.modes:
            yield sink, _seen.get(sink) or _seen.setdefault(sink, _Seen())


def _messages_in(value: Any) -> list[BaseMessage]:
    """The messages that a state or an update holds under its keys, alone or in a list."""
    if isinstance(value, Command):
        value = value.update
    if isinstance(value, list | tuple):
        found = _among(value)
        if len(found) < len(value):  # Several updates, or an update made of (key, value) pairs.
            for item in value:
                is_pair = type(item) is tuple and len(item) == 2
                if is_pair or isinstance(item, Command | dict | list):
                    found += _among(item[1]) if is_pair else _messages_in(item)
        return found
    if BaseMessage in type(value).__mro__:
        return [value]
    if isinstance(value, Mapping):
        parts = value.values()
    elif is_dataclass(value) or hasattr(type(value), "model_fields"):
        names = getattr(value, "__dataclass_fields__", None) or type(value).model_fields
        parts = [getattr(value, name, None) for name in names]  # type: ignore[assignment]
    else:
        return []
    return [message for part in parts for message in _among(part)]


def _among(value: Any) -> list[BaseMessage]:
    if type(value) is Overwrite:
        value = value.value
    items = value if isinstance(value, list | tuple) else (value,)
    return [item for item in items if BaseMessage in type(item).__mro__]


def mark_seen(scope: Scope, value: Any) -> None:
    if scope.wants("messages") and (found := _messages_in(value)):
        for _, seen in _streams(scope):
            seen.update(found)


def show(scope: Scope, message: BaseMessage, metadata: dict[str, Any]) -> None:
    """Put a whole message in each stream that has not had it."""
    if scope.abandoned:
        return
    for sink, seen in _streams(scope):
        if message not in seen:
            if message.id is None:
                message.id = str(uuid4())
            seen.ids.add(message.id)
            scope.touch()
            sink.put(scope.run, "messages", (message, metadata))


def show_result(scope: Scope, result: Any) -> None:
    if scope.wants("messages") and TAG_HIDDEN not in scope.config["tags"]:
        metadata = {"ls_integration": "langgraph", **scope.config["metadata"]}
        for message in _messages_in(result):
            show(scope, message, metadata)


def push(message: BaseMessage, key: str | None) -> None:
    scope = require_scope()
    show(scope, message, scope.config["metadata"])
    if key:
        scope.push(key, message)
