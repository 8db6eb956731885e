"""Every exception that stepwell raises on purpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from stepwell._values import Command, Interrupt


class ErrorCode(Enum):
    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


# Control flow


class GraphBubbleUp(Exception):
    """Not a failure: a signal that has to reach the run loop. Never swallow it."""


class GraphInterrupt(GraphBubbleUp):
    """A task has paused. `args[0]` holds its questions."""

    def __init__(self, interrupts: Sequence[Interrupt[Any]] = ()) -> None:
        super().__init__(interrupts)


class NodeInterrupt(GraphInterrupt):
    """The old way to pause a node; `interrupt()` can also receive an answer."""

    def __init__(self, value: Any, id: str | None = None) -> None:
        super().__init__([Interrupt(value) if id is None else Interrupt(value, id)])


class ParentCommand(GraphBubbleUp):
    """Carries a `Command` up to the graph it is meant for."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between two steps on request. `invoke(None, config)` continues it."""

    def __init__(self, reason: str = "shutdown") -> None:
        self.reason = reason
        super().__init__(f"Graph drained: {reason}")


# Running


class GraphRecursionError(RecursionError):
    """The run used up its `recursion_limit`."""


class InvalidUpdateError(Exception):
    """A write or a route that the graph cannot apply."""


class EmptyInputError(Exception):
    """There is neither an input nor a saved run to continue."""


class EmptyChannelError(Exception):
    """A key was read before anything wrote it."""


class TaskNotFound(Exception):
    """No task has the given id."""


class UnknownInterruptError(Exception):
    """An answer matched no open question. Nothing was changed."""

    def __init__(
        self,
        message: str,
        *,
        reason: str = "no_pending",
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class GraphChangedError(Exception):
    """A saved thread needs a node, task or version that this code does not have."""


class NodeCancelledError(Exception):
    """A node raised `CancelledError` although nobody had cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        self.node = node
        super().__init__(message or f"Node {node!r} raised asyncio.CancelledError")


class NodeTimeoutError(Exception):
    """One attempt of a node ran out of time. Not a `TimeoutError`, so it is retried by default."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = idle_timeout if kind == "idle" else run_timeout
        super().__init__(
            f"Node {node!r} exceeded its {kind} timeout of {self.timeout:.3f}s "
            f"(elapsed: {elapsed:.3f}s)."
        )


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an error handler is told: the node that failed, and its last exception."""

    node: str
    error: BaseException


def is_invalid_resume(error: BaseException) -> bool:
    """Whether `error` is an answer's rejection by the question's `response_schema`."""
    return getattr(error, "_rejected_answer", None) is not None


# Sharing threads


class ThreadBusyError(Exception):
    """Another run owns the thread."""


class ThreadConflictError(Exception):
    """This run no longer owns its thread, so it has stopped and written nothing more."""


class ThreadAccessError(PermissionError):
    """The thread belongs to another `thread_owner`."""


# Background runs


class RunNotFoundError(LookupError):
    """No submitted run has this id, or what it left has been deleted."""


class RunFailedError(Exception):
    """A submitted run ended with an error, whose `repr` is in `error`."""

    def __init__(self, message: str, error: str = "") -> None:
        super().__init__(message)
        self.error = error


class RunCancelledError(Exception):
    """A submitted run was cancelled, so it has no result."""


# Storing


class UnsavableValueError(TypeError):
    """A value would not come back exactly, or is past a limit, so it was not saved."""


class StorageError(Exception):
    """The database could not be read or written."""


class CorruptDataError(StorageError):
    """Stored bytes are damaged."""


class UnknownTypeError(StorageError):
    """A stored value's class is not available in this process."""


class FormatVersionError(StorageError):
    """The database was written by a newer stepwell, or by LangGraph."""


class EncryptionKeyError(StorageError):
    """The encryption key is missing or wrong, or a row is not encrypted as expected."""
