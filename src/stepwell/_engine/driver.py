"""What the engine needs done that may wait, and the driver that does it by blocking."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Final, Generic, TypeVar

from stepwell._engine.actions import Action
from stepwell._engine.threads import Lane

if TYPE_CHECKING:
    from stepwell._engine.scope import Scope
    from stepwell._storage.backend import Backend, Claim, Commit
    from stepwell._values import TimeoutPolicy

T = TypeVar("T")
Settle = Callable[[Any, Exception | None], None]

DEFAULT_THREADS: Final = 32
"""How many blocking tasks of a step run at once if `max_concurrency` is not set."""

# Changing threads for each chunk of a burst would cost more than making the chunks. So after a few
# quick waits in a row, the reader is not woken but looks for itself, until it finds nothing.
_BURST_LENGTH, _QUICK_SECONDS, _LINGER_SECONDS = 4, 0.0002, 0.001


class Crew(ABC, Generic[T]):
    """Runs `job(item)` for several items at once."""

    def __init__(self) -> None:
        self._finished: deque[T] = deque()
        self._escaped: BaseException | None = None

    def take(self) -> list[T]:
        return [self._finished.popleft() for _ in range(len(self._finished))]

    async def wait(self, timeout: float | None, woken: Callable[[], object]) -> list[T]:
        """The new results, once there is one, `woken()` is true or the time is up."""
        await self._until(lambda: self._finished or self._escaped or woken(), timeout)
        if self._escaped:
            raise self._escaped
        return self.take()

    @abstractmethod
    async def _until(self, ready: Callable[[], object], timeout: float | None) -> None: ...

    @abstractmethod
    def wake(self) -> None:
        """Make `wait` look again. Safe from any thread."""

    @abstractmethod
    def cancel(self, *, spare_threads: bool = False) -> None:
        """End the jobs as soon as can be. Some may still give results.

        A thread cannot be stopped. With `spare_threads`, a job that waits for one goes on waiting.
        """

    @abstractmethod
    def is_over(self) -> bool:
        """After `cancel`: whether every job has ended."""

    async def stop(self) -> None:
        self.cancel()
        while not self.is_over():
            await self._until(self.is_over, None)


class Driver(ABC):
    is_async: bool
    loop: Any = None

    @abstractmethod
    async def call(
        self, action: Action, context: Context, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any: ...

    @abstractmethod
    async def offload(self, function: Callable[..., T], *args: Any, steadfast: bool = False) -> T:
        """Call a function that blocks. If `steadfast`, a cancellation waits until it has ended."""

    @abstractmethod
    async def storage(self, backend: Backend, request: Claim | Commit, settle: Settle) -> None:
        """`settle(result, error)` is called before this returns, even if it is cancelled."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    async def timed(self, scope: Scope, policy: TimeoutPolicy, work: Callable[[], Any]) -> Any:
        """Await `work()`, or raise `NodeTimeoutError`."""

    @abstractmethod
    def crew(
        self, job: Callable[[Any], Coroutine[Any, Any, T]], items: Sequence[Any], limit: int | None
    ) -> Crew[T]: ...

    @abstractmethod
    def caller(self) -> object:
        """Stands for whoever is calling: the thread, or the asyncio task."""

    def is_cancel(self, error: BaseException) -> bool:
        return False

    def is_stray_cancel(self, error: BaseException) -> bool:
        """Whether `error` is a `CancelledError` although nobody has cancelled this task."""
        return False

    async def breathe(self) -> None:  # noqa: B027
        """Let others run, if nodes that never wait have kept them from it."""

    async def gather(
        self, job: Callable[[Any], Coroutine[Any, Any, T]], items: Sequence[Any], limit: int | None
    ) -> list[T]:
        """Every job's result, in the order they finish."""
        crew, results = self.crew(job, items, limit), list[T]()
        try:
            while len(results) < len(items):
                results += await crew.wait(None, lambda: False)
        finally:
            await crew.stop()
        return results

    async def read(self, backend: Backend, function: Callable[[], T]) -> T:
        return await self.offload(function) if backend.blocks else function()


