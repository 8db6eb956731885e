"""A compiled graph: its settings, and all that it offers put together."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Self

from stepwell._engine.configs import merge_configs
from stepwell._engine.discovery import subgraph_of
from stepwell._engine.policies import cache_namespace
from stepwell._internal._as_runnable import ActsAsRunnable
from stepwell._values import ConfigLike
from stepwell.pregel._background import Background
from stepwell.pregel._describing import Describing
from stepwell.pregel._nodes import NodeHandle
from stepwell.pregel._running import Running
from stepwell.pregel._threads import ThreadAccess


class Pregel(Running, ThreadAccess, Background, Describing, ActsAsRunnable):
    """Made by `StateGraph.compile` and `@entrypoint`. One object serves many runs at once."""

    @property
    def nodes(self) -> dict[str, NodeHandle]:
        return {name: NodeHandle(self, node) for name, node in self.plan.nodes.items()}

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        twin = copy.copy(self)
        for name, value in (update or {}).items():
            setattr(twin, name, value)
        return twin

    def with_config(self, config: ConfigLike | None = None, **kwargs: Any) -> Self:
        """A copy whose runs start from this config."""
        return self.copy({"config": merge_configs(self.config, config, kwargs)})

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        return f"{name or self.name}{suffix or ''}"

    def get_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> Iterator[tuple[str, Pregel]]:
        """The graphs that nodes are or call, by namespace."""
        wanted, _, rest = (namespace or "").partition("|")
        for name, node in self.plan.nodes.items():
            child = subgraph_of(node) if namespace is None or name == wanted else None
            if not isinstance(child, Pregel) or child.checkpointer is False:
                continue
            if not rest:
                yield name, child
            if recurse and (rest or namespace is None):
                for inner, graph in child.get_subgraphs(namespace=rest or None, recurse=True):
                    yield f"{name}|{inner}", graph

    async def aget_subgraphs(
        self, *, namespace: str | None = None, recurse: bool = False
    ) -> AsyncIterator[tuple[str, Pregel]]:
        for found in self.get_subgraphs(namespace=namespace, recurse=recurse):
            yield found

    def _cache_namespaces(self, names: Sequence[str] | None) -> list[tuple[str, ...]]:
        if self.cache is None:
            raise ValueError("No cache is set for this graph. Cannot clear cache.")
        nodes = self.plan.nodes.values()
        return [
            cache_namespace(n.action) for n in nodes if n.action and n.name in (names or [n.name])
        ]

    def clear_cache(self, nodes: Sequence[str] | None = None) -> None:
        namespaces = self._cache_namespaces(nodes)
        self.cache.clear(namespaces)

    async def aclear_cache(self, nodes: Sequence[str] | None = None) -> None:
        namespaces = self._cache_namespaces(nodes)
        await self.cache.aclear(namespaces)
