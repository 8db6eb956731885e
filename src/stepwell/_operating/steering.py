"""Answering, editing and replaying threads with the application's graphs.

Runs are async, since that driver serves sync and async nodes alike.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from stepwell._codec import describe
from stepwell._engine.configs import merge_configs
from stepwell._engine.snapshots import graph_at
from stepwell._operating.reading import Json, NotFoundError, find_thread
from stepwell._operating.revising import revise
from stepwell._storage.backend import ThreadRecord
from stepwell._values import ROOT, Command, Config
from stepwell.pregel import Pregel
from stepwell.types import Overwrite


class Place(NamedTuple):
    thread_id: str
    ns: str = ""
    checkpoint_id: str | None = None


class Steering:
    """The graphs share one checkpointer. A thread is steered by the graph whose name it bears."""

    def __init__(
        self, graphs: Sequence[Pregel], config: Config | None = None, context: Any = None
    ) -> None:
        self.graphs = {graph.name: graph for graph in graphs}
        if len(self.graphs) < len(graphs):
            raise ValueError("Two graphs have one name. Tell them apart with compile(name=...).")
        self._saver, self._config, self._context = graphs[0].checkpointer, config, context

    def graph_of(self, thread: ThreadRecord) -> Pregel:
        name = thread.summary.graph
        if name not in self.graphs:
            raise ValueError(
                f"Thread {thread.thread_id!r} belongs to the graph named {name!r}, and --graph "
                f"gives {', '.join(map(repr, self.graphs))}."
            )
        return self.graphs[name]

    def _reach(self, place: Place) -> tuple[Pregel, Config]:
        thread = find_thread(self._saver.backend, place.thread_id)
        configurable = {
            "thread_id": place.thread_id,
            "thread_owner": thread.owner,
            # What the operator decided on is out of date once another run has had its turn.
            "multitask_strategy": "reject",
        }
        if place.checkpoint_id:
            configurable |= {"checkpoint_ns": place.ns, "checkpoint_id": place.checkpoint_id}
        return self.graph_of(thread), merge_configs(self._config, {"configurable": configurable})

    async def run(self, place: Place, command: Command[Any] | None = None) -> None:
        """Go on from the head, or replay from a checkpoint on a new branch."""
        graph, config = await asyncio.to_thread(self._reach, place)
        await graph.ainvoke(command, config, context=self._context)

    async def update(self, place: Place, values: Any, as_node: str | None) -> Place:
        graph, config = await asyncio.to_thread(self._reach, place)
        made = (await graph.aupdate_state(config, values, as_node))["configurable"]
        return Place(place.thread_id, made["checkpoint_ns"], made["checkpoint_id"])

    def value(self, place: Place, key: str) -> tuple[Any, Any]:
        """A key's value as an edit would find it, and its description."""
        graph, config = self._reach(place)
        newest = merge_configs(config)
        newest["configurable"].pop("checkpoint_id", None)
        # Only the head includes what the finished tasks of an unfinished step wrote.
        state = graph.get_state(newest)
        if state.config["configurable"].get("checkpoint_id") != place.checkpoint_id:
            state = graph.get_state(config)
        values = {ROOT: state.values} if key == ROOT else state.values
        if not isinstance(values, dict) or key not in values:
            raise NotFoundError(f"The graph's state has no key {key!r} at that checkpoint.")
        codec = graph.plan.codec(self._saver.limits)
        return values[key], describe(codec.encode(values[key], key))

    def replacements(self, place: Place, edited: Json) -> Any:
        """The update that gives each key its edited description, whatever its reducer."""
        update = {
            key: Overwrite(revise(*self.value(place, key), shown, key))
            for key, shown in edited.items()
        }
        return update.get(ROOT, update)

    def shape(self, thread: ThreadRecord, ns: str) -> Json | None:
        """The nodes and edges of the graph or subgraph, if it is known."""
        root = self.graphs.get(thread.summary.graph)
        graph: Any = root and graph_at(root, ns)
        if graph is None:
            return None
        drawing = graph.get_graph()
        return {
            "nodes": list(drawing.nodes),
            "edges": [[edge.source, edge.target, edge.conditional] for edge in drawing.edges],
        }