def finish(work: Awaitable[T]) -> T:
    """The result of a coroutine that runs under the blocking driver, and so never suspends."""
    try:
        work.send(None)  # type: ignore[attr-defined]
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("Something awaited the event loop inside a blocking run")


def perform_now(backend: Backend, request: Claim | Commit, settle: Settle) -> None:
    try:
        result = backend.perform(request)
    except Exception as error:
        settle(None, error)
    else:
        settle(result, None)


def only_async_timeouts(name: str) -> ValueError:
    return ValueError(
        f"Timeouts are only supported for async nodes, because a thread cannot be stopped. "
        f"{name!r} is sync: make it `async def`, or drop its timeout."
    )


class BlockingDriver(Driver):
    is_async = False

    async def call(
        self, action: Action, context: Context, args: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        return context.run(action.func or action.blocking(), *args, **keywords)

    async def offload(self, function: Callable[..., T], *args: Any, steadfast: bool = False) -> T:
        return function(*args)

    async def storage(self, backend: Backend, request: Claim | Commit, settle: Settle) -> None:
        perform_now(backend, request, settle)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def timed(self, scope: Scope, policy: TimeoutPolicy, work: Callable[[], Any]) -> Any:
        raise only_async_timeouts(scope.name)

    def crew(
        self, job: Callable[[Any], Coroutine[Any, Any, T]], items: Sequence[Any], limit: int | None
    ) -> Crew[T]:
        return _ThreadCrew(job, items, limit or DEFAULT_THREADS)

    def caller(self) -> object:
        return threading.get_ident()


class _ThreadCrew(Crew[T]):
    def __init__(
        self, job: Callable[[Any], Coroutine[Any, Any, T]], items: Sequence[Any], limit: int
    ) -> None:
        super().__init__()
        self._job = job
        self._context = copy_context()
        self._signals: SimpleQueue[None] = SimpleQueue()
        self._waiting = self._stopped = False
        self._quick_waits = 0
        self._unfinished = [None] * len(items)  # Popping a list is atomic, as `-= 1` is not.
        Lane(limit).add([partial(self._work, item, at >= limit) for at, item in enumerate(items)])

    def _work(self, item: Any, is_queued: bool) -> None:
        # Whether the first `limit` jobs run must not depend on how soon their threads woke.
        try:
            if not (is_queued and self._stopped):
                self._finished.append(self._context.copy().run(finish, self._job(item)))
        except BaseException as error:
            self._escaped = self._escaped or error
        self._unfinished.pop()
        self._signal()

    def wake(self) -> None:
        if self._quick_waits < _BURST_LENGTH:
            self._signal()

    def _signal(self) -> None:
        if self._waiting:
            self._waiting = False
            self._signals.put(None)

    async def _until(self, ready: Callable[[], object], timeout: float | None) -> None:
        if in_burst := self._quick_waits >= _BURST_LENGTH:
            timeout = _LINGER_SECONDS if timeout is None else min(timeout, _LINGER_SECONDS)
        self._waiting = True
        if not ready():
            started = time.monotonic()
            with suppress(Empty):
                self._signals.get(timeout=timeout)
            was_quick = in_burst or time.monotonic() - started < _QUICK_SECONDS
            self._quick_waits = self._quick_waits + 1 if was_quick and ready() else 0
        self._waiting = False

    def cancel(self, *, spare_threads: bool = False) -> None:
        self._stopped = True

    def is_over(self) -> bool:
        return not self._unfinished


BLOCKING: Final = BlockingDriver()


def async_driver() -> Driver:
    from stepwell._engine.aio import driver_for_running_loop  # Importing asyncio is slow.

    return driver_for_running_loop()
