"""The arguments of a tool that the graph supplies, and that the model neither sees nor sets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter, signature
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, Union, get_args, get_origin

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg
from langchain_core.tools.base import _DirectlyInjectedToolArg, get_all_basemodel_annotations
from pydantic_core import core_schema
from typing_extensions import TypeVar, get_type_hints

from stepwell._engine.scope import current_scope
from stepwell._runtime import ExecutionInfo, ServerInfo
from stepwell._values import MISSING
from stepwell.store.base import BaseStore

ContextT = TypeVar("ContextT", default=None)
StateT = TypeVar("StateT", default=dict[str, Any])


class InjectedState(InjectedToolArg):
    """`Annotated[T, InjectedState]` receives the state; `InjectedState("key")`, one key of it."""

    def __init__(self, field: str | None = None) -> None:
        self.field = field


class InjectedStore(InjectedToolArg):
    """`Annotated[BaseStore, InjectedStore]` receives the graph's store."""


@dataclass
class ToolRuntime(_DirectlyInjectedToolArg, Generic[ContextT, StateT]):
    """What a tool can know of its call. Given to a parameter of this type, or named `runtime`."""

    state: StateT
    context: ContextT
    config: RunnableConfig
    stream_writer: Callable[[Any], None]
    tool_call_id: str | None
    store: BaseStore | None
    tools: list[BaseTool] = field(default_factory=list)
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    idempotency_key: str | None = None
    """The same each time this call runs, and different for every other call."""

    if not TYPE_CHECKING:

        def __class_getitem__(cls, parameters):
            return cls  # On a subscripted alias, pydantic would pass over the hook below.

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        # A tool validates and dumps its arguments, which would walk the whole state on each call.
        skipped = core_schema.plain_serializer_function_ser_schema(lambda runtime: None)
        return core_schema.any_schema(serialization=skipped)

    def emit_output_delta(self, delta: Any) -> None:
        """Report part of the output to whoever streams the `tools` mode."""
        if (scope := current_scope()) is not None and scope.wants("tools"):
            event = {"event": "tool-output-delta", "tool_call_id": self.tool_call_id}
            scope.emit("tools", {**event, "delta": delta})


Source = Callable[[ToolRuntime[Any, Any]], Any]


def injected_parameters(tool: BaseTool, messages_key: str) -> dict[str, Source]:
    """For each parameter that the graph fills, how to get its value (MISSING for its default)."""
    schema = tool.get_input_schema()
    hints = dict(get_all_basemodel_annotations(schema))
    optional = {n for n, f in getattr(schema, "model_fields", {}).items() if not f.is_required()}
    if function := getattr(tool, "func", None) or getattr(tool, "coroutine", None):
        with suppress(NameError, TypeError):  # The schema's annotations then have to do.
            hints |= get_type_hints(function, include_extras=True)
            parameters = signature(function).parameters.values()
            optional |= {p.name for p in parameters if p.default is not Parameter.empty}
    sources: dict[str, Source] = {}
    for name, hint in hints.items():
        if name == "runtime":
            sources[name] = _runtime
        for marker in _markers(hint):
            kind = marker if isinstance(marker, type) else type(marker)
            if issubclass(kind, ToolRuntime):
                sources[name] = _runtime
            elif issubclass(kind, InjectedStore):
                sources[name] = _store
            elif issubclass(kind, InjectedState):
                key = getattr(marker, "field", None)
                sources[name] = _StateSource(tool.name, key, messages_key, name in optional)
            elif issubclass(kind, InjectedToolArg):
                sources.setdefault(name, _unset)
    sources.pop("return", None)
    return sources


def _markers(hint: Any) -> Iterator[Any]:
    """The classes and `Annotated` metadata of an annotation, looking through unions."""
    origin = get_origin(hint)
    if origin in (Annotated, Union, UnionType):
        for part in get_args(hint):
            yield from _markers(part)
    else:
        yield origin or hint


def _runtime(runtime: ToolRuntime[Any, Any]) -> Any:
    return runtime


def _unset(runtime: ToolRuntime[Any, Any]) -> Any:
    return MISSING


def _store(runtime: ToolRuntime[Any, Any]) -> Any:
    if runtime.store is None:
        raise ValueError(
            "Cannot inject store into a tool with an InjectedStore parameter: "
            "compile the graph with store=..."
        )
    return runtime.store


@dataclass(frozen=True)
class _StateSource:
    tool: str
    key: str | None
    messages_key: str
    optional: bool

    def __call__(self, runtime: ToolRuntime[Any, Any]) -> Any:
        state = runtime.state
        if self.key is None:
            return state
        if isinstance(state, list):
            state = {self.messages_key: state}
        value = read_key(state, self.key, MISSING)
        if value is MISSING and not self.optional:
            raise KeyError(f"Tool {self.tool!r} needs the state key {self.key!r}, which is not set")
        return value


def read_key(state: Any, key: str, default: Any = None) -> Any:
    """One key of a state that is a mapping, a dataclass or a pydantic model."""
    return state.get(key, default) if isinstance(state, Mapping) else getattr(state, key, default)
