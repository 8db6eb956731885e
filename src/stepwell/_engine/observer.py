"""The hook through which tracers see runs, tasks, routers and commits."""

from __future__ import annotations

import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepwell._values import Config

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope

Proceed = Callable[[], Awaitable[Any]]


class Observer:
    """Each `around_` method must await `proceed()` once and return its result.

    They run under either driver, so they may really suspend only if the driver `is_async`.
    """

    wraps = True
    """False if only `enter` is needed, which is much cheaper."""

    def enter(self, scope: Scope) -> None:
        """Called inside the context in which a node, router or call is about to run."""

    def announce(self, scope: Scope, result: Any) -> None:
        """Called, if `wraps`, once what a node or call returned is saved and may be streamed."""

    async def around_run(self, run: Run, input: Any, proceed: Proceed) -> Any:
        """One graph, root or nested. May replace `run.config`. Gives the run's output."""
        return await proceed()

    async def around_task(self, scope: Scope, input: Any, proceed: Proceed) -> Any:
        """One attempt of a node, routers included, or of a call. Gives what it returned."""
        return await proceed()

    async def around_router(self, scope: Scope, name: str, input: Any, proceed: Proceed) -> Any:
        return await proceed()

    async def around_commit(self, run: Run, proceed: Proceed) -> Any:
        return await proceed()


def around(observers: Sequence[Observer], hook: str, *args: Any) -> Awaitable[Any]:
    """Call `hook` on every observer, each inside the one before. `args` ends with `proceed`."""
    *facts, proceed = args
    for observer in reversed(observers):
        if observer.wraps:
            proceed = partial(getattr(observer, hook), *facts, proceed)
    result: Awaitable[Any] = proceed()
    return result


sources: list[Callable[[Run], Observer | None]] = []
"""Asked once for each run. Optional parts, such as telemetry, add themselves."""

_CORE = "langchain_core.runnables.config"
_BRIDGE = "stepwell._langchain.observer"


def observers_for(run: Run) -> tuple[Observer, ...]:
    found = [source(run) for source in sources]
    if _CORE in sys.modules or _needs_langchain(run):
        found.append((sys.modules.get(_BRIDGE) or import_module(_BRIDGE)).observe(run))
    return tuple(filter(None, found))


def _needs_langchain(run: Run) -> bool:
    if "messages" in run.modes or run.config.get("callbacks"):
        return True
    return _langsmith_is_on()


@cache
def _langsmith_is_on() -> bool:
    """As of the first run: a program that turns tracing on later has to import langchain-core."""
    names = (f"{owner}_TRACING{v}" for owner in ("LANGSMITH", "LANGCHAIN") for v in ("", "_V2"))
    if not any(os.environ.get(name, "").lower() == "true" for name in names):
        return False
    from importlib.util import find_spec

    return find_spec("langchain_core") is not None


def ambient_config() -> Config | None:
    """The config of the LangChain tool or chain that the caller is inside, if any."""
    variable = getattr(sys.modules.get(_CORE), "var_child_runnable_config", None)
    return variable.get() if variable else None
