"""Plain values that programs pass to a graph and get back from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar, Final, Generic, Literal, NamedTuple, TypeVar

ROOT: Final = "__root__"
"""The key of a state, input or payload that is one value rather than a set of named ones."""

MISSING: Final[Any] = type("Missing", (), {"__repr__": lambda self: "<missing>"})()

T = TypeVar("T")
Config = dict[str, Any]
ConfigLike = Mapping[str, Any]
"""What callers may pass, so that LangChain's `RunnableConfig` type-checks too."""
Seconds = float | timedelta


def in_seconds(duration: Seconds) -> float:
    return duration.total_seconds() if isinstance(duration, timedelta) else float(duration)


_PROGRAMMING_ERRORS = (
    ValueError,
    TypeError,
    ArithmeticError,
    ImportError,
    LookupError,
    NameError,
    SyntaxError,
    RuntimeError,
    ReferenceError,
    StopIteration,
    StopAsyncIteration,
    OSError,
)


def default_retry_on(error: Exception) -> bool:
    """Retry lost connections, HTTP 5xx answers and unknown errors, but not likely bugs."""
    if isinstance(error, ConnectionError):
        return True
    if type(error).__module__.partition(".")[0] in ("httpx", "requests") and any(
        base.__name__ in ("HTTPStatusError", "HTTPError") for base in type(error).__mro__[:2]
    ):
        response = getattr(error, "response", None)
        return response is None or 500 <= response.status_code < 600
    return not isinstance(error, _PROGRAMMING_ERRORS)


class RetryPolicy(NamedTuple):
    """When and how often to run a failed task again. `max_attempts` includes the first."""

    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    max_attempts: int = 3
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = (
        default_retry_on
    )


@dataclass(frozen=True, kw_only=True, slots=True)
class TimeoutPolicy:
    """How long one attempt of an async task may run in all, and without a sign of progress."""

    run_timeout: Seconds | None = None
    idle_timeout: Seconds | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"

    @classmethod
    def coerce(cls, value: Seconds | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """The same policy in plain seconds. A bare duration is a `run_timeout`."""
        if value is None:
            return None
        policy = value if isinstance(value, TimeoutPolicy) else cls(run_timeout=value)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError("refresh_on must be 'auto' or 'heartbeat'")
        limits: dict[str, float] = {}
        for name in ("run_timeout", "idle_timeout"):
            if (limit := getattr(policy, name)) is not None:
                limits[name] = in_seconds(limit)
                if not limits[name] > 0:
                    raise ValueError(f"{name} must be greater than 0")
        if not limits:
            raise ValueError("TimeoutPolicy needs a run_timeout, an idle_timeout or both")
        return cls(**limits, refresh_on=policy.refresh_on)


@dataclass(frozen=True, kw_only=True, slots=True)
class CachePolicy:
    """Reuse a task's result for `ttl` seconds. By default the key is its whole input."""

    key_func: Callable[..., str | bytes] | None = None
    ttl: int | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class TracePolicy:
    """What tracers are shown in place of a node's input and output."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(_value: Any) -> dict[str, Any]:
    """A `TracePolicy` processor that records nothing."""
    return {}


@dataclass(slots=True)
class Interrupt(Generic[T]):
    """A question that a paused task has asked."""

    value: Any
    id: str = "placeholder-id"
    response_schema: Any = field(default=None, kw_only=True)


@dataclass(init=False, slots=True, unsafe_hash=True, repr=False)
class Send:
    """Run `node` in the next step with `arg` as its input, in place of the state."""

    node: str
    arg: Any
    timeout: TimeoutPolicy | None

    def __init__(self, node: str, arg: Any, *, timeout: Seconds | TimeoutPolicy | None = None):
        self.node = node
        self.arg = arg
        self.timeout = None if timeout is None else TimeoutPolicy.coerce(timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


class _CommandBase:
    """A Python-level base, so that the LangChain bridge can add its tool-output marker later."""


@dataclass(init=False, frozen=True, repr=False)
class Command(_CommandBase, Generic[T]):
    """Update the state, choose the next nodes, or answer a question."""

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    graph: str | None
    update: Any
    resume: Any
    goto: Send | Sequence[Send | T] | T

    def __init__(
        self,
        *,
        graph: str | None = None,
        update: Any = None,
        resume: Any = MISSING,
        goto: Send | Sequence[Send | T] | T = (),
    ) -> None:
        # None is a valid answer, so an explicit `resume=None` has to be remembered.
        fields = self.__dict__
        fields["graph"], fields["update"], fields["goto"] = graph, update, goto
        fields["resume"] = None if resume is MISSING else resume
        if resume is None:
            fields["_answers_none"] = True

    @property
    def has_answer(self) -> bool:
        return self.resume is not None or "_answers_none" in self.__dict__

    def __repr__(self) -> str:
        shown = [name for name in ("graph", "update", "resume", "goto") if getattr(self, name)]
        return f"Command({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(slots=True)
class Overwrite:
    """Set a key to `value`, bypassing its reducer."""

    value: Any
    type: Literal["__overwrite__"] = "__overwrite__"


class StateUpdate(NamedTuple):
    values: Any
    as_node: str | None = None
    task_id: str | None = None


class _TaskFields(NamedTuple):
    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt[Any], ...] = ()
    state: Any = None
    result: Any = None


class PregelTask(_TaskFields):
    """A task that runs, or ran, from a checkpoint. `result` is what it wrote.

    `attempts`, `duration` (in seconds) and `traceback` play no part in comparisons.
    """

    attempts = 0
    duration: float | None = None
    traceback: str | None = None

    def with_account(
        self, attempts: int, duration: float | None, traceback: str | None
    ) -> PregelTask:
        self.attempts, self.duration, self.traceback = attempts, duration, traceback
        return self

    def with_state(self, state: Any) -> PregelTask:
        return self._replace(state=state).with_account(self.attempts, self.duration, self.traceback)


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    config: Config
    metadata: dict[str, Any] | None
    created_at: str | None
    parent_config: Config | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt[Any], ...]


@dataclass(frozen=True)
class GraphOutput(Generic[T]):
    """What `invoke(..., version="v2")` returns."""

    value: T
    interrupts: tuple[Interrupt[Any], ...] = ()

    def __getitem__(self, key: str) -> Any:
        if key == "__interrupt__":
            return self.interrupts
        if isinstance(self.value, dict):
            return self.value[key]
        if hasattr(self.value, key):
            return getattr(self.value, key)
        raise KeyError(key)

    def __contains__(self, key: str) -> bool:
        if key == "__interrupt__":
            return bool(self.interrupts)
        return key in self.value if isinstance(self.value, dict) else hasattr(self.value, key)


class Limits(NamedTuple):
    """The most that a saver accepts."""

    value_bytes: int = 256 * 2**20
    depth: int = 200
    thread_id_bytes: int = 1024
