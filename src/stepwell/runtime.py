"""The `Runtime` of the running task."""

from typing import Any, overload

from stepwell._engine.scope import require_scope
from stepwell._runtime import (
    DEFAULT_RUNTIME,
    BaseUser,
    ContextT,
    ExecutionInfo,
    RunControl,
    Runtime,
    ServerInfo,
)

__all__ = [
    "DEFAULT_RUNTIME",
    "BaseUser",
    "ExecutionInfo",
    "RunControl",
    "Runtime",
    "ServerInfo",
    "get_runtime",
]


@overload
def get_runtime(context_schema: type[ContextT]) -> Runtime[ContextT]: ...
@overload
def get_runtime(context_schema: None = None) -> Runtime[Any]: ...
def get_runtime(context_schema: type[Any] | None = None) -> Runtime[Any]:
    """The running task's `Runtime`. The argument only informs type checkers."""
    return require_scope().runtime
