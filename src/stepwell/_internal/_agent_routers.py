"""Recognise the routers of `langchain.agents.create_agent`, which an event loop may run directly.

They are sync, so each would cost a trip to a thread. One is spared that only if every name in its
code, and in the helpers that it calls, is known not to wait. Should a later release of langchain
use another name, its routers go to a thread like anyone's.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

_MODULE = "langchain.agents.factory"
_HARMLESS = frozenset(
    (
        *("all", "any", "cast", "isinstance", "len", "range", "AIMessage", "ToolMessage", "Send"),
        *("get", "name", "return_direct", "status", "tool_call_id", "tool_calls", "tools_by_name"),
    )
)


def only_reads_state(function: Any, seen: tuple[Any, ...] = ()) -> bool:
    if type(function) is not FunctionType or function.__globals__.get("__name__") != _MODULE:
        return False
    if function in seen:
        return True
    # It could call a function that it closes over without naming it.
    if any(map(_holds_a_function, function.__closure__ or ())):
        return False
    helpers = map(function.__globals__.get, set(_names_in(function.__code__)) - _HARMLESS)
    return all(only_reads_state(helper, (*seen, function)) for helper in helpers)


def _holds_a_function(cell: Any) -> bool:
    try:
        return callable(cell.cell_contents)
    except ValueError:  # Not assigned yet, so it may come to hold anything.
        return True


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
