"""Running one task: its node, then its routers, under the node's policies."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from stepwell._engine import policies, routing
from stepwell._engine.observer import around
from stepwell._engine.outcome import Outcome, handler_of
from stepwell._engine.plan import Node, Pending, Values, Writes
from stepwell._engine.questions import to_question
from stepwell._engine.results import Targets, interpret, prepare, writes_of
from stepwell._engine.scope import Scope
from stepwell._engine.signals import ending_of
from stepwell._engine.state import decode_payload, decode_state, detach, merge
from stepwell._storage.records import TaskRecord
from stepwell._values import MISSING, TimeoutPolicy
from stepwell.errors import (
    GraphBubbleUp,
    GraphInterrupt,
    NodeError,
    ParentCommand,
    is_invalid_resume,
)

if TYPE_CHECKING:
    from stepwell._engine.run import Run

_NO_KEYWORDS: dict[str, Any] = {}


class RecordedError(Exception):
    """What an error handler is given after a restart, when only the error's text is left."""


async def execute(run: Run, index: int) -> Outcome:
    """Never raises but for a cancellation or an exit."""
    pending = run.tasks[index]
    outcome = Outcome(pending, index)
    scope = Scope(run, pending, index, time())
    try:
        if pending.node.has_policy:
            await _with_handler(scope, outcome)
        else:
            await _attempt(scope, outcome, run.values)
    except BaseException as error:
        _end_early(scope, outcome, error)
    outcome.duration = time() - scope.started
    return outcome


def _end_early(scope: Scope, outcome: Outcome, error: BaseException) -> None:
    run = scope.run
    error = policies.as_failure(scope, error)
    outcome.writes = outcome.shown = outcome.parts = outcome.routes = ()
    if isinstance(error, GraphInterrupt):
        outcome.status, outcome.interrupts = "paused", tuple(error.args[0])
        try:
            if run.recorder:
                outcome.questions = [to_question(run.recorder, i) for i in outcome.interrupts]
            return
        except Exception as unsavable:
            error, outcome.interrupts = unsavable, ()
    outcome.error = error
    if isinstance(error, GraphBubbleUp):
        outcome.status = "passed_up"
    else:
        outcome.status = "rejected_answer" if is_invalid_resume(error) else "failed"
        error.add_note(f"During task with name '{outcome.node.name}' and id '{scope.task_id}'")


def earlier_record(run: Run, index: int) -> TaskRecord | None:
    checkpoint = run.checkpoint
    return checkpoint.records.get(str(index)) if checkpoint and checkpoint.records else None


async def _with_handler(scope: Scope, outcome: Outcome) -> None:
    run, node = scope.run, scope.pending.node
    earlier = earlier_record(run, scope.index)
    if earlier and earlier.handler:
        error: BaseException = RecordedError(earlier.error)
    else:
        try:
            return await _with_retries(scope, outcome, run.values)
        except BaseException as raised:
            error = policies.as_failure(scope, raised)
            if node.handler is None or not policies.may_recover(run, error):
                raise
        earlier = await _hand_over(scope, outcome, error)
    outcome.handled, outcome.node = earlier, handler_of(run, scope.pending)
    await _with_retries(scope.for_handler(NodeError(node.name, error)), outcome, _committed(run))


async def _hand_over(scope: Scope, outcome: Outcome, error: BaseException) -> TaskRecord:
    """Save the failure first, so that a restart runs the handler and not the node."""
    run = scope.run
    failed = Outcome(scope.pending, scope.index)
    failed.status, failed.error, failed.attempts = "failed", error, outcome.attempts
    record = failed.record(earlier_record(run, scope.index))
    record = record._replace(handler=handler_of(run, scope.pending).name)
    if run.recorder and run.checkpoint:
        await run.recorder.save(run.driver, run.recorder.note(run.checkpoint, [record]), None)
    outcome.handled_error = error
    return record


def _committed(run: Run) -> Values:
    """The state as the step began, whatever a failed attempt did to it in place."""
    if run.recorder is None:
        return run.values
    values = decode_state(run.plan, run.recorder.codec, run.recorder.encoded, run.values)
    if len(run.tasks) == 1:
        run.values = values
    return values


async def _with_retries(scope: Scope, outcome: Outcome, values: Values) -> None:
    async def attempt(number: int) -> None:
        if number == 1:
            return await _attempt(scope, outcome, values)
        outcome.attempts = number
        await _attempt(scope.again(number), outcome, _committed(scope.run))

    await policies.retrying(scope, scope.run.driver, outcome.node.retry, attempt)


def input_of(run: Run, pending: Pending, values: Values) -> Any:
    if pending.arg is MISSING:
        return pending.node.reader.read(values, run)
    if run.recorder is None or pending.stored.payload is None:
        return pending.arg
    return decode_payload(run.recorder.codec, pending.stored.payload, pending.arg)


