"""A whole LangGraph thread as stepwell's rows. Touches only the source."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple

from stepwell._engine.configs import metadata_to_save
from stepwell._engine.plan import Graph, Plan
from stepwell._engine.questions import open_questions
from stepwell._engine.run import without_task_ids
from stepwell._engine.snapshots import graph_at
from stepwell._importer.real import Unimportable
from stepwell._importer.records import TaskEncoder
from stepwell._importer.source import Catalog, Source
from stepwell._importer.states import States, ThreadCodec, is_state
from stepwell._importer.steps import Step, Task
from stepwell._importer.unfinished import Head, Unfinished
from stepwell._importer.verifying import Expected
from stepwell._storage.backend import Row, Status, Summary
from stepwell._storage.journal import pack_checkpoint, pack_note
from stepwell._storage.records import (
    CALLER,
    CUTS,
    IMPORTED,
    METADATA,
    PARENTS,
    WAITING,
    Answer,
    Checkpoint,
    TaskRecord,
)
from stepwell._values import MISSING, Limits
from stepwell.constants import START

_UUID6: Final = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-6([0-9a-f]{3})-[0-9a-f]{4}-[0-9a-f]{12}")
_POSITION: Final = ("source", "step", "parents")


class Converted(NamedTuple):
    rows: list[Row]
    clock: int
    summary: Summary
    metadata: dict[str, Any]


class _Known(NamedTuple):
    """What later checkpoints need of an earlier one, without its state."""

    ns: str
    task_ids: dict[str, list[str]]
    """By node."""
    writers: Sequence[str]
    parents: dict[str, str]
    cuts: list[list[str]]


class _Namespace:
    step: Step | None = None
    checkpoint: Checkpoint | None = None
    results: Sequence[TaskRecord] = ()
    """Of `checkpoint`'s tasks, to be stored with the next checkpoint."""

    def __init__(self, states: States) -> None:
        self.states = states
        self.asked: set[str] = set()


