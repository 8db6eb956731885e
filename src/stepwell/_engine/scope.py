"""One attempt of one task, as the code inside it sees it.

Most nodes take only the state, so ids, config and `Runtime` are built when first read.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar, copy_context
from time import monotonic, time
from typing import TYPE_CHECKING, Any, Final
from weakref import ref

from stepwell._engine.observer import ambient_config
from stepwell._runtime import ExecutionInfo, Runtime, ServerInfo
from stepwell._storage.records import RETURN, TaskRecord, derive_task_id, digest
from stepwell._values import Config, ConfigLike
from stepwell.errors import NodeError

if TYPE_CHECKING:
    from stepwell._engine.calls import Calls
    from stepwell._engine.driver import Driver
    from stepwell._engine.ledger import Ledger
    from stepwell._engine.plan import Pending
    from stepwell._engine.run import Run

SCOPE_KEY: Final = "__stepwell_scope"
"""In `configurable`, so that passing a node's config on is enough to nest a graph under it."""
PREVIOUS: Final = "__previous__"
"""The state key in which an entrypoint keeps what it saved."""

_current: ContextVar[Scope | None] = ContextVar("stepwell_scope", default=None)
_counting = threading.Lock()


class Scope:
    attempt = 1
    caller: Scope | None = None
    """For a `@task` or tool call: the scope that made it."""
    path = ""
    """For a call: `/call/call...`, from the node down."""
    call_name = ""
    quiet = False
    failure: NodeError | None = None
    """For an error handler: what it handles."""
    calls: Calls | None = None
    ledger: Ledger | None = None
    context: Callable[[], Context | None] = staticmethod(lambda: None)
    """Gives the context in which the task's own function runs."""
    entered_by: object = None
    """The thread or asyncio task that calls that function."""
    may_be_retried = False
    pushed: Sequence[tuple[str, Any]] = ()
    """Writes made along the way, which count before those that the node returns."""
    in_transaction = False
    abandoned = False
    """The attempt timed out, so nothing that it still does may be seen."""
    last_progress = 0.0
    counts_output_as_progress = False
    _config: Config | None = None
    _runtime: Runtime[Any] | None = None
    _task_id: str | None = None
    _counts: dict[str, int] | None = None

    def __init__(self, run: Run, pending: Pending, index: int, started: float) -> None:
        self.run = run
        self.pending = pending
        self.index = index
        self.started = started
        self.step = run.step
        self.checkpoint = run.checkpoint

    def __deepcopy__(self, _memo: Any) -> Scope:
        return self  # Programs copy their config, which holds this.

    def for_call(self, name: str, key: str, started: float) -> Scope:
        scope = Scope(self.run, self.pending, self.index, started)
        scope.step, scope.checkpoint = self.step, self.checkpoint
        scope.caller, scope.call_name, scope.path = self, name, f"{self.path}/{key}"
        scope.may_be_retried = self.may_be_retried
        return scope

    def again(self, attempt: int) -> Scope:
        """The same task from its top, with its questions and calls counted afresh."""
        scope = Scope(self.run, self.pending, self.index, self.started)
        for name in ("step", "checkpoint", "caller", "call_name", "path", "quiet", "failure"):
            setattr(scope, name, getattr(self, name))
        scope.attempt, scope._task_id, scope.may_be_retried = attempt, self._task_id, True
        return scope

    def for_handler(self, failure: NodeError) -> Scope:
        """An id of its own keeps the handler from the failed node's answers and results."""
        scope = self.again(1)
        scope.failure, scope.path = failure, "/handler"
        scope._task_id = derive_task_id(self.task_id + scope.path, 0)
        return scope

    def enter(self, driver: Driver) -> Context:
        """A context for the task's code, so that variables set there stay there."""
        context = copy_context()
        context.run(_current.set, self)
        self.context = ref(context)
        if self.run.session:
            self.entered_by = driver.caller()
        for observer in self.run.observers:
            context.run(observer.enter, self)
        return context

    def count(self, kind: str) -> int:
        """How many of a kind this attempt has counted before."""
        with _counting:
            counts = self._counts = self._counts or {}
            position = counts[kind] = counts.get(kind, -1) + 1
        return position

    @property
    def name(self) -> str:
        node = self.pending.node
        return self.call_name or (node.handler if self.failure and node.handler else node).name

    @property
    def key(self) -> str:
        """Of the task's record in its checkpoint."""
        return f"{self.index}{self.path}"

    @property
    def is_first_try(self) -> bool:
        return self.attempt == 1 and (self.caller is None or self.caller.is_first_try)

    def done_record(self, result: bytes, attempts: int) -> TaskRecord:
        """For a call that has returned."""
        took = time() - self.started
        writes = [(RETURN, result)]
        return TaskRecord(self.key, self.name, "done", writes, (), (), None, None, attempts, took)

    @property
    def checkpoint_id(self) -> str:
        return self.checkpoint.id if self.checkpoint else self.run.unsaved_id(self.step)

    @property
    def task_id(self) -> str:
        if self._task_id is None:
            if self.caller:
                self._task_id = derive_task_id(self.caller.task_id + self.path, 0)
            else:
                carried = self.pending.stored.id
                self._task_id = carried or derive_task_id(self.checkpoint_id, self.index)
        return self._task_id

    @property
    def ns(self) -> str:
        """The namespace of a subgraph called here. It keeps a renamed node's stored name."""
        if self.quiet and self.caller:
            # A quiet call is no level of its own: it takes its caller's place, under its own id.
            return f"{self.caller.ns.rpartition(':')[0]}:{self.task_id}"
        outer = self.caller.ns if self.caller else self.run.ns
        segment = f"{self.call_name or self.pending.stored.name}:{self.task_id}"
        return f"{outer}|{segment}" if outer else segment

    @property
    def config(self) -> Config:
        if self._config is None:
            self._config = self._build_config()
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        self._config = config

    def _build_config(self) -> Config:
        run, node, ns = self.run, self.pending.node, self.ns
        base = self.caller.config if self.caller else run.config
        configurable = base["configurable"]
        metadata = {
            **{key: configurable[key] for key in _IDS if key in configurable},
            **base.get("metadata", {}),
            "langgraph_step": self.step,
            "langgraph_node": self.name,
            "langgraph_triggers": self.triggers,
            "langgraph_path": self.task_path,
            "langgraph_checkpoint_ns": ns,
        }
        if self.quiet:
            metadata.update(base["metadata"])
        elif node.metadata and not self.caller:
            metadata.update(node.metadata)
        return {
            **base,
            "metadata": metadata,
            "configurable": {
                **configurable,
                SCOPE_KEY: self,
                "checkpoint_map": {**run.parents, run.ns: self.checkpoint_id},
                "checkpoint_id": None,
                "checkpoint_ns": ns,
            },
        }

    @property
    def triggers(self) -> tuple[str, ...]:
        if self.caller or self.pending.is_send:
            return ("__pregel_push",)
        return self.pending.node.triggers

    @property
    def task_path(self) -> tuple[Any, ...]:
        if self.caller:
            return ("__pregel_push", self.caller.task_path, self.path.rpartition("/")[2], True)
        return self.pending.path(self.index)

    @property
    def runtime(self) -> Runtime[Any]:
        if self._runtime is None:
            run = self.run
            info = ExecutionInfo(
                self.checkpoint_id,
                self.ns,
                self.task_id,
                run.thread_id,
                run.run_id,
                self.attempt,
                self.started,
            )
            self._runtime = Runtime(
                context=run.context,
                store=run.store,
                stream_writer=self.write,
                heartbeat=self.heartbeat,
                previous=run.values.get(PREVIOUS),
                execution_info=info,
                server_info=_server_info(run.config["configurable"]),
                control=run.control,
                idempotency_key=digest(f"{run.thread_id}/{self.task_id}"),
            )
        return self._runtime

    def push(self, key: str, value: Any) -> None:
        """Add a write to the result of the node that this is part of."""
        if self.caller:
            self.caller.push(key, value)
        elif key in self.run.plan.channels:
            with _counting:
                self.pushed = (*self.pushed, (key, value))

    def wants(self, mode: str) -> bool:
        return mode in self.run.modes

    def emit(self, mode: str, payload: Any) -> None:
        self.touch()
        if mode in self.run.modes and not self.abandoned:
            self.run.emit(mode, payload)

    def write(self, chunk: Any) -> None:
        self.emit("custom", chunk)

    def heartbeat(self) -> None:
        self.last_progress = monotonic()
        if outer := self.caller or self.run.parent:
            outer.touch()

    def touch(self) -> None:
        """Note a sign of progress, for idle timeouts here and in the enclosing tasks."""
        scope: Scope | None = self
        while scope:
            if scope.counts_output_as_progress:
                scope.last_progress = monotonic()
            scope = scope.caller or scope.run.parent


_IDS = ("thread_id", "run_id", "assistant_id", "graph_id")


def _server_info(configurable: Config) -> ServerInfo | None:
    assistant, graph = configurable.get("assistant_id"), configurable.get("graph_id")
    user = configurable.get("langgraph_auth_user")
    if assistant is None and graph is None and user is None:
        return None
    return ServerInfo(str(assistant or ""), str(graph or ""), user)


def scope_in(config: ConfigLike | None) -> Scope | None:
    """The task that a config was made for."""
    return (config.get("configurable") or {}).get(SCOPE_KEY) if config else None


def current_scope() -> Scope | None:
    # LangChain hands its config to threads that the context variable may not reach.
    return _current.get() or scope_in(ambient_config())


def require_scope() -> Scope:
    if scope := current_scope():
        return scope
    raise RuntimeError(
        "Called get_config outside of a runnable context: this works only inside a running "
        "node, task or entrypoint."
    )
