"""Which failures of a tool go back to the model, and in what words."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import signature
from types import UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

from langchain_core.tools import ToolException
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from stepwell.errors import GraphBubbleUp, StorageError, ThreadConflictError

# Models read these, and recorded conversations contain them, so they match LangGraph's.
INVALID_TOOL_NAME_ERROR_TEMPLATE = (
    "Error: {requested_tool} is not a valid tool, try one of [{available_tools}]."
)
TOOL_CALL_ERROR_TEMPLATE = "Error: {error}\n Please fix your mistakes."
TOOL_INVOCATION_ERROR_TEMPLATE = (
    "Error invoking tool '{tool_name}' with kwargs {tool_kwargs} with error:\n"
    " {error}\n Please fix the error and try again."
)

ErrorHandling: TypeAlias = (
    bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]
)


class ToolInvocationError(ToolException):
    """The model called a tool with arguments that its schema rejects."""

    def __init__(
        self,
        tool_name: str,
        source: ValidationError,
        tool_kwargs: dict[str, Any],
        filtered_errors: Sequence[ErrorDetails] | None = None,
    ) -> None:
        self.tool_name, self.source = tool_name, source
        self.tool_kwargs, self.filtered_errors = tool_kwargs, filtered_errors
        faults = "\n".join(
            f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
            for fault in (source.errors() if filtered_errors is None else filtered_errors)
        )
        self.message = TOOL_INVOCATION_ERROR_TEMPLATE.format(
            tool_name=tool_name, tool_kwargs=tool_kwargs, error=faults
        )
        super().__init__(self.message)


def explain_bad_arguments(error: ToolInvocationError) -> str:
    """The default handling: the model hears of its own mistakes, and other errors are raised."""
    return error.message


class ErrorPolicy:
    """`handle_tool_errors`, resolved to the exceptions it covers and the text for one."""

    def __init__(self, handling: ErrorHandling) -> None:
        self._covered: tuple[type[Exception], ...] = (Exception,) if handling else ()
        self.describe: Callable[[Exception], str] = lambda error: TOOL_CALL_ERROR_TEMPLATE.format(
            error=repr(error)
        )
        if isinstance(handling, type | tuple | list):
            self._covered = _exception_types(handling)
        elif isinstance(handling, str):
            self.describe = lambda _error: handling
        elif callable(handling):
            self._covered, self.describe = _accepted_by(handling), handling
        elif handling not in (True, False, None):
            raise ValueError(
                "handle_tool_errors must be a bool, a string, a function or exception classes, "
                f"not {handling!r}"
            )

    def covers(self, error: Exception) -> bool:
        # Pauses, hand-offs and a run that can no longer save are not for the model to fix.
        engines_own = (GraphBubbleUp, StorageError, ThreadConflictError)
        return isinstance(error, self._covered) and not isinstance(error, engines_own)


def _accepted_by(handler: Callable[..., str]) -> tuple[type[Exception], ...]:
    """The exceptions that the annotation of a handler's first parameter names."""
    first = next(iter(signature(handler).parameters.values()), None)
    if first is None:
        raise ValueError("A handle_tool_errors function must take the exception as its argument")
    hint = first.annotation
    if isinstance(hint, str):
        hint = get_type_hints(handler)[first.name]
    if hint in (first.empty, Any):
        return (Exception,)
    return _exception_types(get_args(hint) if get_origin(hint) in (Union, UnionType) else hint)


def _exception_types(given: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list) else (given,)
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ValueError(f"handle_tool_errors can only name exception classes, not {kind!r}")
    return kinds
