"""What the tasks at a thread's head need in order to go on: answers, and the names they had."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from stepwell._codec import Codec
from stepwell._engine.inherited import Kind, bequest
from stepwell._engine.plan import Plan
from stepwell._engine.questions import unsettled
from stepwell._importer.real import Unimportable, first_question_id
from stepwell._importer.states import is_state
from stepwell._importer.steps import HANDLER, Step, Task, Work
from stepwell._storage.records import Answer, Checkpoint, TaskRecord, derive_task_id, digest
from stepwell._values import MISSING


@dataclass(slots=True, eq=False)
class Head:
    """The newest checkpoint of a namespace."""

    plan: Plan | None
    caller: str | None
    """The id of the enclosing graph's task."""
    call_ns: str
    """Its namespace with all task ids, or "" if they are not known."""
    asked: set[str]
    """The ids of all questions that were asked in the namespace or passed through it."""
    checkpoint: Checkpoint | None = None
    step: Step | None = None
    """Like `checkpoint`, not kept for a subgraph that has ended."""


class Unfinished:
    def __init__(self, heads: Mapping[str, Head], codec: Codec) -> None:
        self._codec = codec
        self._below: dict[str | None, list[Head]] = {}
        for head in heads.values():
            self._below.setdefault(head.caller, []).append(head)
        self.answers: dict[str, Answer] = {}
        self.paused: list[tuple[Checkpoint, TaskRecord]] = []
        """For tasks that wait at a subgraph's breakpoint, of which LangGraph saves nothing."""
        self._open: set[str] = set()
        self._unreached = set(heads.values())
        self._visit(heads[""])
        self._close_the_rest(heads[""])

    def _close_the_rest(self, root: Head) -> None:
        """LangGraph goes on showing a question that a subgraph or a call has long got past."""
        assert root.checkpoint
        rest = {q.id for q in unsettled(root.checkpoint)} - self._open - self.answers.keys()
        for head in self._unreached:
            if head.checkpoint and rest & {question.id for question in unsettled(head.checkpoint)}:
                raise Unimportable(
                    f"It waits in subgraph {head.checkpoint.ns!r}, and the task that called that "
                    "cannot be told. Finish its run under LangGraph."
                )
        for question_id in sorted(rest):
            self.answers[question_id] = Answer(question_id, "given", self._codec.encode(None, ""))

    def _visit(self, head: Head) -> None:
        self._unreached.discard(head)
        step, checkpoint = head.step, head.checkpoint
        if step is None or checkpoint is None or not step.tasks:
            return
        _check(step, head.plan)
        for index, task in enumerate(step.tasks):
            if task.result:
                continue
            below = self._below.get(checkpoint.task_id(index), [])
            if any(not subgraph.call_ns for subgraph in below):
                raise Unimportable(
                    f"It is inside a subgraph that a @task of node {task.name!r} has called, and "
                    "LangGraph has not saved which call that was. Finish its run under LangGraph."
                )
            if below and str(index) not in checkpoint.records:
                self.paused.append((checkpoint, TaskRecord(str(index), task.name, "paused")))
            for path in {"", *task.inner, *(outer for inner in task.inner for outer in _up(inner))}:
                self._bequeath(step, task, path, _id_at(checkpoint.task_id(index), path), below)
            for subgraph in below:
                self._visit(subgraph)

    def _bequeath(self, step: Step, task: Task, path: str, heir: str, below: list[Head]) -> None:
        work = task.inner.get(path, Work()) if path else task.own
        if work.writes:
            return
        deeper = {p: w for p, w in task.inner.items() if p.startswith(path + "/")}
        passed_on = {asked.id for inner in deeper.values() for asked in inner.interrupts}
        passed_on.update(*(subgraph.asked for subgraph in below))
        calls = [int(p.rpartition("/")[2]) for p in deeper if _up(p)[-1] == path and p != HANDLER]
        names: dict[Kind, list[tuple[str, bytes | None]]] = {
            "question": self._questions(step, task, work, heir, passed_on),
            "subgraph": [(ns, None) for ns in _namespaces(work.id, below)],
            "call": [(f"{path}/{at}", None) for at in range(max(calls, default=-1) + 1)],
        }
        if any(names.values()):
            self.answers[heir] = bequest(heir, names)

    def _questions(
        self, step: Step, task: Task, work: Work, heir: str, passed_on: set[str]
    ) -> list[tuple[str, bytes | None]]:
        """In the order asked. Only the last one's id and value were kept by LangGraph."""
        ids = [digest(f"{heir}/inherited/{at}") for at in range(len(work.answers))]
        asked = next((asked for asked in work.interrupts if asked.id not in passed_on), None)
        if asked and ids and work.error:
            # The task failed either after this was answered, or in a run before it was asked.
            task_ns = f"{step.ns}|{task.name}:{work.id}".removeprefix("|")
            if len(ids) > 1 or work is not task.own:
                asked = None
            elif asked.id == first_question_id(task_ns):
                ids[0], asked = asked.id, None
        for question_id, answer in zip(ids, work.answers, strict=True):
            value = self._codec.encode(answer, "resume value")
            self.answers[question_id] = Answer(question_id, "given", value)
        names: list[tuple[str, bytes | None]] = [(question_id, None) for question_id in ids]
        if asked:
            self._open.add(asked.id)
            is_shared = _has_several_tool_calls(step.channels if task.arg is MISSING else task.arg)
            expected = self._codec.encode(asked.value, "interrupt value") if is_shared else None
            names.append((asked.id, expected))
        elif step.source == "update" and not work.interrupts:
            self._open.update(step.dropped_questions)
        return names


def _check(step: Step, plan: Plan | None) -> None:
    if step.unplaced:
        raise Unimportable(
            "It has results of @task calls or error handlers whose place LangGraph did not save. "
            "Finish its run under LangGraph."
        )
    if plan is None:
        if any(is_state(key) for key, _ in step.command.writes):
            raise Unimportable(f"Subgraph {step.ns!r} has an update to merge. Add its --graph.")
        return
    waited_for = [task.name for task in step.tasks] + [target for target, *_ in step.waiting]
    for name in waited_for:
        plan.stored_node(name)


def _up(path: str) -> list[str]:
    """The paths that enclose `path`, outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:length]) for length in range(1, len(parts))]


def _id_at(task_id: str, path: str) -> str:
    for level in [*_up(path), path][1:]:
        task_id = derive_task_id(task_id + level, 0)
    return task_id


def _namespaces(old_id: str | None, below: list[Head]) -> Iterator[str]:
    """Of the subgraphs that this very task or call has called, with any gaps filled in."""
    base, count = "", 0
    for subgraph in below:
        before, found, position = subgraph.call_ns.rpartition(f":{old_id}")
        if found and (not position or position[1:].isdigit()):
            base, count = before + found, max(count, int(position[1:] or 0) + 1)
    return (f"{base}|{position}" if position else base for position in range(count))


def _has_several_tool_calls(arg: Any) -> bool:
    """Whether a ToolNode that is given `arg` might run more than one tool."""
    if isinstance(arg, dict) and "tool_call" in arg:
        return False
    if isinstance(arg, list) and len(arg) == 1 and isinstance(arg[0], dict):
        return False
    counts = [
        next((len(item.tool_calls) for item in value[::-1] if hasattr(item, "tool_calls")), 0)
        for value in (arg.values() if isinstance(arg, dict) else [arg])
        if isinstance(value, list)
    ]
    return max(counts, default=0) != 1
