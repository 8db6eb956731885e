"""Finding the graph that a node is or calls, and whether it calls tasks, from its code."""

from __future__ import annotations

import dis
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from inspect import getattr_static
from types import CodeType, FunctionType, MethodType
from typing import Any

from stepwell._engine.plan import Graph, Node
from stepwell._values import MISSING

_MOST_OBJECTS = 256
_WRAPPED = ("func", "afunc", "bound", "first", "middle", "last", "__wrapped__")


def subgraph_of(node: Node) -> Graph | None:
    if node.subgraph is MISSING:
        node.subgraph = node.action and (
            node.action.graph or _search(node.action.source, "run_as_node")
        )
    return node.subgraph  # type: ignore[no-any-return]


def calls_tasks(node: Node) -> bool:
    """A call that cannot be seen in the code is known of from the node's second run on."""
    if node.calls_tasks is None:
        action = node.action if "stepwell.func" in sys.modules else None
        node.calls_tasks = bool(action and _search(action.source, "is_task"))
    return node.calls_tasks


def _search(source: Any, marker: str) -> Any:
    """The first object that `source` can reach whose class has the attribute `marker`."""
    queue, seen = deque([source]), set[int]()
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        if hasattr(type(item), marker):
            return item
        if id(item) not in seen:
            seen.add(id(item))
            queue += _reachable(item, getattr(source, "__module__", None))
    return None


def _reachable(item: Any, module: str | None) -> Iterator[Any]:
    if isinstance(item, MethodType):
        if isinstance(item.__func__, FunctionType):
            code = item.__func__.__code__
            yield item.__self__
            yield from _named_in(item.__func__, dict.fromkeys(code.co_varnames[:1], item.__self__))
    elif isinstance(item, FunctionType):
        if item.__module__ == module or item.__closure__:
            yield from _named_in(item, {})
    elif isinstance(item, partial):
        yield from (item.func, *item.args, *item.keywords.values())
    elif hasattr(type(item), "invoke") or hasattr(type(item), "is_plain_callable"):
        for name in _WRAPPED:
            inner = getattr(item, "__dict__", {}).get(name)
            for step in inner if isinstance(inner, list) else (inner,):
                if isinstance(step, FunctionType):
                    yield from _named_in(step, {})
                else:
                    yield step
    elif isinstance(call := getattr_static(type(item), "__call__", None), FunctionType):
        yield MethodType(call, item)


def _named_in(function: FunctionType, bound: dict[str, Any]) -> Iterator[Any]:
    """The outer variables that a function reads, and the attributes that it reads from them."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            bound[name] = cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        value = None
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_GLOBAL":
                value = function.__globals__.get(step.argval)
            elif step.opname in ("LOAD_DEREF", "LOAD_FAST"):
                value = bound.get(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and value is not None:
                value = getattr_static(value, step.argval, None)
            else:
                value = None
            if value is not None:
                yield value
