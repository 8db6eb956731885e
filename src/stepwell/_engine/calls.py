"""Durable calls made from inside a task: `@task` functions and tool calls.

A call's result is saved on its node's checkpoint under the call's position, so that the node,
when it runs again from its top, is handed the result and does not repeat the work.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from time import time
from typing import Any

from stepwell._engine import chunks, inherited, policies
from stepwell._engine.actions import Action
from stepwell._engine.driver import DEFAULT_THREADS, Driver
from stepwell._engine.futures import Started, ThreadCall
from stepwell._engine.ledger import position_of
from stepwell._engine.observer import around
from stepwell._engine.outcome import describe
from stepwell._engine.scope import Scope
from stepwell._engine.signals import ending_of, one_pause
from stepwell._engine.threads import Lane
from stepwell._engine.transactions import in_transaction
from stepwell._storage.records import RETURN, TaskRecord
from stepwell._values import MISSING, CachePolicy, RetryPolicy, TimeoutPolicy
from stepwell.errors import (
    GraphBubbleUp,
    GraphChangedError,
    GraphInterrupt,
    ThreadConflictError,
    is_invalid_resume,
)

_first_call = threading.Lock()


class Call:
    """`key` names the call in place of its position. A `quiet` one is not streamed or traced."""

    blocks_caller = False
    """The caller waits with `.result()`, so the call cannot run on the caller's event loop."""

    def __init__(
        self,
        *,
        name: str,
        func: Callable[..., Any] | None = None,
        afunc: Callable[..., Any] | None = None,
        key: str | None = None,
        quiet: bool = False,
        action: Action | None = None,
        retry: Sequence[RetryPolicy] = (),
        cache: CachePolicy | None = None,
        timeout: TimeoutPolicy | None = None,
        transactional: bool = False,
    ) -> None:
        self.name, self.key, self.quiet = name, key, quiet
        self.action = action or Action.plain(name, func, afunc)
        self.retry, self.cache, self.timeout = retry, cache, timeout
        self.transactional = transactional


class Calls:
    """The calls that one scope has started. None of them outlives it."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.lane = Lane(limit or DEFAULT_THREADS)
        self.turns: Any = None
        self.started: list[Started] = []
        self.failed: dict[str, Started] = {}
        """By mark, such as `c2`, until the scope's own function has gone on from the failure."""

    def note_failure(self, path: str) -> None:
        if (position := path.rpartition("/")[2]).isdigit():
            for call in reversed(self.started):
                if call.path == path:
                    self.failed[f"c{position}"] = call
                    return

    def caught(self, only: str | None) -> list[str]:
        """Failures that have been looked at. A coroutine or thread sees `only` its last call."""
        if only is not None:
            return [only] if only in self.failed and self.failed[only].is_noticed else []
        seen = [mark for mark, call in self.failed.copy().items() if call.is_noticed]
        for mark in seen:
            del self.failed[mark]
        return seen

    async def end(self, driver: Driver, error: BaseException | None) -> None:
        """Wait for the calls, and raise for those that paused, or failed unnoticed."""
        started, self.started = self.started, []
        is_pause = isinstance(error, GraphInterrupt)
        for call in started if error and not is_invalid_resume(error) else ():
            if not is_pause or call.is_dropped_at_pause:
                call.cancel()
        for call in started:
            if not call.done():
                await call.join(driver)
        if error is not None and not is_pause:
            return
        endings = [(call, call.ending()) for call in started]
        pauses = [
            end for end in (error, *(e for _, e in endings)) if isinstance(end, GraphInterrupt)
        ]
        if pauses:
            raise one_pause(pauses)
        for call, ending in endings:
            if ending and not call.is_noticed:
                raise ending


def _scope_of(call: Call, scope: Scope, args: Sequence[Any], kwargs: dict[str, Any]) -> Scope:
    _check_not_over(scope)
    if scope.in_transaction:
        raise RuntimeError(f"Transactional task {scope.name!r} cannot call another task.")
    if call.key is None:
        key = str(position_of(scope, "call", call.name, args, kwargs))
    else:
        key = "=" + call.key.replace("/", "%2F")
        key += f"#{scope.count(key)}"
    inner = scope.for_call(call.name, key, time())
    inner.quiet = call.quiet
    if scope.quiet and call.key is None:
        inherited.place_call(inner)
    scope.touch()
    return inner


def _check_not_over(scope: Scope) -> None:
    """A thread cannot be stopped, so a blocking function may outlive a run that was cancelled."""
    if scope.run.has_ended:
        raise ThreadConflictError(f"The run that {scope.name!r} was part of has ended.")


async def call_as_task(scope: Scope, call: Call, args: Sequence[Any], driver: Driver) -> Any:
    """Make a quiet call in place. Its result is about to be saved as its node's, so is not here."""
    inner = _scope_of(call, scope, args, {})
    result = _recall(inner)
    return await _perform(inner, call, args, {}, driver) if result is MISSING else result


