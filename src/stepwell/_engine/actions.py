"""A user's function or Runnable, with what it wants injected worked out once."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from stepwell._engine.plan import Graph
    from stepwell._engine.scope import Scope

# Parameter name -> the type that it is annotated with, and where its value comes from.
_INJECTABLE: dict[str, tuple[str, Callable[[Scope], Any]]] = {
    "config": ("RunnableConfig", attrgetter("config")),
    "runtime": ("Runtime", attrgetter("runtime")),
    "store": ("Store", attrgetter("run.store")),
    "writer": ("Callable", attrgetter("write")),
    "previous": ("", attrgetter("runtime.previous")),
    "error": ("NodeError", attrgetter("failure")),
}
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_MAY_BLOCK = frozenset(code for name, code in dis.opmap.items() if "CALL" in name or "WITH" in name)
_non_blocking: set[object] = set()

F = TypeVar("F", bound=Callable[..., Any])


class Action:
    """`func` serves blocking runs and `afunc` async ones. An async run can also use `func`."""

    func: Callable[..., Any] | None = None
    afunc: Callable[..., Any] | None = None
    graph: Graph | None = None
    """Set if the action is itself a compiled graph, which the engine runs directly."""
    injected: tuple[tuple[str, int, bool], ...] = ()
    """Each parameter's name, its position, and whether it has a default."""

    def __init__(self, source: Any, name: str, *, first_injectable: int = 1) -> None:
        self.source, self.name = source, name
        if getattr(source, "is_plain_callable", False) is True:
            self.func, self.afunc = source.func, source.afunc
        elif hasattr(source, "invoke") and hasattr(source, "ainvoke"):
            self.func, self.afunc = source.invoke, source.ainvoke
            self.injected = (("config", 1, False),)
            if hasattr(type(source), "run_as_node"):
                self.graph = source
        elif not callable(source):
            raise TypeError(f"Expected a Runnable, callable or dict, but {name!r} is {source!r}")
        elif inspect.isgeneratorfunction(source):
            self.func = lambda *args, **keywords: _add_up(source(*args, **keywords))
        elif inspect.isasyncgenfunction(source):
            self.afunc = partial(_add_up_async, source)
        elif is_async(source):
            self.afunc = source
        else:
            self.func = source
        if not self.injected:
            is_wrapper = getattr(source, "is_plain_callable", False) is True
            function = (self.func or self.afunc) if is_wrapper else source
            self.injected = _injectable(function, first_injectable)
        self.never_blocks = (
            _makes_no_call(self.func)
            or _is_marked(self.func)
            or getattr(source, "never_blocks", False) is True
        )

    @classmethod
    def plain(cls, name: str, func: Any, afunc: Any) -> Action:
        """With nothing injected, and so without the cost of reading a signature."""
        action = cls.__new__(cls)
        action.source, action.name, action.func, action.afunc = func or afunc, name, func, afunc
        action.never_blocks = False
        return action

    def arguments(self, scope: Scope, positional: int = 1) -> dict[str, Any]:
        """The injected keywords for a call that fills the first `positional` parameters."""
        found = {}
        for name, position, has_default in self.injected:
            if position >= positional:
                value = _INJECTABLE[name][1](scope)
                if value is not None or not has_default:
                    found[name] = value
        return found

    def blocking(self) -> Callable[..., Any]:
        if self.func is None:
            raise TypeError(
                f'No synchronous function provided to "{self.name}". It is async, so run the '
                "graph with ainvoke() or astream()."
            )
        return self.func


def _add_up(pieces: Iterable[Any]) -> Any:
    """What a generator gives as a node: its pieces joined, or the last if they do not join."""
    total = None
    for piece in pieces:
        try:
            total = piece if total is None else total + piece
        except TypeError:
            total = piece
    return total


async def _add_up_async(source: Any, /, *args: Any, **keywords: Any) -> Any:
    return _add_up([piece async for piece in source(*args, **keywords)])


def non_blocking(function: F) -> F:
    """Let an event loop run one of our own functions directly. A wrapper around it is not let."""
    _non_blocking.add(function)
    return function


def _is_marked(function: Any) -> bool:
    function = function.__func__ if type(function) is MethodType else function
    return type(function) is FunctionType and function in _non_blocking


def is_async(function: Any) -> bool:
    if is_bare(function):
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def is_bare(function: Any) -> bool:
    """Undecorated, so that its code tells all that `inspect.signature` would, and much sooner."""
    return type(function) is FunctionType and not function.__dict__


def _injectable(function: Any, first: int) -> tuple[tuple[str, int, bool], ...]:
    if is_bare(function) and _INJECTABLE.keys().isdisjoint(function.__code__.co_varnames):
        return ()
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-ins have no signature.
        return ()
    found = []
    for position, parameter in enumerate(parameters):
        if parameter.name not in _INJECTABLE or parameter.kind not in _BY_KEYWORD:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY:
            position = 1 << 30
        has_default = parameter.default is not parameter.empty
        annotation = "" if parameter.annotation is parameter.empty else str(parameter.annotation)
        expected = (_INJECTABLE[parameter.name][0], parameter.name.title())
        is_foreign = annotation and not any(word in annotation for word in expected)
        if position >= first and not (has_default and is_foreign):
            found.append((parameter.name, position, has_default))
    return tuple(found)


def _makes_no_call(function: Any) -> bool:
    """A function that calls nothing cannot wait, so an event loop may run it directly."""
    return type(function) is FunctionType and _MAY_BLOCK.isdisjoint(function.__code__.co_code[::2])
