"""Taking a run's input in."""

from __future__ import annotations

from typing import Any

from stepwell._engine import chunks, routing
from stepwell._engine.loop import advance, stop_short
from stepwell._engine.plan import Pending
from stepwell._engine.results import Targets, as_targets, prepare, writes_of
from stepwell._engine.run import Run
from stepwell._engine.state import encode_payload, rejected_key
from stepwell._engine.tasks import execute
from stepwell._storage.records import PendingTask
from stepwell._values import ROOT, Command
from stepwell.errors import EmptyInputError

_WORTH_BORROWING = 512
"""The bytes of input from which a subgraph stores it as changes to its parent's state."""


def set_limit(run: Run) -> None:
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


async def take_input(run: Run, input: Any) -> None:
    set_limit(run)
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
        return await begin(run)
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


async def begin(run: Run) -> None:
    run.is_opening = False
    if recorder := run.recorder:
        if not run.tasks or run.at_breakpoint:
            await recorder.close(recorder.summary("interrupted" if run.tasks else "idle"))
        elif recorder.staged or run.parent is None:
            await recorder.commit(recorder.summary("busy"))
    chunks.checkpoint_reached(run, run.held_chunk)
    run.held_chunk = None
