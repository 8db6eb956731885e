"""The values and functions that graph code uses to steer a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from stepwell._engine.asking import interrupt, sleep
from stepwell._internal._left_out import left_out
from stepwell._runtime import StreamWriter
from stepwell._values import (
    CachePolicy,
    Command,
    GraphOutput,
    Interrupt,
    Overwrite,
    PregelTask,
    RetryPolicy,
    Send,
    StateSnapshot,
    StateUpdate,
    TimeoutPolicy,
    TracePolicy,
    default_retry_on,
    omit_payload,
)
from stepwell.checkpoint._checking import ensure_valid_checkpointer

if TYPE_CHECKING:
    from stepwell._stream_parts import *  # noqa: F403
    from stepwell.checkpoint.base import BaseCheckpointSaver

    Checkpointer: TypeAlias = BaseCheckpointSaver[Any] | bool | None

__all__ = [
    "All",
    "CachePolicy",
    "Checkpointer",
    "Command",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "Overwrite",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StateUpdate",
    "StreamMode",
    "StreamWriter",
    "TimeoutPolicy",
    "TracePolicy",
    "default_retry_on",
    "ensure_valid_checkpointer",
    "interrupt",
    "omit_payload",
    "sleep",
]

PregelExecutableTask = left_out("PregelExecutableTask", "Use a snapshot's PregelTask.")

All: TypeAlias = Literal["*"]
Durability: TypeAlias = Literal["sync", "async", "exit"]
StreamMode: TypeAlias = Literal[
    "values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools"
]


def __getattr__(name: str) -> Any:
    # These are only for annotations, so what they need is loaded on first use.
    if name == "Checkpointer":
        from stepwell.checkpoint.base import BaseCheckpointSaver

        return BaseCheckpointSaver | bool | None
    if not name.startswith("_"):  # Every `from ... import` asks for `__path__`.
        from stepwell import _stream_parts

        if name in _stream_parts.__all__:
            return getattr(_stream_parts, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