async def _attempt(scope: Scope, outcome: Outcome, values: Values) -> None:
    run, pending = scope.run, scope.pending
    arg = input_of(run, pending, values)
    timeout = outcome.node.timeout
    if pending.stored.timeout and not scope.failure:
        whole, idle, refresh_on = pending.stored.timeout
        timeout = TimeoutPolicy(run_timeout=whole, idle_timeout=idle, refresh_on=refresh_on)  # type: ignore[arg-type]
    if not (timeout or run.is_traced):
        await _perform(scope, outcome, arg, values)
        return
    work = partial(_perform, scope, outcome, arg, values)
    if timeout:
        work = partial(run.driver.timed, scope, timeout, work)
    outcome.scope = scope
    outcome.result = await around(run.observers, "around_task", scope, arg, work)


async def _perform(scope: Scope, outcome: Outcome, arg: Any, values: Values) -> Any:
    run, node = scope.run, outcome.node
    plan = run.plan
    targets: Targets = ()
    if node.action is None:
        result, writes = arg, writes_of(plan, arg, plan.channels, node.name)
    elif node.cache and run.cache is not None:
        result, writes, targets = await _through_cache(scope, outcome, arg)
    else:
        result = await call_node(scope, node, arg)
        if type(result) is dict and plan.takes_dicts:
            channels = plan.channels
            writes = [write for write in result.items() if write[0] in channels]
        else:
            writes, targets = interpret(plan, result, node.name)
    if not scope.abandoned:
        await take_up(scope, outcome, writes, targets, values)
    return result


async def _through_cache(scope: Scope, outcome: Outcome, arg: Any) -> tuple[Any, Writes, Targets]:
    run, node = scope.run, outcome.node
    assert node.action and node.cache
    entry = policies.CacheEntry(run, run.driver, node.action, node.cache, (arg,), _NO_KEYWORDS)
    if (found := await entry.get()) is not MISSING:
        outcome.is_cached = True
        return dict(found[0]), found[0], found[1]
    result = await call_node(scope, node, arg)
    writes, targets = interpret(run.plan, result, node.name)
    if run.plan.untracked.isdisjoint(key for key, _ in writes):
        await entry.set((writes, targets))
    return result, writes, targets


async def call_node(scope: Scope, node: Node, arg: Any) -> Any:
    action, run = node.action, scope.run
    assert action
    try:
        if action.graph:
            result = await action.graph.run_as_node(arg, scope)
        else:
            keywords = action.arguments(scope) if action.injected else _NO_KEYWORDS
            result = await run.driver.call(action, scope.enter(run.driver), (arg,), keywords)
    except BaseException as error:
        ending = await ending_of(scope, run.driver, error)
        if isinstance(ending, ParentCommand) and getattr(ending, "is_for", None) is run:
            return replace(ending.args[0], graph=None, resume=MISSING)
        if ending is error:
            raise
        raise ending from None
    if scope.calls:
        await scope.calls.end(run.driver, None)
    return result


async def take_up(
    scope: Scope, outcome: Outcome, writes: Writes, targets: Targets, values: Values
) -> None:
    """Fill `outcome` in from a node's writes and `goto`, and ask its routers."""
    run, node = scope.run, outcome.node
    plan = run.plan
    if scope.pushed:
        writes = [*scope.pushed, *writes]
    if plan.preparers and node.action:
        writes = prepare(plan, writes)
    outcome.shown = writes
    # A lone input is already a private copy, and its checkpoint holds it.
    if run.recorder and (node.action or scope.index < 0 or len(run.tasks) > 1):
        writes, outcome.parts = detach(plan, run.recorder.codec, writes)
    outcome.writes = writes
    outcome.routes = routes = routing.resolve(run, targets, node.name, True) if targets else []
    if not node.branches:
        return
    # A lone task's merge is the step's own, unless it might have to be taken back.
    is_final = scope.index == 0 and len(run.tasks) == 1
    is_final = is_final and (run.recorder is not None or not node.has_policy)
    merged = merge(plan, values, writes, trial=not is_final)
    if plan.validate and run.recorder:
        plan.validate(merged, writes)
    outcome.merged = merged if is_final else None
    for branch in node.branches:
        action, state = branch.action, branch.reader.read(merged, run)
        if run.is_traced:
            ask = partial(_ask_router, scope, action, state)
            choice = await around(run.observers, "around_router", scope, branch.name, state, ask)
        else:
            keywords = action.arguments(scope) if action.injected else _NO_KEYWORDS
            choice = await run.driver.call(action, scope.enter(run.driver), (state,), keywords)
        known = branch.known.get(choice) if type(choice) is str else None
        if known is None:
            chosen = routing.chosen_by(branch, choice, node.name)
            known = routing.resolve(run, chosen, node.name, False)
            if type(choice) is str:
                branch.known[choice] = known
        routes += known
    if scope.calls:
        await scope.calls.end(run.driver, None)


async def _ask_router(scope: Scope, action: Any, state: Any) -> Any:
    driver = scope.run.driver
    return await driver.call(action, scope.enter(driver), (state,), action.arguments(scope))
