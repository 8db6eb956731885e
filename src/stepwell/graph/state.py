"""`StateGraph`: nodes that read a shared state and return updates to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from enum import Enum
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Self

from stepwell._engine.actions import Action
from stepwell._values import CachePolicy, RetryPolicy, Seconds, TimeoutPolicy, TracePolicy
from stepwell.channels import BaseChannel, LastValue
from stepwell.constants import END, START
from stepwell.graph import _schemas
from stepwell.graph._compiling import check_graph, make_plan
from stepwell.graph._specs import BranchSpec, Policies, StateNodeSpec
from stepwell.pregel.main import Pregel

__all__ = ["END", "START", "CompiledStateGraph", "StateGraph"]

_Retries = RetryPolicy | Sequence[RetryPolicy] | None


if TYPE_CHECKING:
    from typing_extensions import TypeVar

    _State = TypeVar("_State", default=Any)
    _Context = TypeVar("_Context", default=Any)
    _Input = TypeVar("_Input", default=Any)
    _Output = TypeVar("_Output", default=Any)

    class _Typed(Generic[_State, _Context, _Input, _Output]): ...

else:
    _State = _Context = _Input = _Output = Any

    class _Typed:
        """Takes up to four type arguments. Real defaults for them would cost an import."""

        __class_getitem__ = classmethod(GenericAlias)


class CompiledStateGraph(Pregel, _Typed[_State, _Context, _Input, _Output]):
    builder: StateGraph


class StateGraph(_Typed[_State, _Context, _Input, _Output]):
    """Describes a graph; `compile()` gives the object that runs it.

    The state is a TypedDict, dataclass or pydantic model. A key annotated as
    `Annotated[type, reducer]` combines writes; any other keeps the last one.
    """

    def __init__(
        self,
        state_schema: Any,
        context_schema: Any = None,
        *,
        input_schema: Any = None,
        output_schema: Any = None,
        config_schema: Any = None,
        input: Any = None,
        output: Any = None,
    ) -> None:
        """The last three arguments are older names for the three before them."""
        self.state_schema = state_schema
        self.context_schema = context_schema or config_schema
        self.input_schema = input_schema or input or state_schema
        self.output_schema = output_schema or output or state_schema
        self.nodes: dict[str, StateNodeSpec] = {}
        self.edges: set[tuple[str, str]] = set()
        self.waiting_edges: set[tuple[tuple[str, ...], str]] = set()
        self.branches: defaultdict[str, dict[str, BranchSpec]] = defaultdict(dict)
        self.schemas: dict[Any, _schemas.Fields] = {}
        self.channels: dict[str, BaseChannel] = {}
        self.managed: dict[str, Any] = {}
        self.defaults = Policies()
        self.compiled = False
        for schema in (state_schema, self.input_schema, self.output_schema):
            self._add_schema(schema)

    def _add_schema(self, schema: Any) -> None:
        if schema is None or schema in self.schemas:
            return
        fields = self.schemas[schema] = _schemas.fields_of(schema)
        for key, field in fields.items():
            if not isinstance(field, BaseChannel):
                self.managed[key] = field
            elif self.channels.setdefault(key, field) != field and type(field) is not LastValue:
                raise ValueError(
                    f"Channel '{key}' already exists with a different type: {schema!r} gives it "
                    "another reducer than an earlier schema did."
                )

    def set_node_defaults(
        self,
        *,
        retry_policy: _Retries = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Any = None,
        timeout: Seconds | TimeoutPolicy | None = None,
    ) -> Self:
        """Policies for every node of this graph that sets none of its own."""
        given = {
            "retry_policy": retry_policy,
            "cache_policy": cache_policy,
            "error_handler": error_handler,
            "timeout": TimeoutPolicy.coerce(timeout),
        }
        self.defaults = replace(self.defaults, **{k: v for k, v in given.items() if v is not None})
        return self

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        defer: bool = False,
        metadata: dict[str, Any] | None = None,
        input_schema: Any = None,
        retry_policy: _Retries = None,
        cache_policy: CachePolicy | None = None,
        error_handler: Any = None,
        destinations: Sequence[str] | Mapping[str, str] | None = None,
        timeout: Seconds | TimeoutPolicy | None = None,
        trace_policy: TracePolicy | None = None,
        aliases: Sequence[str] = (),
        retry: _Retries = None,
        input: Any = None,
    ) -> Self:
        """Add a function, Runnable or compiled graph, under a name or under its own.

        `aliases` are names that saved threads may still know the node by. `retry` and `input` are
        older names for `retry_policy` and `input_schema`.
        """
        if not isinstance(node, str):
            action, node = node, _name_of(node)
        if action is None:
            raise RuntimeError(f"Node `{node}` needs a function: add_node({node!r}, function)")
        name = _plain(node)
        aliases = (aliases,) if isinstance(aliases, str) else tuple(map(_plain, aliases))
        for new in (name, *aliases):
            self._check_name(new)
        schema = (
            input_schema
            or input
            or _schemas.input_schema_of(action, self.schemas)
            or self.state_schema
        )
        self._add_schema(schema)
        self.nodes[name] = StateNodeSpec(
            _action(action, name),
            schema,
            Policies(
                retry_policy or retry, cache_policy, TimeoutPolicy.coerce(timeout), error_handler
            ),
            metadata,
            destinations or _schemas.destinations_of(action),
            defer,
            trace_policy,
            aliases,
        )
        return self

    def _check_name(self, name: str) -> None:
        if name in self.nodes:
            raise ValueError(f"Node `{name}` already present.")
        if name in (START, END):
            raise ValueError(f"Node `{name}` is reserved.")
        for character in "|:\0":
            if character in name:
                raise ValueError(
                    f"{character!r} is a reserved character and is not allowed in the node names."
                )

    def add_sequence(self, nodes: Sequence[Any]) -> Self:
        """Add nodes, or `(name, node)` pairs, with an edge from each to the next."""
        if not nodes:
            raise ValueError("Sequence requires at least one node.")
        previous = None
        for item in nodes:
            name, action = item if isinstance(item, tuple) else (_name_of(item), item)
            if name in self.nodes:
                raise ValueError(f"Node names must be unique: '{name}' already exists.")
            self.add_node(name, action)
            if previous is not None:
                self.add_edge(previous, name)
            previous = name
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """With a list of sources, `end_key` waits until all of them have run."""
        starts = (start_key,) if isinstance(start_key, str) else tuple(start_key)
        if END in starts:
            raise ValueError("END cannot be a start node")
        if end_key == START:
            raise ValueError("START cannot be an end node")
        if isinstance(start_key, str):
            self.edges.add((_plain(start_key), _plain(end_key)))
            return self
        for name in (*starts, end_key):
            if name not in self.nodes and name != END:
                raise ValueError(f"Need to add_node `{name}` first")
        self.waiting_edges.add((tuple(map(_plain, starts)), _plain(end_key)))
        return self

    def add_conditional_edges(
        self, source: str, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, go where `path(state)` says: a name, a key of `path_map`, or Sends."""
        name = _name_of(path, "condition")
        name = "condition" if name == "<lambda>" else name
        if name in self.branches[source]:
            raise ValueError(f"Branch with name `{name}` already exists for node `{source}`")
        paths = _schemas.paths_of(path) if path_map is None else path_map
        ends = dict(paths) if isinstance(paths, Mapping) else {end: end for end in paths} or None
        schema = _schemas.input_schema_of(path, self.schemas)
        self._add_schema(schema)
        self.branches[_plain(source)][name] = BranchSpec(_action(path, name), ends, schema)
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: Any, path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def validate(self, interrupt: Sequence[str] | None = None) -> Self:
        check_graph(self, interrupt or ())
        self.compiled = True
        return self

    def compile(
        self,
        checkpointer: Any = None,
        *,
        cache: Any = None,
        store: Any = None,
        interrupt_before: str | Sequence[str] | None = None,
        interrupt_after: str | Sequence[str] | None = None,
        debug: bool = False,
        name: str | None = None,
        transformers: Any = None,
        version: int = 1,
        migrations: Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]] | None = None,
    ) -> CompiledStateGraph:
        """`migrations[n]` turns a state saved by version `n` into one of version `n + 1`.

        `transformers` is accepted for `create_agent`; only a kind of stream that stepwell does not
        have would use them.
        """
        before, after = _breakpoints(interrupt_before), _breakpoints(interrupt_after)
        self.validate([node for node in (*before, *after) if node != "*"])
        graph = CompiledStateGraph(
            make_plan(self, version, migrations or {}),
            name=name,
            checkpointer=checkpointer,
            store=store,
            cache=cache,
            interrupt_before_nodes=before,
            interrupt_after_nodes=after,
            debug=debug,
        )
        graph.builder = self
        return graph


def _breakpoints(names: str | Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) and names != "*" else names or []


def _plain(name: str) -> str:
    return str(name.value) if isinstance(name, Enum) else name


def _name_of(action: Any, default: str | None = None) -> str:
    if hasattr(action, "get_name"):
        return str((getattr(action, "name", None) or default) if default else action.get_name())
    return getattr(action, "__name__", None) or default or type(action).__name__


def _action(source: Any, name: str) -> Action:
    if isinstance(source, dict):
        from langchain_core.runnables import RunnableParallel

        source = RunnableParallel(source)
    return Action(source, name)
