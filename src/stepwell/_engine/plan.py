"""A graph as compiled: everything that a step would otherwise have to work out again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from stepwell._engine.actions import Action
from stepwell._storage.records import PendingTask, digest
from stepwell._values import (
    MISSING,
    ROOT,
    CachePolicy,
    Config,
    Limits,
    RetryPolicy,
    TimeoutPolicy,
    TracePolicy,
)
from stepwell.channels.base import BaseChannel
from stepwell.errors import GraphChangedError

if TYPE_CHECKING:
    from stepwell._codec import Codec
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope

Values = dict[str, Any]
Writes = Sequence[tuple[str, Any]]


class Graph(Protocol):
    """What the engine reads from a compiled graph. All but the plan may change between runs."""

    plan: Plan
    name: str
    config: Config | None
    checkpointer: Any
    store: Any
    cache: Any
    step_timeout: float | None
    interrupt_before_nodes: Sequence[str]
    interrupt_after_nodes: Sequence[str]

    async def run_as_node(self, input: Any, scope: Scope) -> Any: ...


@dataclass(eq=False, slots=True)
class Reader:
    """Picks the keys of one schema out of the state."""

    keys: tuple[str, ...]
    single: str | None = None
    """The key whose value stands for the whole, if the schema is not a set of named keys."""
    build: Callable[..., Any] | None = None
    """The schema's class, unless it is a dict."""
    managed: Sequence[tuple[str, Callable[[int], Any]]] = ()
    takes_all: bool = False
    """The schema is a dict of exactly the graph's keys, in their order."""

    def pick(self, values: Values) -> Any:
        """As plain data, the way it is shown to callers."""
        if self.takes_all:
            return values.copy()
        if self.single:
            return values.get(self.single)
        return {key: values[key] for key in self.keys if key in values}

    def read(self, values: Values, run: Run) -> Any:
        """As a node or router takes it."""
        if self.takes_all:
            return values.copy()
        picked = self.pick(values)
        for key, get in self.managed:
            picked[key] = get(run.stop - run.step)
        return self.build(**picked) if self.build else picked

    def coerce(self, picked: Any) -> Any:
        return self.build(**picked) if self.build and isinstance(picked, dict) else picked


@dataclass(eq=False, slots=True)
class Branch:
    name: str
    action: Action
    reader: Reader
    ends: Mapping[Any, str] | None
    known: dict[str, list[Pending]] = field(default_factory=dict)
    """Where each name that the router has returned so far leads."""


class Join(NamedTuple):
    name: str
    sources: frozenset[str]
    target: Node


@dataclass(eq=False, slots=True, repr=False)
class Node:
    name: str
    action: Action | None
    """None for `__start__`, whose result is its input."""
    reader: Reader
    order: int = 0
    defer: bool = False
    metadata: Mapping[str, Any] | None = None
    retry: Sequence[RetryPolicy] = ()
    cache: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    trace_policy: TracePolicy | None = None
    handler: Node | None = None
    aliases: Sequence[str] = ()
    triggers: tuple[str, ...] = ()
    is_entry: bool = False
    """It takes the run's input."""
    successors: Sequence[Pending] = ()
    branches: Sequence[Branch] = ()
    joins: Sequence[Join] = ()
    subgraph: Any = MISSING
    """The graph that the node is or calls, or None, once it has been looked for."""
    calls_tasks: bool | None = None
    by_edge: Pending = field(init=False)
    by_goto: Pending = field(init=False)
    has_policy: bool = field(init=False)

    def __post_init__(self) -> None:
        self.by_edge = Pending(self, MISSING, PendingTask(self.name))
        self.by_goto = Pending(self, MISSING, PendingTask(self.name, by_goto=True))
        self.has_policy = bool(self.retry or self.cache or self.handler)


class Pending:
    """A task that is due. `arg` is `MISSING` if it reads the state."""

    __slots__ = ("arg", "node", "stored")

    def __init__(self, node: Node, arg: Any, stored: PendingTask) -> None:
        self.node = node
        self.arg = arg
        self.stored = stored

    @property
    def is_send(self) -> bool:
        return self.arg is not MISSING and not self.node.is_entry

    def path(self, index: int) -> tuple[Any, ...]:
        if self.is_send:
            return ("__pregel_push", index, False)
        return ("__pregel_pull", self.node.name)


@dataclass(eq=False, repr=False)
class Plan:
    nodes: dict[str, Node]
    entry: Node
    channels: dict[str, BaseChannel]
    state: Reader
    input: Reader
    output: Reader
    everything: Reader
    """What `values` chunks and snapshots show."""
    schemas: Sequence[Any] = ()
    validate: Callable[[Values, Writes], None] | None = None
    """Raises if the state's class rejects one of the keys written."""
    collect: Callable[[Any], Writes] | None = None
    """For an entrypoint: turns its return value into writes."""
    context_schema: Any = None
    version: int = 1
    migrations: Mapping[int, Callable[[Values], Values]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        channels = self.channels.items()
        self.untracked = frozenset(key for key, channel in channels if not channel.tracked)
        self.transient = tuple(key for key, channel in channels if channel.transient)
        self.preparers = {key: channel.prepare for key, channel in channels if channel.prepare}
        self.starts_full = tuple(
            (key, channel) for key, channel in channels if channel.initial() is not MISSING
        )
        self.takes_dicts = self.collect is None and ROOT not in self.channels
        self.has_waits = any(node.defer or node.joins for node in self.nodes.values())
        self.by_any_name = {old: node for node in self.nodes.values() for old in node.aliases}
        self.by_any_name.update(self.nodes)
        self._codecs: dict[Limits, Codec] = {}

    @cached_property
    def likeness(self) -> str:
        """Tells this graph from others that one task calls, since few are given a name."""
        return digest("|".join(sorted(self.nodes)))[:8]

    def codec(self, limits: Limits) -> Codec:
        if limits not in self._codecs:
            from stepwell._codec import Codec  # Graphs with no saver never load it.

            self._codecs[limits] = Codec(limits, self.schemas)
        return self._codecs[limits]

    def stored_node(self, name: str) -> Node:
        """The node that a saved thread knows as `name`."""
        if node := self.by_any_name.get(name):
            return node
        raise GraphChangedError(
            f"The thread is waiting for node {name!r}, which this graph does not have. "
            f"If it was renamed, use add_node(..., aliases=[{name!r}])."
        )

    def restore(self, stored: PendingTask) -> Pending:
        """A saved task. Its payload is decoded when it starts."""
        arg = MISSING if stored.payload is None else None
        return Pending(self.stored_node(stored.name), arg, stored)
