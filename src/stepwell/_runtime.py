"""What a node may know about the run that it is part of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from stepwell.store.base import BaseStore

ContextT = TypeVar("ContextT")
StreamWriter = Callable[[Any], None]


class RunControl:
    """Lets any thread ask a run to stop at its next step boundary."""

    __slots__ = ("drain_reason",)

    def __init__(self) -> None:
        self.drain_reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        self.drain_reason = reason

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Which task is running, and which attempt of it."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **overrides: Any) -> ExecutionInfo:
        return replace(self, **overrides)


class BaseUser(Protocol):
    """Whoever `configurable["langgraph_auth_user"]` holds."""

    @property
    def identity(self) -> str: ...


@dataclass(frozen=True, slots=True)
class ServerInfo:
    """Who serves the graph and to whom, as the caller's `configurable` tells it."""

    assistant_id: str
    graph_id: str
    user: BaseUser | None = None


def _write_nothing(_chunk: Any) -> None:
    """The writer of a `Runtime` that belongs to no run."""


def _beat_nothing() -> None:
    """The heartbeat of a `Runtime` that belongs to no run."""


@dataclass(frozen=True, kw_only=True)
class Runtime(Generic[ContextT]):
    """Given to a node, task or tool that has a parameter named `runtime`."""

    context: ContextT = None  # type: ignore[assignment]
    store: BaseStore | None = None
    stream_writer: StreamWriter = _write_nothing
    heartbeat: Callable[[], None] = _beat_nothing
    """Resets the task's `idle_timeout`."""
    previous: Any = None
    """What the entrypoint saved on its last run in this thread."""
    execution_info: ExecutionInfo | None = None
    server_info: ServerInfo | None = None
    control: RunControl | None = None
    idempotency_key: str | None = field(default=None, repr=False)
    """The same across retries, crashes and resumes of this task, and unique to it."""

    def merge(self, other: Runtime[ContextT]) -> Runtime[ContextT]:
        """This runtime with every field that `other` sets."""
        unset = vars(DEFAULT_RUNTIME)
        return replace(self, **{k: v for k, v in vars(other).items() if v is not unset[k]})

    def override(self, **overrides: Any) -> Runtime[ContextT]:
        return replace(self, **overrides)

    def patch_execution_info(self, **overrides: Any) -> Runtime[ContextT]:
        if self.execution_info is None:
            raise RuntimeError("Cannot patch execution_info before it has been set")
        return replace(self, execution_info=self.execution_info.patch(**overrides))

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None


DEFAULT_RUNTIME: Runtime[Any] = Runtime()
