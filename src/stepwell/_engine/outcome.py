"""How a task ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from stepwell._engine.plan import Pending, Values, Writes
from stepwell._engine.state import load_writes
from stepwell._storage.records import Parts, Question, TaskRecord
from stepwell._values import Interrupt

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope


class Outcome:
    status: Literal["done", "paused", "failed", "rejected_answer", "passed_up"] = "done"
    """`passed_up`: a drain, or a command for the parent graph, ended the task."""
    writes: Writes = ()
    shown: Writes = ()
    """The writes as the node made them. With a saver, `writes` holds copies."""
    parts: Parts = ()
    routes: Sequence[Pending] = ()
    merged: Values | None = None
    """The state after the writes, if a lone task has already worked it out for its routers."""
    interrupts: Sequence[Interrupt[Any]] = ()
    questions: Sequence[Question] = ()
    error: BaseException | None = None
    handled: TaskRecord | None = None
    """The failure that an error handler took over from."""
    handled_error: BaseException | None = None
    attempts = 1
    duration = 0.0
    is_cached = False
    is_saved = False
    is_announced = False
    scope: Scope | None = None
    result: Any = None
    """With `scope`, kept only for observers."""

    def __init__(self, pending: Pending, index: int) -> None:
        self.pending = pending
        self.index = index
        self.node = pending.node
        """The node whose edges are followed: the task's own, or its error handler."""

    def record(self, earlier: TaskRecord | None) -> TaskRecord:
        """`earlier` is the task's last record. History keeps showing what it had asked."""
        key, name = str(self.index), self.pending.stored.name
        asked = self.questions or (earlier.questions if earlier else ())
        if self.handled:
            record = self.handled._replace(questions=asked)
        elif self.status == "done":
            routes = [pending.stored for pending in self.routes] if self.routes else ()
            return TaskRecord(
                key,
                name,
                "done",
                self.parts,
                routes,
                asked,
                None,
                None,
                self.attempts,
                self.duration,
            )
        else:
            record = TaskRecord(key, name, "failed", (), (), asked, attempts=self.attempts)
            if self.error and self.status == "failed":
                record = record._replace(error=repr(self.error), traceback=describe(self.error))
        if self.status == "done":
            routes = [pending.stored for pending in self.routes]
            return record._replace(status="done", writes=self.parts, routes=routes)
        if self.status == "failed":
            return record._replace(duration=self.duration)
        if self.status == "paused":
            record = record._replace(questions=self.questions)
        return record._replace(status="paused", duration=self.duration)


def restore_outcome(run: Run, pending: Pending, index: int, record: TaskRecord) -> Outcome:
    assert run.recorder
    plan, codec = run.plan, run.recorder.codec
    outcome = Outcome(pending, index)
    outcome.is_saved = outcome.is_cached = True
    outcome.parts = record.writes
    outcome.writes = load_writes(plan, codec, record.writes, record.name)
    outcome.shown = load_writes(plan, codec, record.writes, record.name) if run.modes else ()
    outcome.routes = [plan.restore(stored) for stored in record.routes]
    if record.handler:
        outcome.node = handler_of(run, pending)
    return outcome


def handler_of(run: Run, pending: Pending) -> Any:
    return pending.node.handler or run.plan.stored_node(f"__error_handler__{pending.stored.name}")


def describe(error: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(trim_traceback(error)))


def trim_traceback(error: BaseException) -> BaseException:
    """Drop the engine's frames between the caller and the code that raised."""
    link = error.__traceback__
    while link and link.tb_next and _is_engine(link.tb_frame.f_globals):
        link = link.tb_next
    return error.with_traceback(link)


def _is_engine(module: dict[str, Any]) -> bool:
    return bool(module.get("__name__", "").startswith("stepwell."))
