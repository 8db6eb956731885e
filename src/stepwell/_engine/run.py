"""One call of one graph, root or nested: its settings, and where it stands."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import is_dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from stepwell._engine.configs import DEFAULT_RECURSION_LIMIT, merge_configs, metadata_to_save
from stepwell._engine.driver import Driver
from stepwell._engine.inherited import take
from stepwell._engine.observer import Observer, ambient_config
from stepwell._engine.plan import Graph, Join, Pending, Reader, Values
from stepwell._engine.scope import SCOPE_KEY, Scope, current_scope, scope_in
from stepwell._runtime import RunControl
from stepwell._storage.records import derive_task_id
from stepwell._values import ConfigLike, Interrupt

if TYPE_CHECKING:
    from stepwell._engine.outcome import Outcome
    from stepwell._engine.pump import Pump
    from stepwell._engine.recorder import Recorder
    from stepwell._engine.session import Session
    from stepwell._engine.sinks import Sink
    from stepwell._storage.backend import Status
    from stepwell._storage.records import Checkpoint, Mark

_NOTHING: Mapping[Any, Any] = MappingProxyType({})
_FOLLOW_CALLBACKS = frozenset(("messages", "tools"))
_ABOUT_ONE_CALL = ("run_id", "run_name")


class Options(NamedTuple):
    """The keyword arguments of `invoke` and `stream` that shape the run itself."""

    context: Any = None
    interrupt_before: Any = None
    interrupt_after: Any = None
    durability: str | None = None
    control: RunControl | None = None
    output: Reader | None = None
    recovery_tries: int = 0
    """If not 0, this is a recovery, and a thread that crashed as many of them is given up."""
    is_edit: bool = False
    honours_breakpoint: bool = False
    """Stop at a breakpoint on the very first step, which a resume would pass."""
    on_claim: Callable[[Run, Checkpoint | None, Any], Awaitable[Any]] | None = None
    """Given the thread's head and the input once the thread is owned. Gives the input to use."""


class UnsavedCalls(NamedTuple):
    """With no saver, what is kept of a step's calls so that a retry does not repeat them."""

    marks: dict[str, Mark]
    results: dict[str, tuple[str, Any]]


