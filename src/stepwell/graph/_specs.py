"""Nodes and routers as they were declared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from stepwell._engine.actions import Action
from stepwell._values import CachePolicy, RetryPolicy, TimeoutPolicy, TracePolicy

HANDLER_PREFIX: Final = "__error_handler__"


@dataclass(slots=True)
class Policies:
    """What a node may set for itself, or take from `set_node_defaults`."""

    retry_policy: RetryPolicy | Sequence[RetryPolicy] | None = None
    cache_policy: CachePolicy | None = None
    timeout: TimeoutPolicy | None = None
    error_handler: Any = None


@dataclass(slots=True)
class StateNodeSpec:
    action: Action
    input_schema: Any
    policies: Policies
    metadata: dict[str, Any] | None = None
    ends: Sequence[str] | Mapping[str, str] = ()
    """Where the node's Commands may go, for drawing; a mapping adds labels."""
    defer: bool = False
    trace_policy: TracePolicy | None = None
    aliases: Sequence[str] = ()

    @property
    def runnable(self) -> Any:
        return self.action.source

    @property
    def retry_policy(self) -> RetryPolicy | Sequence[RetryPolicy] | None:
        return self.policies.retry_policy


@dataclass(slots=True)
class BranchSpec:
    action: Action
    ends: dict[Any, str] | None
    input_schema: Any
