"""How a saved run begins: with new input, by resuming, or by replaying an earlier checkpoint."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwell._engine import branching, chunks, questions, routing
from stepwell._engine.branching import afresh, branch_off, carried, cut_since, restore
from stepwell._engine.entering import begin, set_limit, take_input
from stepwell._engine.recorder import Recorder
from stepwell._engine.replay import fork_enclosing, load_checkpoint, replays
from stepwell._engine.results import as_targets, prepare, writes_of
from stepwell._engine.run import Run
from stepwell._engine.session import Session
from stepwell._engine.state import detach, merge
from stepwell._engine.tasks import earlier_record
from stepwell._storage import history
from stepwell._storage.records import CALLER, Answer, Checkpoint
from stepwell._values import Command
from stepwell.errors import EmptyInputError


class NothingToRecover(Exception):
    """Another process has dealt with the thread since it was listed."""


def _is_new(input: Any) -> bool:
    return input is not None and not isinstance(input, Command)


async def open_thread(run: Run, input: Any) -> None:
    configurable, tries = run.config["configurable"], run.options.recovery_tries
    session = run.session = Session(run.saver, configurable, run.driver)
    recorder = run.recorder = Recorder(run, session)
    session.pump, session.metadata = run.pump, run.metadata or None
    if tries:
        run.status_if_stopped = "busy"  # Nobody else waits for it, so the next recovery must.
    head = start = await session.claim(run.caller, recovering=tries > 0)
    if tries:
        await _check_recovery(recorder, head, tries)
    if run.options.on_claim:
        input = await run.options.on_claim(run, head, input)
    wanted, ns = configurable.get("checkpoint_id"), configurable.get("checkpoint_ns")
    is_answer = isinstance(input, Command) and input.has_answer
    if wanted and ns and ns in configurable.get("checkpoint_map", (ns,)):
        if _is_new(input):
            wanted = configurable.get("checkpoint_map", {}).get("", wanted)
        else:
            await fork_enclosing(recorder, head, ns, wanted, is_answer)
            return await _resume(recorder, input)
    if wanted and not (
        head and (head.id == wanted or (is_answer and replays(recorder, head, wanted)))
    ):
        start = await load_checkpoint(recorder, "", wanted)
    restore(recorder, start)
    if start is None:
        if is_answer:
            raise questions.no_question(None, "the thread does not exist")
    elif not _is_new(input):
        if wanted:
            await _leave_from(recorder, start, start is head, input)
        return await _resume(recorder, input)
    elif start is head:
        _abandon_step(recorder, start)
    else:
        cut_since(recorder, start.id)
    await take_input(run, input)


async def _check_recovery(recorder: Recorder, head: Checkpoint | None, tries: int) -> None:
    session = recorder.session
    assert session.lease
    summary = session.lease.summary
    if not (head and summary and summary.graph == recorder.run.graph.name):
        raise NothingToRecover
    if summary.status != "busy" and not questions.expire(head):
        raise NothingToRecover
    if session.lease.failed_recoveries >= tries:
        error = RuntimeError(f"The thread's process died in each of {tries} recoveries")
        recorder.run.is_opening, recorder.is_closed = False, True
        await session.give_up(
            recorder.run.driver, summary._replace(status="error", error=repr(error))
        )
        raise error


async def _leave_from(
    recorder: Recorder, start: Checkpoint, is_head: bool, command: Command[Any] | None
) -> None:
    """Go on from a checkpoint that the caller named. Tasks only ever run from the head."""
    if command and command.has_answer:
        if is_head:
            return
        if questions.unsettled(start) or any(record.questions for record in start.records.values()):
            if not questions.open_questions(start):
                raise questions.no_question(start, "that checkpoint's questions are settled")
            rows = await recorder.session.read(
                recorder.run.driver, lambda backend, thread: backend.read(thread, "", start.id)
            )
            cut_since(recorder, rows[-1].checkpoint_id)
            branch_off(recorder, "fork", carried(start))
            return
    elif is_head and start.source in ("update", "fork"):
        return
    cut_since(recorder, start.id)
    branch_off(recorder, "fork", afresh(start))


def _abandon_step(recorder: Recorder, checkpoint: Checkpoint) -> None:
    """New input drops the pending tasks, but not what their finished siblings wrote."""
    run = recorder.run
    if checkpoint.records:
        branching.fold_finished(recorder)
    if run.waiting:
        known = [task for task in checkpoint.tasks if task.name in run.plan.by_any_name]
        run.waiting = routing.forget_fired(run.waiting, map(run.plan.restore, known))
        recorder.record_waiting()


async def open_subgraph(run: Run, input: Any) -> None:
    session, parent = run.session, run.parent
    assert session and parent and parent.run.recorder
    if parent.in_transaction:
        raise RuntimeError(f"Transactional task {parent.name!r} cannot call a graph that saves.")
    _hold_marks(parent.run.recorder)
    recorder = run.recorder = Recorder(run, session)
    found, is_newest = None, True
    if run.graph.checkpointer is True:
        found, is_newest = await _kept_state(recorder)
    elif not (parent.run.recorder.is_fresh and parent.is_first_try):
        found = await session.read(run.driver, partial(history.load, ns=run.ns))
    restore(recorder, found)
    is_own = bool(found)
    if run.graph.checkpointer is True:
        caller = recorder.encoded[CALLER] = recorder.codec.encode(run.call_ns, "caller")
        is_own = bool(found and found.values.get(CALLER) == caller)
    if found and (is_own or not _is_new(input)):
        if found.tasks and not is_newest:
            branch_off(recorder, "fork", carried(found))
        # A crash may have come between reaching a breakpoint and telling the caller of it.
        was_shown = found.source != "loop" or earlier_record(parent.run, parent.index)
        return await _resume(recorder, None if is_own else input, not was_shown)
    if found and is_newest:
        _abandon_step(recorder, found)
    await take_input(run, input)


def _hold_marks(recorder: Recorder) -> None:
    """A subgraph is found again by its mark, which must therefore be saved no later than it."""
    if recorder.unsaved_marks and (checkpoint := recorder.run.checkpoint):
        recorder.session.hold(recorder.note(checkpoint, ()))


async def _kept_state(recorder: Recorder) -> tuple[Checkpoint | None, bool]:
    run, session = recorder.run, recorder.session
    assert run.parent
    if session.namespace_users.setdefault(run.ns, run) is not run:
        raise RuntimeError(
            f"Subgraph {run.ns!r} has checkpointer=True, so it has one state per thread and cannot "
            "run twice at once. Compile it without a checkpointer to give each call its own."
        )
    outer, bar, own = run.ns.rpartition("|")
    node = run.parent.pending.node
    names = (own, *node.aliases) if own == node.name else (own,)
    for name in names:
        look_up = partial(branching.latest_on_branch, ns=outer + bar + name, cuts=session.cuts)
        found, is_newest = await session.read(run.driver, look_up)
        if found:
            return found, is_newest
    return None, True


async def _resume(
    recorder: Recorder, command: Command[Any] | None, honours_breakpoint: bool = False
) -> None:
    run = recorder.run
    assert run.checkpoint
    set_limit(run)
    answers = [] if run.parent else questions.expire(run.checkpoint)
    if command is not None:
        if command.has_answer:
            answers += _answers_in(recorder, command.resume)
        elif command.update is None and not command.goto:
            raise EmptyInputError("Received empty Command input")
        if command.update is not None or command.goto:
            _apply(recorder, command)
    recorder.staged += recorder.note(run.checkpoint, (), answers)
    branching.restore_tasks(run)
    recorder.session.answers.update((answer.question_id, answer) for answer in answers)
    if honours_breakpoint or run.options.honours_breakpoint:
        run.at_breakpoint = any(pending.node.name in run.before for pending in run.tasks)
    run.has_output = True
    await begin(run)
    if run.modes:
        chunks.state_shown(run)
        chunks.checkpoint_reached(run, chunks.checkpoint_chunk(run))


def _answers_in(recorder: Recorder, resume: Any) -> list[Answer]:
    run, session, checkpoint = recorder.run, recorder.session, recorder.run.checkpoint
    assert checkpoint and session.lease
    on_arrival = None
    if session.seen_on_arrival and run.parent is None:
        summary = session.seen_on_arrival.summary
        on_arrival = summary.questions if summary else ()
    bound = questions.bind(resume, checkpoint, on_arrival)
    if not bound:
        summary = session.lease.summary
        is_stopped = checkpoint.source in ("update", "fork") or not summary
        if not checkpoint.tasks or not (
            is_stopped or (summary and summary.status == "interrupted")
        ):
            raise questions.no_question(checkpoint, "it has no pending interrupt")
    encode = recorder.codec.encode
    return [Answer(key, "given", encode(value, "resume value")) for key, value in bound.items()]


def _apply(recorder: Recorder, command: Command[Any]) -> None:
    """A Command's update and goto make a checkpoint of their own, since none ever changes."""
    run, plan, checkpoint = recorder.run, recorder.run.plan, recorder.run.checkpoint
    assert checkpoint
    writes = prepare(plan, writes_of(plan, command.update, plan.channels, plan.entry.name))
    writes, _ = detach(plan, recorder.codec, writes)
    recorder.accept(merge(plan, run.values, writes, ends_step=False), writes)
    extra = routing.resolve(run, as_targets(command.goto), plan.entry.name, True)
    branch_off(recorder, "update", branching.with_more(carried(checkpoint), extra))