class Run:
    # Who called. `caller` is any task that this run is inside; `parent` only if it is a subgraph.
    caller: Scope | None = None
    parent: Scope | None = None
    ns = ""
    call_ns = ""
    """The namespace with every task id in it, which a subgraph that keeps state drops from `ns`."""
    parents: Mapping[str, str] = _NOTHING

    # Who is watching.
    sink: Sink | None = None
    """This run's own stream, whose reader sets its pace."""
    pump: Pump | None = None
    sinks: Sequence[Sink] = ()
    modes: frozenset[str] = frozenset()
    observers: Sequence[Observer] = ()
    is_traced = False

    # Where it is saved. A subgraph with `checkpointer=False` has a session but no recorder.
    session: Session | None = None
    recorder: Recorder | None = None
    checkpoint: Checkpoint | None = None

    # Where it stands.
    values: Values
    tasks: Sequence[Pending] = ()
    finished: Mapping[int, Outcome] = _NOTHING
    """Those of `tasks` that an earlier run completed."""
    waiting: Mapping[Join, frozenset[str]] = _NOTHING
    step = -1
    stop = 0
    at_breakpoint = False
    has_output = False
    interrupts: Sequence[Interrupt[Any]] = ()
    held_chunk: Any = None
    """The input's checkpoint chunk, until the commit that holds it."""
    unsaved_calls: UnsavedCalls | None = None
    halt = False
    """Set from outside to stop this run at its next step."""
    halts_subgraphs = False
    status_if_stopped: Status = "interrupted"
    """The thread's after a drain or a cancel. `busy` says that another process is to go on."""
    is_opening = True
    """Nothing has been accepted yet, so an error leaves the thread as it was."""
    has_folded = False
    """`values` has gone past the checkpoint, to show what a paused step's tasks wrote."""
    has_ended = False
    _unsaved_stem = ""

    def __init__(
        self,
        graph: Graph,
        driver: Driver,
        config: ConfigLike | None,
        options: Options,
        parent: Scope | None = None,
    ) -> None:
        self.graph, self.plan, self.driver, self.options = graph, graph.plan, driver, options
        self.saver = graph.checkpointer
        self.store, self.cache = graph.store, graph.cache
        self.context = _coerce_context(graph.plan.context_schema, options.context)
        self.durability = options.durability or "sync"
        self.before = _node_names(options.interrupt_before or graph.interrupt_before_nodes, graph)
        self.after = _node_names(options.interrupt_after or graph.interrupt_after_nodes, graph)
        self.shown = options.output or graph.plan.everything
        self.output = options.output or graph.plan.output
        inherited = None
        if parent:
            inherited = self._join(parent, parent.config)
        elif not options.is_edit:
            inherited = self._find_caller(config)
        self.control: RunControl = options.control or (
            self.caller.run.control if self.caller else RunControl()
        )
        self._configure(inherited, config)

    def _find_caller(self, config: ConfigLike | None) -> ConfigLike | None:
        """Work out what this call is nested in, and give the config that it inherits."""
        ambient = ambient_config()
        handed_on = scope_in(config)
        caller = handed_on or current_scope()
        if caller is None or caller.run.has_ended:
            return ambient and _without_place(ambient)
        inherited = ambient if scope_in(ambient) is caller else caller.config
        given = (config or _NOTHING).get("configurable") or config or _NOTHING
        thread_id = given.get("thread_id")
        same_thread = thread_id is None or str(thread_id) == caller.run.thread_id
        if thread_id is None or (same_thread and (handed_on or self._shares_lease(caller))):
            return self._join(caller, inherited)
        self.caller = caller
        if handed_on:
            self._inherit(caller.run)
            self.saver = self.saver if _is_saver(self.saver) else caller.run.saver
        else:
            # On a thread of its own a graph keeps its steps to itself, but not its tokens.
            self._inherit_sinks(caller.run, _FOLLOW_CALLBACKS)
        return inherited and {**inherited, "configurable": None}

    def _shares_lease(self, caller: Scope) -> bool:
        session = caller.run.session
        return bool(session and _is_saver(self.saver) and session.is_on(self.saver))

    def _join(self, parent: Scope, inherited: ConfigLike | None) -> ConfigLike | None:
        self.caller = self.parent = parent
        outer = parent.run
        self._inherit(outer)
        self.session, self.saver = outer.session, outer.saver
        self.durability = self.options.durability or outer.durability
        self.parents = {**outer.parents, outer.ns: parent.checkpoint_id}
        return inherited

    def take_place(self, parent: Scope, position: int) -> None:
        """Name this subgraph's namespace after its position among those that `parent` calls."""
        own = f"{parent.ns}|{position}" if position else parent.ns
        self.ns = self.call_ns = take(parent, "subgraph", own)
        if self.graph.checkpointer is True:
            self.ns = without_task_ids(self.ns)

    def _inherit(self, outer: Run) -> None:
        self.store = self.store if outer.store is None else outer.store
        self.cache = self.cache if outer.cache is None else outer.cache
        self.context = outer.context if self.context is None else self.context
        self._inherit_sinks(outer, outer.modes)

    def _inherit_sinks(self, outer: Run, modes: frozenset[str]) -> None:
        for sink in outer.sinks:
            if sink.subgraphs:
                self.watch(sink if sink.modes <= modes else sink.narrowed(modes))

    def _configure(self, inherited: ConfigLike | None, config: ConfigLike | None) -> None:
        if inherited and config and config.get("callbacks"):
            inherited = {**inherited, "callbacks": None}
        if self.caller and not self.parent and scope_in(config):
            config = config and _without_place(config)
        # As a node, a graph's own settings beat the outer ones; a call's config beats both.
        merged = self.config = merge_configs(inherited, self.graph.config, config)
        self.metadata = metadata_to_save(self.graph.config, None if scope_in(config) else config)
        if self.parent:
            self.metadata = self.parent.run.metadata | self.metadata
        self.naming = {key: merged.pop(key) for key in _ABOUT_ONE_CALL if key in merged}
        if merged.setdefault("recursion_limit", DEFAULT_RECURSION_LIMIT) < 1:
            raise ValueError("recursion_limit must be at least 1")
        if merged.get("max_concurrency", 1) < 1:
            raise ValueError("max_concurrency must be at least 1")
        if self.durability not in ("sync", "async", "exit"):
            raise ValueError(f"durability must be 'sync', 'async' or 'exit': {self.durability!r}")
        thread_id = merged["configurable"].get("thread_id")
        self.thread_id = None if thread_id is None else str(thread_id)
        run_id = self.naming.get("run_id") or merged["configurable"].get("run_id")
        run_id = run_id or (self.parent and self.parent.run.run_id)
        self.run_id: str | None = str(run_id) if run_id else None

    def watch(self, sink: Sink) -> None:
        self.sinks = (*self.sinks, sink)
        self.modes |= sink.modes

    def emit(self, mode: str, payload: Any) -> None:
        for sink in self.sinks:
            if mode in sink.modes:
                sink.put(self, mode, payload)

    def unsaved_id(self, step: int) -> str:
        """Stands in for a checkpoint id. In a subgraph it is the same when the parent resumes."""
        if not self._unsaved_stem:
            stem = derive_task_id(self.call_ns or os.urandom(16).hex(), 0)[:-8]
            vars(self).setdefault("_unsaved_stem", stem)
        return f"{self._unsaved_stem}{step + 1:08x}"

    def calls_of_step(self) -> UnsavedCalls:
        calls: UnsavedCalls = vars(self).setdefault("unsaved_calls", UnsavedCalls({}, {}))
        return calls

    def result(self) -> Any:
        return self.output.pick(self.values) if self.has_output else None


def without_task_ids(ns: str) -> str:
    return "|".join(segment.partition(":")[0] for segment in ns.split("|"))


def _is_saver(checkpointer: Any) -> bool:
    return checkpointer is not None and not isinstance(checkpointer, bool)


def _without_place(config: ConfigLike) -> ConfigLike:
    """A task's config, less what says where in its thread the task is."""
    if scope_in(config) is None:
        return config
    place = (SCOPE_KEY, "checkpoint_ns", "checkpoint_id", "checkpoint_map")
    kept = {key: value for key, value in config["configurable"].items() if key not in place}
    return {**config, "configurable": kept}


def _node_names(names: Any, graph: Graph) -> Collection[str]:
    if not names:
        return ()
    nodes = graph.plan.nodes
    if names == "*" or "*" in names:
        return nodes.keys() - {"__start__"}
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in nodes:
            raise ValueError(f"Interrupt node `{name}` not found")
    return frozenset(names)


def _coerce_context(schema: Any, context: Any) -> Any:
    if isinstance(context, dict) and (is_dataclass(schema) or hasattr(schema, "model_fields")):
        return schema(**context)
    return context
