"""Reading a thread: its state now, and its history. These block, and take no lease."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from stepwell._engine.branching import Cuts, finished_records, folded, latest_on_branch
from stepwell._engine.configs import owner_in, thread_id_in
from stepwell._engine.discovery import subgraph_of
from stepwell._engine.heads import recent_heads
from stepwell._engine.plan import Graph
from stepwell._engine.run import without_task_ids
from stepwell._engine.state import Trackers, current_encoding, decode_state
from stepwell._engine.views import View, iso
from stepwell._storage import history
from stepwell._storage.records import CUTS, Checkpoint
from stepwell._values import Config, PregelTask, StateSnapshot


def graph_at(graph: Graph, ns: str) -> Graph | None:
    """The subgraph that a namespace belongs to, if the graph declares or visibly calls one."""
    found = graph
    for name in without_task_ids(ns).split("|") if ns else ():
        node = found.plan.by_any_name.get(name)
        if child := node and subgraph_of(node):
            found = child
        elif not name.isdigit() or found is graph:
            return None
    return found


def stored_namespace(graph: Graph, ns: str) -> str:
    """A subgraph that keeps state is saved without the task ids that its config may have."""
    return without_task_ids(ns) if graph.checkpointer is True else ns


class ThreadReader:
    _trackers: Trackers | None = None

    def __init__(self, root: Graph, saver: Any, config: Config) -> None:
        configurable = config["configurable"]
        self._saver, self._backend = saver, saver.backend
        self._thread_id = thread_id_in(configurable, saver.limits)
        self._owner = owner_in(configurable)
        ns = configurable.get("checkpoint_ns") or ""
        self._graph = graph_at(root, ns) or root
        self._ns = stored_namespace(self._graph, ns)
        checkpoint_id = configurable.get("checkpoint_id")
        self._checkpoint_id = str(checkpoint_id) if checkpoint_id else None

    def _load(self) -> Checkpoint | None:
        is_head = not (self._ns or self._checkpoint_id)
        head = recent_heads.read(self._backend, self._thread_id, self._owner) if is_head else None
        return head or history.load(
            self._backend, self._thread_id, self._ns, self._checkpoint_id, owner=self._owner
        )

    def state(self, as_passed: Config, subgraphs: bool) -> StateSnapshot:
        if checkpoint := self._load():
            view = self._view(self._graph, checkpoint)
            return self._snapshot(view, self._checkpoint_id is None, () if subgraphs else None)
        return StateSnapshot({}, (), as_passed, None, None, None, (), ())

    def history(
        self, filter: Mapping[str, Any] | None, before: Config | None, limit: int | None
    ) -> Iterator[StateSnapshot]:
        checkpoints: Iterator[Checkpoint]
        if self._checkpoint_id:
            checkpoints = iter([found] if (found := self._load()) else [])
        else:
            before_id = (before or {}).get("configurable", {}).get("checkpoint_id")
            checkpoints = history.walk(
                self._backend, self._thread_id, self._ns, before=before_id, owner=self._owner
            )
        views: Iterator[View] = (self._view(self._graph, found) for found in checkpoints)
        if filter:
            views = (view for view in views if filter.items() <= view.metadata().items())
        return (self._snapshot(view, False, None) for view in islice(views, limit))

    def _view(self, graph: Graph, checkpoint: Checkpoint) -> View:
        codec = graph.plan.codec(self._saver.limits)
        view = View(graph, codec, self._thread_id, checkpoint)
        if self._owner is not None:
            view.owner = {"thread_owner": self._owner}
        return view

    def _snapshot(self, view: View, is_head: bool, cuts: Cuts | None) -> StateSnapshot:
        """Subgraphs are read too, unless `cuts` is None."""
        checkpoint, plan, codec = view.checkpoint, view.graph.plan, view.codec
        if self._trackers is None or self._trackers.codec is not codec:
            self._trackers = Trackers(codec, (self._thread_id, checkpoint.ns))
        encoded = current_encoding(plan, codec, checkpoint)
        values = decode_state(plan, codec, encoded, {}, self._trackers.read)
        tasks = due = view.tasks(hide_answered=is_head)
        finished = dict(finished_records(checkpoint)) if is_head else None
        if finished and (merged := folded(plan, codec, checkpoint, values)) is not None:
            values = merged
            # A step whose tasks have all finished still has to end, so it must not look over.
            due = [task for index, task in enumerate(tasks) if index not in finished] or tasks
        if cuts is not None:
            cuts = codec.decode(checkpoint.values[CUTS]) if CUTS in checkpoint.values else cuts
            tasks = [self._with_subgraph(view.graph, task, cuts) for task in tasks]
        return StateSnapshot(
            plan.everything.pick(values),
            tuple([task.name for task in due]),
            view.config(checkpoint.id),
            view.metadata(),
            iso(checkpoint.created),
            view.config(checkpoint.parent_id),
            tuple(tasks),
            tuple([asked for task in tasks for asked in task.interrupts]),
        )

    def _with_subgraph(self, graph: Graph, task: PregelTask, cuts: Cuts) -> PregelTask:
        child = task.state and subgraph_of(graph.plan.nodes[task.name])
        if not child:
            return task
        ns = stored_namespace(child, task.state["configurable"]["checkpoint_ns"])
        skipped = cuts if child.checkpointer is True else ()
        found, _ = latest_on_branch(self._backend, self._thread_id, ns, skipped, self._owner)
        if found is None:
            return task.with_state(StateSnapshot({}, (), task.state, None, None, None, (), ()))
        return task.with_state(self._snapshot(self._view(child, found), True, cuts))
