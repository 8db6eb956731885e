"""What a run tells its streams. Results are told only once they are saved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from stepwell._engine import routing, views
from stepwell._engine.outcome import Outcome
from stepwell._engine.plan import Reader, Values, Writes
from stepwell._engine.scope import PREVIOUS, Scope
from stepwell._engine.state import decode_state
from stepwell._engine.tasks import input_of
from stepwell._values import Interrupt
from stepwell.constants import INTERRUPT, START

if TYPE_CHECKING:
    from stepwell._engine.run import Run

Announcement = Callable[[], None]

_TASK_MODES = frozenset(("tasks", "debug"))
_CHECKPOINT_MODES = frozenset(("checkpoints", "debug"))


def _state_to_show(run: Run) -> Values:
    """With a saver it is a copy: a change to the live state would be saved with the next step."""
    if run.recorder is None or run.has_folded:
        return run.values
    recorder = run.recorder
    return decode_state(
        run.plan, recorder.codec, recorder.encoded, run.values, recorder.copies.read
    )


def _event(run: Run, mode: str, kind: str, step: int, payload: Any) -> None:
    run.emit(mode, payload)
    if "debug" in run.modes:
        event = {"step": step, "timestamp": views.iso(time()), "type": kind, "payload": payload}
        run.emit("debug", event)


def state_shown(run: Run, interrupts: Sequence[Interrupt[Any]] = ()) -> None:
    if "values" in run.modes and (interrupts or run.shown.single in (None, *run.values)):
        state = run.shown.pick(_state_to_show(run))
        for sink in run.sinks:
            if "values" in sink.modes:
                sink.put(run, "values", state, interrupts)


def breakpoint_reached(run: Run) -> None:
    run.emit("updates", {INTERRUPT: ()})


def checkpoint_chunk(run: Run) -> dict[str, Any] | None:
    if not (run.recorder and run.checkpoint) or run.modes.isdisjoint(_CHECKPOINT_MODES):
        return None
    thread_id = run.recorder.session.thread_id
    view = views.View(run.graph, run.recorder.codec, thread_id, run.checkpoint, dict(run.parents))
    parent_id = None if run.durability == "exit" else run.checkpoint.parent_id
    tasks, due = [], view.tasks()
    for index in routing.start_order(run.tasks):
        task = due[index]
        ending: dict[str, Any] = {"interrupts": tuple(_as_dicts(task.interrupts))}
        if task.error:
            ending = {"error": task.error}
        elif index in run.finished and task.result:
            ending = {"result": task.result, **ending}
        tasks.append({"id": task.id, "name": task.name, **ending, "state": task.state})
    return {
        "config": view.config(run.checkpoint.id),
        "parent_config": view.config(parent_id),
        "values": run.plan.everything.pick(_state_to_show(run)),
        "metadata": view.position(),
        "next": [task["name"] for task in tasks],
        "tasks": tasks,
    }


def checkpoint_reached(run: Run, chunk: dict[str, Any] | None) -> None:
    if chunk:
        _event(run, "checkpoints", "checkpoint", chunk["metadata"]["step"], chunk)


def step_ended(run: Run, ended: Sequence[Announcement], writes: Writes) -> None:
    if run.held_chunk:
        checkpoint_reached(run, run.held_chunk)
        run.held_chunk = None
    for announce in ended:
        announce()
    if "values" in run.modes and any(key in run.shown.keys for key, _ in writes):
        state_shown(run)
    if not run.modes.isdisjoint(_CHECKPOINT_MODES):
        checkpoint_reached(run, checkpoint_chunk(run))


def tasks_starting(run: Run) -> None:
    if not run.modes.isdisjoint(_TASK_MODES):
        values = _state_to_show(run)
        for index in routing.start_order(run.tasks):
            if (pending := run.tasks[index]).node.name != START:
                task_started(Scope(run, pending, index, 0), input_of(run, pending, values))
    if run.finished:
        tasks_ended(run, list(run.finished.values()))


def task_started(scope: Scope, input: Any) -> None:
    run = scope.run
    if run.modes.isdisjoint(_TASK_MODES):
        return
    payload = {"id": scope.task_id, "name": scope.name, "input": input, "triggers": scope.triggers}
    metadata = run.metadata | dict(() if scope.caller else scope.pending.node.metadata or ())
    if tags := run.config["tags"]:
        metadata["tags"] = list(tags)
    _event(
        run, "tasks", "task", scope.step, payload | {"metadata": metadata} if metadata else payload
    )


def task_result(
    scope: Scope,
    writes: Writes,
    error: BaseException | None = None,
    interrupts: Sequence[Interrupt[Any]] = (),
) -> None:
    if not scope.run.modes.isdisjoint(_TASK_MODES):
        payload = {
            "id": scope.task_id,
            "name": scope.name,
            "error": error,
            "result": views.by_key([write for write in writes if write[0] != PREVIOUS]),
            "interrupts": _as_dicts(interrupts),
        }
        _event(scope.run, "tasks", "task_result", scope.step, payload)


def _as_dicts(interrupts: Sequence[Interrupt[Any]]) -> list[dict[str, Any]]:
    return [
        {"value": asked.value, "id": asked.id, "response_schema": asked.response_schema}
        for asked in interrupts
    ]


def update(run: Run, name: str, value: Any, is_cached: bool) -> None:
    chunk = {name: value, "__metadata__": {"cached": True}} if is_cached else {name: value}
    run.emit("updates", chunk)


def tasks_ended(run: Run, outcomes: Sequence[Outcome]) -> None:
    for announce in ended(run, outcomes):
        announce()


def ended(run: Run, outcomes: Sequence[Outcome]) -> list[Announcement]:
    """What to tell of these tasks once they are saved, by when the run has moved on."""
    announcements: list[Announcement] = []
    wants_ids = not run.modes.isdisjoint(_TASK_MODES)
    for outcome in outcomes:
        if not outcome.is_announced and outcome.node.action:
            outcome.is_announced = True
            scope = Scope(run, outcome.pending, outcome.index, 0) if wants_ids else None
            announcements.append(partial(_announce, run, outcome, scope))
    return announcements


def _announce(run: Run, outcome: Outcome, scope: Scope | None) -> None:
    if scope and outcome.handled_error:
        task_result(scope, (), outcome.handled_error)
    if scope and outcome.handled:
        scope = scope.for_handler(outcome.handled)  # type: ignore[arg-type]
    if outcome.status == "done":
        for observer in run.observers if outcome.scope else ():
            observer.announce(outcome.scope, outcome.result)  # type: ignore[arg-type]
        if "updates" in run.modes:
            update(run, outcome.node.name, update_of(run.shown, outcome.shown), outcome.is_cached)
    elif outcome.interrupts:
        run.emit("updates", {INTERRUPT: outcome.interrupts})
        state_shown(run, outcome.interrupts)
    is_silent = outcome.status in ("passed_up", "paused") and not outcome.interrupts
    if scope and not (outcome.is_cached or is_silent):
        task_result(scope, outcome.shown, outcome.error, outcome.interrupts)


def update_of(reader: Reader, writes: Writes) -> Any:
    if not reader.takes_all:
        writes = [write for write in writes if write[0] in reader.keys]
    if not writes:
        return None
    if reader.single:
        return writes[0][1] if len(writes) == 1 else [value for _, value in writes]
    merged = dict(writes)
    return merged if len(merged) == len(writes) else [{key: value} for key, value in writes]
