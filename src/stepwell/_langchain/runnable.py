"""The parts of `Runnable` that a compiled graph borrows. Importing this registers it as one."""

from __future__ import annotations

from inspect import getattr_static
from typing import Any

from langchain_core.runnables import Runnable

from stepwell._engine.configs import DEFAULT_RECURSION_LIMIT, merge_configs
from stepwell._engine.observer import ambient_config
from stepwell._internal._as_runnable import ActsAsRunnable

Runnable.register(ActsAsRunnable)


class _ForGraphs:
    """What differs from `Runnable`. `self` is the graph."""

    def astream_events(self: Any, input: Any, config: Any = None, **kwargs: Any) -> Any:
        if kwargs.get("version") == "v3":
            return self.stream_events(input, version="v3")
        # Left unset, langchain-core would fill in its own limit of 25 steps.
        settings = merge_configs(ambient_config(), self.config, config)
        limit = settings.get("recursion_limit", DEFAULT_RECURSION_LIMIT)
        config = {**(config or {}), "recursion_limit": limit}
        return Runnable.astream_events(self, input, config, **kwargs)

    def stream_events(self: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            'stepwell has no stream_events(version="v3"). Use stream() with a list of modes, or '
            'astream_events(version="v2").'
        )


def borrow(graph: Any, name: str) -> Any:
    """Runnable's methods ask only for other methods, so they work bound to the graph itself."""
    found = vars(_ForGraphs).get(name) or getattr_static(Runnable, name, None)
    if not hasattr(found, "__get__"):
        raise AttributeError(f"{type(graph).__name__!r} object has no attribute {name!r}")
    return found.__get__(graph)
