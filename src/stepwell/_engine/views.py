"""A stored checkpoint as callers are shown it."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from stepwell._engine.configs import checkpoint_config
from stepwell._engine.discovery import subgraph_of
from stepwell._engine.plan import Graph, Writes
from stepwell._engine.questions import is_answered, to_interrupt
from stepwell._engine.scope import PREVIOUS
from stepwell._storage.records import METADATA, PARENTS, Checkpoint, PendingTask, TaskRecord
from stepwell._values import Config, PregelTask
from stepwell.constants import START

if TYPE_CHECKING:
    from stepwell._codec import Codec


def iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat()


def by_key(writes: Writes) -> dict[str, Any]:
    result = dict(writes)
    if len(result) < len(writes):
        for key in result:
            values = [value for name, value in writes if name == key]
            result[key] = {"$writes": values} if len(values) > 1 else values[0]
    return result


class View:
    def __init__(
        self,
        graph: Graph,
        codec: Codec,
        thread_id: str,
        checkpoint: Checkpoint,
        parents: dict[str, str] | None = None,
    ) -> None:
        self.graph, self.codec, self.thread_id, self.checkpoint = (
            graph,
            codec,
            thread_id,
            checkpoint,
        )
        self.parents = self._entry(PARENTS) if parents is None else parents
        self.owner: Config = {}
        """Goes into each config, so that the thread's owner can use it as it is."""

    def _entry(self, key: str) -> dict[str, Any]:
        data = self.checkpoint.values.get(key)
        return {} if data is None else self.codec.decode(data)

    def config(self, checkpoint_id: str | None) -> Any:
        if checkpoint_id is None:
            return None
        config = checkpoint_config(self.thread_id, self.checkpoint.ns, checkpoint_id, self.parents)
        config["configurable"].update(self.owner)
        return config

    def position(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        return {"source": checkpoint.source, "step": checkpoint.step, "parents": self.parents}

    def metadata(self) -> dict[str, Any]:
        return self._entry(METADATA) | self.position()

    def tasks(self, *, hide_answered: bool = False) -> list[PregelTask]:
        checkpoint, plan, shown = self.checkpoint, self.graph.plan, []
        for index, stored in enumerate(checkpoint.tasks):
            task_id, record = checkpoint.task_id(index), checkpoint.records.get(str(index))
            node = plan.by_any_name.get(stored.name)
            name = node.name if node else stored.name
            is_send = stored.payload is not None and node is not plan.entry
            path = ("__pregel_push", index, False) if is_send else ("__pregel_pull", name)
            state = None
            if node and (child := subgraph_of(node)) and child.checkpointer is not False:
                ns = f"{checkpoint.ns}|{stored.name}:{task_id}".removeprefix("|")
                place = {"thread_id": self.thread_id, "checkpoint_ns": ns, **self.owner}
                state = {"configurable": place}
            if record is None:
                shown.append(PregelTask(task_id, name, path, None, (), state))
                continue
            asked = record.questions
            if hide_answered:
                is_done = record.status == "done"
                asked = [q for q in asked if not (is_done or is_answered(checkpoint, q))]
            interrupts = tuple([to_interrupt(self.codec, question) for question in asked])
            result = self._result(stored, record) if record.status == "done" else None
            task = PregelTask(task_id, name, path, record.error, interrupts, state, result)
            shown.append(task.with_account(record.attempts, record.duration, record.traceback))
        return shown

    def _result(self, stored: PendingTask, record: TaskRecord) -> Any:
        if record.handler:
            return None
        parts = record.writes or (stored.payload if stored.name == START else None) or ()
        result = by_key([(key, self.codec.decode(data)) for key, data in parts if key != PREVIOUS])
        single = self.graph.plan.everything.single
        return result.get(single) if single else result
