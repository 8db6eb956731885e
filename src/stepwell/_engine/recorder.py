"""Turns what one run does into the rows of its namespace, as often as its durability asks."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import time
from typing import TYPE_CHECKING
from weakref import proxy

from stepwell._engine.driver import Driver
from stepwell._engine.heads import recent_heads
from stepwell._engine.observer import around
from stepwell._engine.plan import Values, Writes
from stepwell._engine.routing import dump_waiting
from stepwell._engine.session import Session
from stepwell._engine.state import Trackers, encode_state
from stepwell._storage.backend import Row, Status, Summary
from stepwell._storage.journal import pack_checkpoint, pack_note
from stepwell._storage.records import (
    WAITING,
    Answer,
    Checkpoint,
    Mark,
    PendingTask,
    Question,
    Source,
    TaskRecord,
)

if TYPE_CHECKING:
    from stepwell._engine.run import Run


class Recorder:
    is_fresh = False
    """This run made the checkpoint and its task ids, so no subgraph has saved under them."""
    is_closed = False
    last_summary: Summary | None = None
    saved: Checkpoint | None = None
    """The newest checkpoint of this run's branch that has a row."""

    def __init__(self, run: Run, session: Session) -> None:
        self.run, self.session = run, session
        self.codec = run.plan.codec(run.saver.limits)
        self.trackers = Trackers(self.codec, (session.thread_id, run.ns))
        self.copies = Trackers(self.codec, (session.thread_id, run.ns, "shown"))
        self.encoded: dict[str, bytes] = {}
        """The state as the step began, with the bookkeeping entries."""
        self.staged: list[Row] = []
        """Rows for the next `commit`. Only the run's own coroutine touches them."""
        self.unsaved_marks: deque[Mark] = deque()
        """For the next note. If the step ends before there is one, they are not needed."""
        self._at_exit = run.durability == "exit"

    def accept(self, values: Values, writes: Writes, *, is_unseen: bool = False) -> None:
        """Make `values` the run's state, unless they are not valid or cannot be saved.

        `is_unseen`: only the reducers of `writes` have had the state since it was last saved.
        """
        run, plan, is_untouched = self.run, self.run.plan, False
        if plan.validate:
            plan.validate(values, writes)
        elif is_unseen:
            is_untouched = all(plan.channels[key].pure for key, _ in writes)
        self.encoded = encode_state(
            plan, self.trackers, values, run.values, self.encoded, is_untouched
        )
        run.values = values

    def let_go(self) -> None:
        """The run has ended. The next can take over the objects that nobody refers to any more."""
        self.trackers.release()
        # In a cycle, the run's copy of the state would stay until the garbage collector came.
        self.run = proxy(self.run)

    def record_waiting(self) -> None:
        """Call only while `encoded` is not yet part of a checkpoint."""
        if waiting := self.run.waiting:
            self.encoded[WAITING] = self.codec.encode(dump_waiting(waiting), "joins")
        else:
            self.encoded.pop(WAITING, None)

    def add(
        self,
        source: Source,
        tasks: Sequence[PendingTask],
        writers: Sequence[str],
        results: Sequence[TaskRecord] = (),
        *,
        borrowing: Checkpoint | None = None,
    ) -> None:
        """Stage the run's next checkpoint, which holds `encoded`.

        A subgraph's first may be `borrowing` its parent's, to store its input as changes to that.
        """
        run, saved = self.run, self.saved
        run.checkpoint = checkpoint = Checkpoint(
            run.ns,
            self.session.new_id(),
            saved.id if saved else None,
            run.step,
            source,
            time(),
            self.encoded,
            tasks,
            writers,
        )
        run.step += 1
        self.is_fresh = True
        if self.unsaved_marks:
            self.unsaved_marks.clear()
        if self._at_exit:
            return
        if borrowing:
            checkpoint.values, checkpoint.blank = borrowing.state() | self.encoded, True
        self.stage(checkpoint, borrowing or saved, results)

    def stage(
        self, checkpoint: Checkpoint, on: Checkpoint | None, results: Sequence[TaskRecord] = ()
    ) -> None:
        try:
            self.staged.append(pack_checkpoint(checkpoint, on, results))
            self.saved = checkpoint
        except BaseException as error:
            self.session.cut_short(error)
            raise

    def note(
        self,
        checkpoint: Checkpoint,
        records: Sequence[TaskRecord],
        answers: Sequence[Answer] = (),
        marks: Sequence[Mark] = (),
    ) -> list[Row]:
        """Add to what is known of a checkpoint's tasks. Gives the rows that say so."""
        for record in records:
            checkpoint.records[record.key] = record
        for answer in answers:
            checkpoint.answers[answer.question_id] = answer
        for mark in marks:
            checkpoint.marks[mark.key] = mark
        if self.unsaved_marks and checkpoint is self.run.checkpoint:
            marks = [*marks]
            with suppress(IndexError):  # Other threads take them too.
                while self.unsaved_marks:
                    marks.append(self.unsaved_marks.popleft())
        if checkpoint.chain is None or not (records or answers or marks):
            return []
        return [pack_note(checkpoint, self.session.tick(), records, answers, marks)]

    def summary(
        self, status: Status, questions: Sequence[Question] = (), error: str | None = None
    ) -> Summary | None:
        run = self.run
        if run.ns:
            return None
        assert run.checkpoint
        tasks = run.checkpoint.tasks
        names = (tasks[0].name,) if len(tasks) == 1 else tuple({t.name: 0 for t in tasks})
        if not questions:
            return Summary(status, run.graph.name, names, (), error)
        if status == "interrupted" and all(question.is_sleep for question in questions):
            status = "sleeping"
        wake_at = min((q.deadline for q in questions if q.deadline is not None), default=None)
        return Summary(status, run.graph.name, names, questions, error, wake_at)

    async def commit(self, summary: Summary | None) -> None:
        await self.save(self.run.driver, self.staged, summary)

    async def save(
        self, driver: Driver, rows: list[Row], summary: Summary | None, release: bool = False
    ) -> None:
        run, session = self.run, self.session
        try:
            if rows is self.staged:
                self.staged = []
            if run.durability == "sync" or release:
                if run.is_traced:
                    commit = partial(session.commit, driver, rows, summary, release)
                    await around(run.observers, "around_commit", run, commit)
                else:
                    await session.commit(driver, rows, summary, release)
            elif self._at_exit:
                session.hold(rows)
            else:
                await session.commit_soon(driver, rows, summary)
        except BaseException as error:
            if not driver.is_cancel(error):  # A commit outlasts the task that awaited it.
                session.cut_short(error)
            raise

    async def close(self, summary: Summary | None) -> None:
        """The run's last commit. A root run gives up its lease with it."""
        run, session, checkpoint = self.run, self.session, self.run.checkpoint
        self.is_closed, self.last_summary = True, summary
        if checkpoint and checkpoint.chain is None and not self._leaves_no_trace(checkpoint):
            self.stage(checkpoint, self.saved)
            self.unsaved_marks.clear()
            known = checkpoint.records, checkpoint.answers, checkpoint.marks
            self.staged += self.note(checkpoint, *(list(each.values()) for each in known))  # type: ignore[arg-type]
        lease, release = session.lease, run.parent is None
        if self.staged or release:
            await self.save(run.driver, self.staged, summary, release)
        if release and lease and checkpoint and not checkpoint.ns:
            recent_heads.keep(session.backend, session.thread_id, lease.token, checkpoint)

    def _leaves_no_trace(self, last: Checkpoint) -> bool:
        """A subgraph that is a whole node and ran in one go is summed up by that node's result."""
        run = self.run
        action = run.parent and run.parent.pending.node.action
        is_node = bool(action and action.graph is run.graph) and run.graph.checkpointer is not True
        return is_node and self.saved is None and not last.tasks and not run.at_breakpoint
