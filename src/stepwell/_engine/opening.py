"""How a run begins: with new input, by resuming, or by replaying from an earlier checkpoint."""

from __future__ import annotations

from functools import partial
from typing import Any

from stepwell._engine import branching, chunks, questions, routing
from stepwell._engine.branching import afresh, branch_off, carried, cut_since, restore
from stepwell._engine.loop import advance, stop_short
from stepwell._engine.plan import Pending
from stepwell._engine.recorder import Recorder
from stepwell._engine.replay import fork_enclosing, load_checkpoint
from stepwell._engine.results import Targets, as_targets, prepare, writes_of
from stepwell._engine.run import Run
from stepwell._engine.session import Session
from stepwell._engine.state import complete, detach, encode_payload, merge, rejected_key
from stepwell._engine.tasks import earlier_record, execute
from stepwell._storage import history
from stepwell._storage.records import CALLER, Answer, Checkpoint, PendingTask
from stepwell._values import ROOT, Command
from stepwell.errors import EmptyInputError, InvalidUpdateError

_WORTH_BORROWING = 512
"""The bytes of input from which a subgraph stores it as changes to its parent's state."""


class NothingToRecover(Exception):
    """Another process has dealt with the thread since it was listed."""


async def open_run(run: Run, input: Any) -> None:
    if isinstance(input, Command) and input.graph is not None:
        raise InvalidUpdateError("There is no parent graph for an input Command to go to")
    if run.parent:
        if run.parent.run.recorder and run.graph.checkpointer is not False:
            return await _open_subgraph(run, input)
    elif run.saver is True:
        raise RuntimeError("checkpointer=True cannot be used for root graphs.")
    elif run.saver is not None and run.saver is not False:
        return await _open_thread(run, input)
    if isinstance(input, Command) and input.has_answer:
        raise RuntimeError("Cannot use Command(resume=...) without checkpointer")
    run.values = complete(run.plan, {})
    await _take_input(run, input)


def _is_new(input: Any) -> bool:
    return input is not None and not isinstance(input, Command)


async def _open_thread(run: Run, input: Any) -> None:
    configurable, tries = run.config["configurable"], run.options.recovery_tries
    session = run.session = Session(run.saver, configurable, run.driver)
    recorder = run.recorder = Recorder(run, session)
    session.pump, session.metadata = run.pump, run.metadata or None
    head = start = await session.claim(run.caller, recovering=tries > 0)
    if tries:
        await _check_recovery(recorder, head, tries)
    wanted, ns = configurable.get("checkpoint_id"), configurable.get("checkpoint_ns")
    if wanted and ns and ns in configurable.get("checkpoint_map", (ns,)):
        if _is_new(input):
            wanted = configurable.get("checkpoint_map", {}).get("", wanted)
        else:
            is_answer = input is not None and input.has_answer
            await fork_enclosing(recorder, head, ns, wanted, is_answer)
            return await _resume(recorder, input)
    if wanted and not (head and head.id == wanted):
        start = await load_checkpoint(recorder, "", wanted)
    restore(recorder, start)
    if start is None:
        if isinstance(input, Command) and input.has_answer:
            raise questions.no_question(None, "the thread does not exist")
    elif not _is_new(input):
        if wanted:
            await _leave_from(recorder, start, start is head, input)
        return await _resume(recorder, input)
    elif start is head:
        _abandon_step(recorder, start)
    else:
        cut_since(recorder, start.id)
    await _take_input(run, input)


async def _check_recovery(recorder: Recorder, head: Checkpoint | None, tries: int) -> None:
    session = recorder.session
    assert session.lease
    summary = session.lease.summary
    if not (head and summary and summary.graph == recorder.run.graph.name):
        raise NothingToRecover
    if summary.status != "busy" and not questions.expire(head):
        raise NothingToRecover
    if session.lease.recoveries > tries:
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


async def _open_subgraph(run: Run, input: Any) -> None:
    session, parent = run.session, run.parent
    assert session and parent and parent.run.recorder
    if parent.in_transaction:
        raise RuntimeError(f"Transactional task {parent.name!r} cannot call a graph that saves.")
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
    await _take_input(run, input)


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


def _set_limit(run: Run) -> None:
    run.stop = run.step + run.config["recursion_limit"] + 1


def entry_task(run: Run, input: Any) -> tuple[Pending, Targets]:
    """The task that takes `input` in, and the `goto` of an input Command."""
    plan, targets, arg = run.plan, (), input
    entry = plan.entry
    if input is None or (entry.action and isinstance(input, Command)):
        raise EmptyInputError(f"Received no input for {entry.name}, and there is nothing to resume")
    if entry.action is None:
        keys: Any = plan.input.keys
        if isinstance(input, Command):
            input, keys, targets = input.update, plan.channels, as_targets(input.goto)  # type: ignore[assignment]
        writes = writes_of(plan, input, keys, entry.name)
        if plan.preparers:
            writes = prepare(plan, writes, run.config["configurable"].get("run_id"), True)
        arg = dict(writes) if plan.takes_dicts else dict(writes).get(ROOT)
    recorder = run.recorder
    payload = encode_payload(plan, recorder.codec, arg, entry.name, {}) if recorder else None
    return Pending(entry, arg, PendingTask(entry.name, payload)), targets


async def _take_input(run: Run, input: Any) -> None:
    _set_limit(run)
    task, targets = entry_task(run, input)
    run.tasks, recorder = [task], run.recorder
    if recorder is None:
        run.step += 1
    else:
        borrowing = None
        if run.parent and run.parent.run.recorder and recorder.saved is None:
            size = sum(len(data) for _, data in task.stored.payload or ())
            borrowing = run.parent.run.recorder.saved if size >= _WORTH_BORROWING else None
        writers = run.checkpoint.writers if run.checkpoint else ()
        recorder.add("input", [task.stored], writers, borrowing=borrowing)
        run.held_chunk = chunks.checkpoint_chunk(run) if run.modes else None
    if task.node.action:
        return await _begin(run)
    # The input and the step that applies it share a commit, so a rejected input leaves no trace.
    outcome = await execute(run, 0)
    if outcome.status == "done":
        if targets:
            outcome.routes = [*outcome.routes, *routing.resolve(run, targets, task.node.name, True)]
        return await advance(run, [outcome])
    if outcome.error and (targets or rejected_key(outcome.error)):
        raise outcome.error
    run.is_opening = False
    await stop_short(run, [outcome])
    run.tasks = ()


async def _begin(run: Run) -> None:
    run.is_opening = False
    if recorder := run.recorder:
        if not run.tasks or run.at_breakpoint:
            await recorder.close(recorder.summary("interrupted" if run.tasks else "idle"))
        elif recorder.staged or run.parent is None:
            await recorder.commit(recorder.summary("busy"))
    chunks.checkpoint_reached(run, run.held_chunk)
    run.held_chunk = None


async def _resume(
    recorder: Recorder, command: Command[Any] | None, honours_breakpoint: bool = False
) -> None:
    run = recorder.run
    assert run.checkpoint
    _set_limit(run)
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
    await _begin(run)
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
