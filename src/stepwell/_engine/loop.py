"""The run loop: run a step's tasks, merge their writes, choose the next tasks, commit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from stepwell._engine import chunks, routing
from stepwell._engine.discovery import calls_tasks
from stepwell._engine.outcome import Outcome
from stepwell._engine.plan import Writes
from stepwell._engine.questions import open_questions
from stepwell._engine.run import Run
from stepwell._engine.state import merge, rejected_key
from stepwell._engine.tasks import earlier_record, execute
from stepwell._storage.records import TaskRecord
from stepwell.errors import GraphDrained, GraphInterrupt, GraphRecursionError

if TYPE_CHECKING:
    from stepwell._engine.recorder import Recorder


class Halted(BaseException):
    """The reader of the run's stream has left, or wants the thread for itself."""


async def run_steps(run: Run) -> None:
    """Go on until the graph ends or pauses. A subgraph pauses by raising."""
    driver, sink, control = run.driver, run.sink, run.control
    may_inline = not (run.graph.step_timeout or (sink and sink.is_live))
    while True:
        if sink:
            await sink.flush()
        if run.at_breakpoint:
            return _pause(run)
        if run.step > run.stop:
            raise GraphRecursionError(
                f"Recursion limit of {run.config['recursion_limit']} reached without hitting a "
                "stop condition. If the graph needs more steps, raise config['recursion_limit']."
            )
        if not run.tasks:
            return
        if run.halt or run.parent or control.drain_reason is not None:
            _stop_if_asked(run)
        if run.modes:
            chunks.tasks_starting(run)
            if sink and sink.chunks:
                await sink.flush()
        if driver.is_async:
            await driver.breathe()
        is_lone = may_inline and len(run.tasks) == 1 and not run.finished
        # The updates of a node's `@task` calls are due while it still runs.
        if is_lone and not (sink and calls_tasks(run.tasks[0].node)):
            outcomes = [await execute(run, 0)]
            is_done = outcomes[0].status == "done"
        else:
            outcomes = await _run_together(run)
            is_done = len(outcomes) == len(run.tasks) and all(o.status == "done" for o in outcomes)
        if not is_done:
            return await stop_short(run, outcomes)
        await advance(run, outcomes)


def _stop_if_asked(run: Run) -> None:
    outer: Run | None = run
    while outer:
        if outer.halt and (outer is run or outer.halts_subgraphs):
            raise Halted
        outer = outer.parent.run if outer.parent else None
    # A subgraph that does not save as it goes would have to repeat its steps, so it finishes.
    if (reason := run.control.drain_reason) is not None and (
        run.parent is None or (run.recorder and run.durability != "exit")
    ):
        raise GraphDrained(reason)


def _pause(run: Run) -> None:
    if run.parent:
        raise GraphInterrupt(tuple(run.interrupts))
    if not run.interrupts:
        chunks.breakpoint_reached(run)


async def _run_together(run: Run) -> list[Outcome]:
    """Run a step's tasks at once. Each result is saved as it comes, but for the last ones."""
    outcomes = list(run.finished.values())
    due = [index for index in routing.start_order(run.tasks) if index not in run.finished]
    sink, timeout = run.sink, run.graph.step_timeout
    deadline = monotonic() + timeout if timeout else None
    crew = run.driver.crew(partial(execute, run), due, run.config.get("max_concurrency"))
    if sink:
        sink.wake = crew.wake
    is_failing = False

    def is_woken() -> object:
        return (sink and sink.chunks) or (is_failing and crew.is_over())

    try:
        while len(outcomes) < len(run.tasks):
            left = None if deadline is None else deadline - monotonic()
            if left is not None and left <= 0:
                raise TimeoutError(f"Step {run.step} ran past the step_timeout of {timeout} s")
            new = await crew.wait(left, is_woken)
            outcomes += new
            if any(outcome.status == "failed" or _is_for_parent(outcome) for outcome in new):
                is_failing = True
                crew.cancel(spare_threads=True)
            if is_failing and crew.is_over():
                outcomes += crew.take()
                break
            if len(outcomes) < len(run.tasks):
                await _report(run, new)
                if sink:
                    await sink.flush()
    except GeneratorExit:  # The event loop has gone, so nothing can be awaited.
        raise
    except BaseException as error:
        run.halt = run.halts_subgraphs = True
        try:
            await crew.stop()
        finally:  # Also if the run is cancelled again meanwhile.
            outcomes += crew.take()
            if run.recorder and run.recorder.session.failure is None:
                _note(run.recorder, outcomes)
        if isinstance(error, Exception):
            chunks.tasks_ended(run, outcomes)
        raise
    finally:
        if sink:
            sink.wake = None
    return routing.in_write_order(outcomes)


def _is_for_parent(outcome: Outcome) -> bool:
    return outcome.status == "passed_up" and not isinstance(outcome.error, GraphDrained)


async def _report(run: Run, outcomes: Sequence[Outcome]) -> None:
    if outcomes and (recorder := run.recorder):
        assert run.checkpoint
        _note(recorder, outcomes)
        is_asking = any(outcome.questions for outcome in outcomes)
        await recorder.commit(
            recorder.summary("busy", open_questions(run.checkpoint)) if is_asking else None
        )
    if run.modes:
        chunks.tasks_ended(run, outcomes)