class Conversion:
    def __init__(
        self, source: Source, catalog: Catalog, graphs: Sequence[Graph], limits: Limits
    ) -> None:
        self._source, self._catalog, self._graphs = source, catalog, graphs
        self._graph = graphs[0]
        if len(graphs) > 1 and (newest := source.checkpoint(catalog.thread_id, "")):
            self._graph = max(graphs, key=lambda graph: _fit(graph.plan, Step(newest)))
        self._codec = ThreadCodec(limits, self._graph.plan.codec(limits))
        self._clock = max(_tick(row[0]) for row in catalog.checkpoints)
        self._next: dict[str, str | None] = {}
        """For each checkpoint but a namespace's last: the parent of the one that follows it."""
        last: dict[str, str] = {}
        for checkpoint_id, ns, parent_id in catalog.checkpoints:
            if ns in last:
                self._next[last[ns]] = parent_id
            last[ns] = checkpoint_id
        self._stateful = {ns for ns in last if ns and ":" not in ns}
        self._has_subgraphs = len(last) > 1
        self._called = {part.rpartition(":")[2] for ns in last for part in ns.split("|")}
        self._known: dict[str, _Known] = {}
        self._open: dict[str, _Namespace] = {}
        self._heads: dict[str, Head] = {}
        self._rows: list[Row] = []
        self._slots = 0
        self._metadata: dict[str, Any] = {}
        self._expected = Expected()

    def run(self) -> Converted:
        for saved in self._source.checkpoints(self._catalog):
            self._add(Step(saved))
        if "" not in self._heads:
            raise Unimportable("It has checkpoints of subgraphs, but none of the graph itself.")
        root, step = self._heads[""].checkpoint, self._heads[""].step
        assert root and step
        if (nodes := step.nodes()) and nodes.isdisjoint(self._graph.plan.by_any_name):
            raise Unimportable(
                f"It belongs to another graph, with the nodes {sorted(nodes)}. Add that --graph."
            )
        unfinished = Unfinished(self._heads, self._codec)
        for checkpoint, record in unfinished.paused:
            self._note(checkpoint, [record])
        self._note(root, (), list(unfinished.answers.values()))
        self._expected.check(self._rows, self._codec)
        return Converted(self._rows, self._clock, self._summary(root), self._metadata)

    def _add(self, step: Step) -> None:
        if step.ns not in self._open:
            self._open[step.ns] = _Namespace(States(self._source.saver, self._codec))
        space, plan, is_last = self._open[step.ns], self._plan_for(step), step.id not in self._next
        step.read_tasks(plan, self._catalog, needs_ids=is_last and self._has_subgraphs)
        if step.source == "update" and space.step and space.step.id == step.parent_id:
            self._carry_over(space.step, step)
        parents, caller, call_ns = self._called_from(step)
        writers = self._writers(step, space.step)
        cuts = self._cuts(step, space.step)
        encoder = TaskEncoder(self._codec, plan, self._graph.plan)
        checkpoint = Checkpoint(
            step.ns,
            step.id,
            step.parent_id,
            step.number,
            step.source,
            datetime.fromisoformat(step.saved.checkpoint["ts"]).timestamp(),
            space.states.read(step, plan, is_last) | self._entries(step, parents, call_ns, cuts),
            [encoder.pending(task, writers) for task in step.tasks],
            writers,
        )
        self._store(space, checkpoint, encoder.records(step, is_last), parents)
        task_ids: dict[str, list[str]] = {}
        for index, task in enumerate(step.tasks):
            task_ids.setdefault(task.name, []).append(checkpoint.task_id(index))
            space.asked.update(asked.id for asked in task.own.interrupts)
        self._known[step.id] = _Known(step.ns, task_ids, writers, parents, cuts)
        space.step, space.checkpoint = step, checkpoint
        if is_last:
            head = self._heads[step.ns] = Head(plan, caller, call_ns, space.asked)
            if step.tasks or not step.ns:
                head.checkpoint, head.step = checkpoint, step
            del self._open[step.ns]

    def _plan_for(self, step: Step) -> Plan | None:
        if not step.ns:
            return self._graph.plan
        found, nodes = graph_at(self._graph, step.ns), step.nodes()
        if found and not (nodes and nodes.isdisjoint(found.plan.by_any_name)):
            return found.plan
        fitting = (g.plan for g in self._graphs if nodes and nodes <= g.plan.by_any_name.keys())
        return max(fitting, key=lambda plan: _fit(plan, step), default=None)

    def _carry_over(self, before: Step, edit: Step) -> None:
        """After an edit LangGraph starts each waiting node again, and hands it the next answer.

        So a node's first question is still open, and a subgraph that keeps state goes on.
        """
        waiting = {task.name: task for task in before.tasks if task.arg is MISSING}
        asked = [asked.id for task in before.tasks for asked in task.own.interrupts]
        edit.dropped_questions = [*before.dropped_questions, *asked]
        for task in edit.tasks:
            old = waiting.get(task.name) if task.arg is MISSING else None
            if old is None or old.result or old.own.is_edited or task.result:
                continue
            if without_task_ids(f"{edit.ns}|{task.name}").lstrip("|") in self._stateful or (
                not (old.own.answers or old.inner or old.own.id in self._called)
                and not _has_started(task)
            ):
                task.own.id = old.own.id or task.own.id
                if not _has_started(task):
                    task.own.interrupts = old.own.interrupts

    def _called_from(self, step: Step) -> tuple[dict[str, str], str | None, str]:
        """A subgraph's enclosing checkpoints, the task that called it, and its full namespace."""
        if not step.ns:
            return {}, None, ""
        names, parts = without_task_ids(step.ns), step.ns.split("|")
        stored = step.saved.metadata.get("parents") or {}
        parents = {
            ns: at
            for ns, at in sorted(stored.items(), key=lambda entry: len(entry[0]))
            if (not ns or names.startswith(without_task_ids(ns) + "|"))
            and (at not in self._known or self._known[at].ns == ns)
        }
        ns, at = list(parents.items())[-1] if parents else ("", "")
        own, *rest = parts[ns.count("|") + 1 if ns else 0 :]
        name, _, task_id = own.partition(":")
        if task_id:
            return parents, task_id, step.ns
        if at not in self._known or name not in self._known[at].task_ids:
            return parents, None, ""
        task_id = self._known[at].task_ids[name][0]
        call_ns = "|".join([ns, f"{name}:{task_id}", *rest]).removeprefix("|")
        return parents, task_id, call_ns if all(map(str.isdigit, rest)) else ""

    def _writers(self, step: Step, before: Step | None) -> Sequence[str]:
        parent = self._known.get(step.parent_id or "")
        if parent and step.source in ("input", "fork"):
            return parent.writers
        follows = before and (before.id, before.number + 1) == (step.parent_id, step.number)
        if before and follows and step.source == "loop":
            return list(dict.fromkeys(task.name for task in before.tasks))
        return step.last_writers()

    def _cuts(self, step: Step, before: Step | None) -> list[list[str]]:
        parent = self._known.get(step.parent_id or "")
        if step.ns or not (self._stateful and parent and before and step.parent_id):
            return []
        is_branch = step.source == "fork" or before.id != step.parent_id
        return [*parent.cuts, [step.parent_id, step.id]] if is_branch else parent.cuts

    def _entries(
        self, step: Step, parents: dict[str, str], call_ns: str, cuts: list[list[str]]
    ) -> dict[str, bytes]:
        given = {key: value for key, value in step.saved.metadata.items() if key not in _POSITION}
        metadata = metadata_to_save({"metadata": given})
        entries: dict[str, Any] = {
            METADATA: metadata,
            PARENTS: parents,
            CALLER: step.ns in self._stateful and call_ns,
            WAITING: sorted(step.waiting),
            CUTS: cuts,
        }
        if not step.ns:
            self._metadata |= metadata
            if step.id not in self._next:
                entries[IMPORTED] = [self._catalog.fingerprint, self._clock]
        return {key: self._codec.encode(value, key[1:]) for key, value in entries.items() if value}

    def _store(
        self,
        space: _Namespace,
        checkpoint: Checkpoint,
        records: list[TaskRecord],
        parents: dict[str, str],
    ) -> None:
        on = space.checkpoint
        if on is None and parents and not checkpoint.state():
            # As in a run, a subgraph's input is stored as changes to the enclosing graph's state.
            ns, at = list(parents.items())[-1]
            outer = self._open[ns].checkpoint if ns in self._open else None
            if outer and outer.id == at:
                on, checkpoint.blank = outer, True
                checkpoint.values = outer.state() | checkpoint.values
        self._rows.append(pack_checkpoint(checkpoint, on, space.results))
        self._expected.add_checkpoint(checkpoint)
        is_over = self._next.get(checkpoint.id) == checkpoint.id
        if is_over and all(record.status == "done" for record in records):
            space.results = [_without_input(checkpoint, record) for record in records]
            self._expected.add_records(checkpoint, space.results)
        else:
            space.results = ()
            self._note(checkpoint, records)

    def _note(
        self, checkpoint: Checkpoint, records: Sequence[TaskRecord], answers: Sequence[Answer] = ()
    ) -> None:
        if records or answers:
            checkpoint.records.update((record.key, record) for record in records)
            checkpoint.answers.update((answer.question_id, answer) for answer in answers)
            self._slots += 1
            self._rows.append(pack_note(checkpoint, self._slots, records, answers))
            self._expected.add_records(checkpoint, records, answers)

    def _summary(self, head: Checkpoint) -> Summary:
        """A crash looks like a breakpoint, which `recover` must not pass: both are interrupted."""
        failures = [
            r.error for r in head.records.values() if r.status == "failed" and r.key.isdigit()
        ]
        status: Status = "error" if failures else "interrupted" if head.tasks else "idle"
        names = tuple(dict.fromkeys(task.name for task in head.tasks))
        error = failures[0] if failures else None
        return Summary(status, self._graph.name, names, open_questions(head), error)


def _has_started(task: Task) -> bool:
    return bool(task.own.interrupts or task.own.error or task.inner)


def _without_input(checkpoint: Checkpoint, record: TaskRecord) -> TaskRecord:
    """The writes of `__start__` are not stored again if its payload says the same."""
    if record.name == START and record.writes == checkpoint.tasks[int(record.key)].payload:
        return record._replace(writes=())
    return record


def _fit(plan: Plan, step: Step) -> tuple[int, int]:
    """Higher for a graph that has more of what the checkpoint names, and less else."""
    nodes, keys = step.nodes(), set(filter(is_state, step.versions))
    unknown = len(nodes - plan.by_any_name.keys()) + len(keys - plan.channels.keys())
    return -unknown, -len(plan.nodes)


def _tick(checkpoint_id: str) -> int:
    if parts := _UUID6.fullmatch(checkpoint_id):
        return int("".join(parts.groups()), 16) + 1
    raise Unimportable(f"Its checkpoint id {checkpoint_id!r} is not a UUID of version 6.")
