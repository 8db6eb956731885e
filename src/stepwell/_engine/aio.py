"""The driver for asyncio: it owns tasks, cancellation and the hop to threads."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, cast

from stepwell._engine.actions import Action
from stepwell._engine.driver import Crew, Driver, Settle, perform_now
from stepwell._engine.threads import Lane
from stepwell.errors import NodeTimeoutError

if TYPE_CHECKING:
    from stepwell._engine.scope import Scope
    from stepwell._storage.backend import Backend, Claim, Commit
    from stepwell._values import TimeoutPolicy

T = TypeVar("T")

_THREADS_PER_LOOP = 128
_BREATH_SECONDS = 0.001


class _Steadfast(asyncio.Future[None]):
    """A task that is cancelled while it awaits this gets its error only once this is done."""

    def cancel(self, msg: Any = None) -> bool:
        return False


class AsyncDriver(Driver):
    is_async = True
    loop: asyncio.AbstractEventLoop

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._lane = Lane(_THREADS_PER_LOOP)
        self._mail: deque[Callable[[], object]] = deque()
        self._mail_is_due = False
        self._next_breath = 0.0
        self.awaiting_threads: set[object] = set()
        """The asyncio tasks whose node is running on a thread."""

    def post(self, callback: Callable[[], object]) -> None:
        """Like `call_soon_threadsafe`, but callbacks that come together wake the loop once."""
        self._mail.append(callback)
        if not self._mail_is_due:
            self._mail_is_due = True
            with suppress(RuntimeError):  # The loop has closed, so nobody waits any more.
                self.loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._mail_is_due = False
        while self._mail:
            self._mail.popleft()()

    async def call(
        self, action: Action, context: Context, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if action.afunc:
            return await _within(context, context.run(action.afunc, *args, **keywords))
        if action.never_blocks:
            return context.run(action.blocking(), *args, **keywords)
        work = partial(context.run, action.blocking(), *args, **keywords)
        self.awaiting_threads.add(task := asyncio.current_task())
        try:
            return await self._in_thread(work, self.loop.create_future())
        finally:
            self.awaiting_threads.discard(task)

    async def offload(self, function: Callable[..., T], *args: Any, steadfast: bool = False) -> T:
        done = _Steadfast(loop=self.loop) if steadfast else self.loop.create_future()
        return await self._in_thread(partial(copy_context().run, function, *args), done)

    async def _in_thread(self, function: Callable[[], T], done: asyncio.Future[Any]) -> T:
        def work() -> None:
            try:
                ending = (None if done.cancelled() else function(), None)
            except BaseException as error:
                self.post(partial(_resolve, done, (None, error)))
            else:
                self.post(partial(_resolve, done, ending))

        self._lane.add((work,))
        result, error = await done
        if error is not None:
            raise error
        return cast(T, result)

    async def storage(self, backend: Backend, request: Claim | Commit, settle: Settle) -> None:
        if not backend.blocks:
            return perform_now(backend, request, settle)
        done = _Steadfast(loop=self.loop)

        def answered(result: Any, error: Exception | None) -> None:
            settle(result, error)
            self.post(partial(done.set_result, None))

        backend.submit(request, answered)
        await done

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def breathe(self) -> None:
        if monotonic() > self._next_breath:
            await asyncio.sleep(0)
            self._next_breath = monotonic() + _BREATH_SECONDS

    async def timed(self, scope: Scope, policy: TimeoutPolicy, work: Callable[[], Any]) -> Any:
        whole, idle = cast("tuple[float | None, ...]", (policy.run_timeout, policy.idle_timeout))
        started = scope.last_progress = monotonic()
        scope.counts_output_as_progress = policy.refresh_on == "auto"
        task = self.loop.create_task(work())
        try:
            while True:
                run_ends = started + (whole or math.inf)
                idle_ends = scope.last_progress + (idle or math.inf)
                left = min(run_ends, idle_ends) - monotonic()
                if task.done():
                    return task.result()
                if left <= 0:
                    break
                await asyncio.wait([task], timeout=left)
        except asyncio.CancelledError:
            await wind_up([task])
            raise
        # The attempt may ignore the cancellation, so it is cut off and not waited for.
        scope.abandoned = True
        task.cancel()
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        raise NodeTimeoutError(
            scope.name,
            monotonic() - started,
            kind="run" if run_ends <= idle_ends else "idle",
            idle_timeout=idle,
            run_timeout=whole,
        )

    def crew(
        self, job: Callable[[Any], Coroutine[Any, Any, T]], items: Sequence[Any], limit: int | None
    ) -> Crew[T]:
        return _TaskCrew(self, job, items, limit or len(items))

    def caller(self) -> object:
        return asyncio.current_task()

    def is_cancel(self, error: BaseException) -> bool:
        return isinstance(error, asyncio.CancelledError)

    def is_stray_cancel(self, error: BaseException) -> bool:
        task = asyncio.current_task()
        return self.is_cancel(error) and not (task and task.cancelling())


def _resolve(future: asyncio.Future[Any], result: Any = None) -> None:
    if not future.done():
        future.set_result(result)


async def wind_up(tasks: Sequence[asyncio.Future[Any]], *, cancel: bool = True) -> None:
    """Cancel tasks, and wait until they have cleaned up."""
    running = [task for task in tasks if not task.done()]
    for task in running if cancel else ():
        task.cancel()
    if running:
        await asyncio.wait(running)


@types.coroutine
def _within(context: Context, work: Any) -> Generator[Any, Any, Any]:
    """Await `work` in a context of its own, which otherwise only a new task would give it."""
    steps = work if type(work) is types.CoroutineType else work.__await__()
    resume, message = steps.send, None
    while True:
        try:
            waited_for = context.run(resume, message)
        except StopIteration as end:
            return end.value
        try:
            resume, message = steps.send, (yield waited_for)
        except BaseException as error:
            resume, message = steps.throw, error


class _TaskCrew(Crew[T]):
    def __init__(
        self,
        driver: AsyncDriver,
        job: Callable[[Any], Coroutine[Any, Any, T]],
        items: Sequence[Any],
        limit: int,
    ) -> None:
        super().__init__()
        self._driver, self._job, self._items = driver, job, deque(items)
        self._waiter: asyncio.Future[None] | None = None
        self._thread = threading.get_ident()
        self._stopped = False
        self._uncancelled: list[asyncio.Task[None]] = []
        self._tasks = [driver.loop.create_task(self._work()) for _ in items[:limit]]

    async def _work(self) -> None:
        try:
            while self._items:
                self._finished.append(await self._job(self._items.popleft()))
                self.wake()
        except BaseException as error:
            if not self._stopped:
                self._escaped = self._escaped or error
                self.wake()

    def wake(self) -> None:
        if waiter := self._waiter:
            self._waiter = None
            if threading.get_ident() == self._thread:
                _resolve(waiter)
            else:
                self._driver.post(partial(_resolve, waiter))

    async def _until(self, ready: Callable[[], object], timeout: float | None) -> None:
        loop = self._driver.loop
        waiter = self._waiter = loop.create_future()
        if ready():
            return
        timer = None if timeout is None else loop.call_later(timeout, _resolve, waiter)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()

    def cancel(self, *, spare_threads: bool = False) -> None:
        if not self._stopped:
            self._stopped, self._uncancelled = True, self._tasks.copy()
            self._items.clear()
            for task in self._tasks:
                task.add_done_callback(lambda _: self.wake())
        tasks, self._uncancelled = self._uncancelled, []
        for task in tasks:
            if spare_threads and task in self._driver.awaiting_threads:
                self._uncancelled.append(task)
            else:
                task.cancel()

    def is_over(self) -> bool:
        while self._tasks and self._tasks[-1].done():
            self._tasks.pop()
        return not self._tasks


_latest = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(_latest).clear())


def driver_for_running_loop() -> AsyncDriver:
    loop = asyncio.get_running_loop()
    driver: AsyncDriver | None = getattr(_latest, "driver", None)
    if driver is None or driver.loop is not loop:
        driver = _latest.driver = AsyncDriver(loop)
    return driver