def _unsaved_records(run: Run, outcomes: Sequence[Outcome]) -> list[TaskRecord]:
    records = []
    for outcome in outcomes:
        if not outcome.is_saved:
            outcome.is_saved = True
            earlier = earlier_record(run, outcome.index)
            if earlier or outcome.status != "passed_up":
                records.append(outcome.record(earlier))
    return records


def _note(recorder: Recorder, outcomes: Sequence[Outcome]) -> None:
    run, checkpoint = recorder.run, recorder.run.checkpoint
    assert checkpoint
    answers = () if run.parent else recorder.session.answers.values()
    withdrawn = [
        answer for answer in answers if checkpoint.answers.get(answer.question_id) != answer
    ]
    recorder.staged += recorder.note(checkpoint, _unsaved_records(run, outcomes), withdrawn)


def writes_in(outcomes: Sequence[Outcome]) -> Writes:
    if len(outcomes) == 1:
        return outcomes[0].writes
    return [write for outcome in outcomes for write in outcome.writes]


async def advance(run: Run, outcomes: Sequence[Outcome]) -> None:
    """End a step whose tasks have all finished."""
    plan, recorder, writes = run.plan, run.recorder, writes_in(outcomes)
    try:
        values = outcomes[0].merged or merge(plan, run.values, writes)
        if recorder:
            # A run that is still opening has only taken its input, which may call no router.
            is_unseen = run.is_opening and not plan.entry.branches
            recorder.accept(values, () if outcomes[0].merged else writes, is_unseen=is_unseen)
    except Exception as error:
        return await _reject(run, outcomes, error)
    run.values, tasks = values, routing.schedule(run, outcomes)
    if not run.has_output:
        run.has_output = any(key in run.output.keys for key, _ in writes)
    if run.before or run.after:
        run.at_breakpoint = any(pending.node.name in run.before for pending in tasks) or any(
            outcome.pending.node.name in run.after for outcome in outcomes
        )
    ended = chunks.ended(run, outcomes) if run.modes else ()
    if run.finished:
        run.finished = {}
    if run.unsaved_calls:
        del run.unsaved_calls
    run.tasks = tasks
    if recorder is None:
        run.step += 1
    else:
        if plan.has_waits:
            recorder.record_waiting()
        results = _unsaved_records(run, outcomes)
        writers = list({outcome.node.name: None for outcome in outcomes})
        recorder.add("loop", [pending.stored for pending in tasks], writers, results)
        run.is_opening = False
        if run.parent is None and recorder.session.answers:
            recorder.session.answers.clear()
        if tasks and not run.at_breakpoint:
            await recorder.commit(recorder.summary("busy"))
        else:
            await recorder.close(recorder.summary("interrupted" if tasks else "idle"))
    if run.modes:
        chunks.step_ended(run, ended, writes)


async def _reject(run: Run, outcomes: Sequence[Outcome], error: Exception) -> None:
    """Fail the tasks whose writes the state would not take, so that they can run again."""
    if run.is_opening:
        raise error
    key = rejected_key(error)
    guilty = [outcome for outcome in outcomes if any(name == key for name, _ in outcome.writes)]
    guilty = guilty or [outcome for outcome in outcomes if not outcome.is_saved] or list(outcomes)
    names = ", ".join(dict.fromkeys(repr(outcome.node.name) for outcome in guilty))
    error.add_note(f"Written in step {run.step} by {names}")
    for outcome in guilty:
        outcome.status, outcome.error, outcome.is_saved = "failed", error, False
        outcome.writes = outcome.shown = ()
    await stop_short(run, outcomes)


async def stop_short(run: Run, outcomes: Sequence[Outcome]) -> None:
    """End the run at a step in which some task failed, paused or left the graph."""
    errors = [outcome.error for outcome in outcomes if outcome.error]
    failure = next((outcome.error for outcome in outcomes if outcome.status == "failed"), None)
    is_paused = any(outcome.status == "paused" for outcome in outcomes)
    # A pause shows the caller more than a drain would, and stops the run just as well.
    errors = [error for error in errors if not (is_paused and isinstance(error, GraphDrained))]
    if recorder := run.recorder:
        assert run.checkpoint
        _note(recorder, outcomes)
        asking = open_questions(run.checkpoint)
        failed = failure or next((o.error for o in outcomes if _is_for_parent(o)), None)
        is_drained = errors and isinstance(errors[0], GraphDrained)
        status = "error" if failed else run.status_if_stopped if is_drained else "interrupted"
        await recorder.close(recorder.summary(status, asking, failed and repr(failed)))  # type: ignore[arg-type]
    if run.modes:
        chunks.tasks_ended(run, outcomes)
    if errors:
        raise failure or errors[0]
    by_place = sorted(outcomes, key=lambda outcome: outcome.index)
    run.interrupts = [asked for outcome in by_place for asked in outcome.interrupts]
    if writes := writes_in(outcomes):
        run.values, run.has_output = merge(run.plan, run.values, writes, trial=True), True
        run.has_folded = True
        if run.parent is None:
            chunks.state_shown(run)
    _pause(run)
