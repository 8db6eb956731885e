"""A step's tasks as stepwell stores them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell._codec import Codec
from stepwell._engine.plan import Plan
from stepwell._engine.state import encode_payload
from stepwell._importer.states import is_state
from stepwell._importer.steps import BRANCH, HANDLER, JOIN, SENDS, Step, Task, Work
from stepwell._storage.records import RETURN, PendingTask, Question, TaskRecord
from stepwell._values import MISSING, Interrupt, Send
from stepwell.constants import START


class TaskEncoder:
    def __init__(self, codec: Codec, plan: Plan | None, root: Plan) -> None:
        self.codec, self.plan, self._root = codec, plan, root
        self._nodes = plan.by_any_name if plan else {}

    def pending(self, task: Task, writers: Sequence[str]) -> PendingTask:
        if task.send:
            return self._sent(task.send, writers)._replace(id=task.own.id)
        if task.arg is not MISSING:
            return PendingTask(task.name, self._payload(task.arg, task.name), task.own.id)
        return PendingTask(task.name, None, task.own.id, by_goto=self._is_goto(task.name, writers))

    def _sent(self, send: Send, writers: Sequence[str]) -> PendingTask:
        limit: Any = send.timeout
        timeout = limit and (limit.run_timeout, limit.idle_timeout, limit.refresh_on)
        by_goto = self._is_goto(None, writers)
        return PendingTask(send.node, self._payload(send.arg, send.node), None, timeout, by_goto)

    def _payload(self, arg: Any, name: str) -> Any:
        return encode_payload(self.plan or self._root, self.codec, arg, name, {})

    def _is_goto(self, target: str | None, writers: Sequence[str]) -> bool:
        """LangGraph does not store how a task was reached: by goto, if no edge explains it."""
        sources = [self._nodes[name] for name in writers if name in self._nodes]
        node = self._nodes.get(target or "")
        for source in sources:
            reached = [to.node for to in source.successors] + [join.target for join in source.joins]
            if node in reached or any(
                branch.ends is None or node is None or node.name in branch.ends.values()
                for branch in source.branches
            ):
                return False
        return bool(sources) and not (node and node.defer)

    def question(self, asked: Interrupt[Any]) -> Question:
        encode, schema = self.codec.encode, asked.response_schema
        return Question(
            asked.id,
            encode(asked.value, "interrupt value"),
            None if schema is None else encode(schema, "response_schema"),
        )

    def records(self, step: Step, is_last: bool) -> list[TaskRecord]:
        records = []
        for index, task in enumerate(step.tasks):
            if is_last and self._must_run_again(task):
                task.own.writes = []
            if record := self._of_node(str(index), task):
                records.append(record)
            records += [
                self._of_call(f"{index}{path}", work)
                for path, work in task.inner.items()
                if path != HANDLER and (work.writes or work.error)
            ]
        return records

    def _must_run_again(self, task: Task) -> bool:
        """LangGraph keeps the writes of a node whose router failed, and takes it for finished."""
        node = self._nodes.get(task.name)
        has_routed = any(
            key == SENDS or key.startswith((BRANCH, JOIN)) for key, _ in task.own.writes
        )
        return bool(task.own.error and not has_routed and node and node.branches)

    def _of_node(self, key: str, task: Task) -> TaskRecord | None:
        own = task.own
        last = task.inner.get(HANDLER, own)
        questions = [self.question(asked) for asked in last.interrupts]
        record = TaskRecord(key, task.name, "paused", questions=questions)
        if own.is_handled:
            node = self._nodes.get(task.name)
            handler = (
                node.handler.name if node and node.handler else "__error_handler__" + task.name
            )
            record = record._replace(status="failed", error=own.error, handler=handler)
        if task.result:
            return record._replace(
                status="done", writes=self._writes(task), routes=self._routes(task)
            )
        if last.error:
            return record._replace(status="failed", error=last.error)
        if questions:
            return record._replace(status="paused")
        return record if own.is_handled else None

    def _writes(self, task: Task) -> list[tuple[str, bytes]]:
        return [(key, self.codec.encode(value, key)) for key, value in task.result if is_state(key)]

    def _routes(self, task: Task) -> list[PendingTask]:
        routes, writers = [], [task.name]
        for key, value in task.result:
            if key == SENDS:
                routes.append(self._sent(value, writers))
            elif key.startswith(BRANCH) and (name := key.removeprefix(BRANCH)) != START:
                routes.append(PendingTask(name, by_goto=self._is_goto(name, writers)))
        return routes

    def _of_call(self, key: str, work: Work) -> TaskRecord:
        """LangGraph does not store which function was called, so the record has no name."""
        if not work.writes:
            return TaskRecord(key, "", "failed", error=work.error)
        result = dict(work.writes).get(RETURN)
        return TaskRecord(
            key, "", "done", [(RETURN, self.codec.encode(result, "result of a task"))]
        )
