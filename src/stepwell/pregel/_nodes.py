"""One node of a compiled graph, to run by itself in a test."""

from __future__ import annotations

from time import time
from typing import Any

from stepwell._engine.driver import BLOCKING, Driver, async_driver, finish
from stepwell._engine.observer import observers_for
from stepwell._engine.plan import Graph, Node
from stepwell._engine.run import Options, Run
from stepwell._engine.scope import Scope
from stepwell._engine.tasks import call_node
from stepwell._values import ConfigLike


class NodeHandle:
    """Calls the node's function with its parameters injected. Nothing is merged or saved."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._graph, self._node = graph, node
        self.bound = node.action and node.action.source
        self.metadata, self.triggers = node.metadata, node.triggers
        self.retry_policy, self.cache_policy = node.retry or None, node.cache

    def invoke(self, input: Any, config: ConfigLike | None = None, *, context: Any = None) -> Any:
        return finish(self._call(BLOCKING, input, config, context))

    async def ainvoke(
        self, input: Any, config: ConfigLike | None = None, *, context: Any = None
    ) -> Any:
        return await self._call(async_driver(), input, config, context)

    async def _call(self, driver: Driver, input: Any, config: Any, context: Any) -> Any:
        if self._node.action is None:
            return input
        run = Run(self._graph, driver, config, Options(context))
        run.observers = observers_for(run)
        run.values = input if isinstance(input, dict) else {}
        try:
            return await call_node(Scope(run, self._node.by_edge, 0, time()), self._node, input)
        finally:
            run.has_ended = True