def start_call(scope: Scope, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Gives a future: call `.result()` on it in a sync function, or await it in an async one."""
    run, inner = scope.run, _scope_of(call, scope, args, kwargs)
    if scope.calls is None:
        with _first_call:
            in_turn = call.quiet and inherited.has_untaken(scope)
            scope.calls = scope.calls or Calls(1 if in_turn else run.config.get("max_concurrency"))
    calls, work = scope.calls, partial(_run_call, inner, call, args, kwargs)
    asyncio = sys.modules.get("asyncio")
    is_async_only = call.action.func is None
    started: Started
    on_loop = asyncio and asyncio._get_running_loop() and not call.blocks_caller
    if on_loop and (run.driver.is_async or is_async_only):
        from stepwell._engine.aio_calls import LoopCall

        started = LoopCall(work, calls)
        started.path = inner.path
        calls.started.append(started)
    elif is_async_only and not run.driver.is_async:
        raise TypeError(
            f"Task {call.name!r} is async, so it needs an async run: use ainvoke() or astream()."
        )
    else:
        started = ThreadCall(work, run.driver if is_async_only else None, calls.limit is None)
        started.path = inner.path
        calls.started.append(started)
        calls.lane.add((started.work,))
    return started


async def _run_call(
    scope: Scope, call: Call, args: Sequence[Any], kwargs: dict[str, Any], driver: Driver
) -> Any:
    run, is_shown = scope.run, bool(scope.run.modes) and not call.quiet
    if is_shown:
        chunks.task_started(scope, (tuple(args), kwargs))
    if (result := _recall(scope)) is not MISSING:
        return result
    entry, attempts = None, 0

    async def attempt(number: int) -> Any:
        nonlocal attempts
        attempts = number
        return await _attempt(
            scope.again(number) if number > 1 else scope, call, args, kwargs, driver
        )

    try:
        if call.cache and run.cache is not None:
            entry = policies.CacheEntry(run, driver, call.action, call.cache, args, kwargs)
            result = await entry.get()
        if result is MISSING:
            result = await policies.retrying(scope, driver, call.retry, attempt)
            if entry:
                await entry.set(result)
        kept = await _remember(scope, driver, result, attempts)
    except GraphBubbleUp as signal:
        if is_shown and isinstance(signal, GraphInterrupt):
            chunks.task_result(scope, (), None, signal.args[0])
        raise
    except Exception as error:
        if scope.caller and scope.caller.calls:
            scope.caller.calls.note_failure(scope.path)
        await _remember_failure(scope, driver, error, attempts)
        if is_shown:
            chunks.task_result(scope, (), error)
        raise
    if is_shown:
        for observer in run.observers if run.is_traced else ():
            observer.announce(scope, result)
        chunks.update(run, call.name, result, attempts == 0)
        chunks.task_result(scope, [(RETURN, result)])
    return kept


async def _attempt(
    scope: Scope, call: Call, args: Sequence[Any], kwargs: dict[str, Any], driver: Driver
) -> Any:
    work = partial(_perform, scope, call, args, kwargs, driver)
    if call.timeout:
        work = partial(driver.timed, scope, call.timeout, work)
    if scope.run.is_traced and not call.quiet:
        return await around(scope.run.observers, "around_task", scope, (args, kwargs), work)
    return await work()


async def _perform(
    scope: Scope, call: Call, args: Sequence[Any], kwargs: dict[str, Any], driver: Driver
) -> Any:
    action = call.action
    if call.transactional:
        return await in_transaction(scope, action, args, kwargs, driver)
    keywords = action.arguments(scope, len(args)) | kwargs if action.injected else kwargs
    try:
        result = await driver.call(action, scope.enter(driver), args, keywords)
    except BaseException as error:
        if (ending := await ending_of(scope, driver, error)) is error:
            raise
        raise ending from None
    if scope.calls:
        await scope.calls.end(driver, None)
    return result


def _recall(scope: Scope) -> Any:
    run, checkpoint = scope.run, scope.checkpoint
    if run.recorder and checkpoint:
        record = checkpoint.records.get(scope.key)
        if record is None or record.status != "done":
            return MISSING
        _check_name(scope, record.name)
        return run.recorder.codec.decode(record.writes[0][1])
    if run.unsaved_calls and (found := run.unsaved_calls.results.get(scope.key)):
        _check_name(scope, found[0])
        return found[1]
    return MISSING


def _check_name(scope: Scope, saved: str) -> None:
    if saved and saved != scope.name:  # An imported record has no name.
        assert scope.caller
        raise GraphChangedError(
            f"{scope.caller.name!r} now calls task {scope.name!r} where the saved run called "
            f"{saved!r}. Tasks must be called in the same order each time: finish this thread with "
            "the old code, or start it again with new input."
        )


async def _remember(scope: Scope, driver: Driver, result: Any, attempts: int) -> Any:
    """Gives the result as the node would be handed it on a later run."""
    _check_not_over(scope)
    run, recorder, checkpoint = scope.run, scope.run.recorder, scope.checkpoint
    if not (recorder and checkpoint):
        run.calls_of_step().results[scope.key] = (scope.name, result)
        return result
    record = checkpoint.records.get(scope.key)
    if record is None or record.status != "done":  # A transaction has already saved its own.
        record = scope.done_record(
            recorder.codec.encode(result, f"result of {scope.name}"), attempts
        )
        await recorder.save(driver, recorder.note(checkpoint, [record]), None)
    return recorder.codec.decode(record.writes[0][1])


async def _remember_failure(scope: Scope, driver: Driver, error: Exception, attempts: int) -> None:
    recorder, checkpoint = scope.run.recorder, scope.checkpoint
    if recorder and checkpoint and policies.may_recover(scope.run, error):
        record = TaskRecord(scope.key, scope.name, "failed", error=repr(error), attempts=attempts)
        record = record._replace(traceback=describe(error), duration=time() - scope.started)
        await recorder.save(driver, recorder.note(checkpoint, [record]), None)
