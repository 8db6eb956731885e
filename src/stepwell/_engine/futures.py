"""The future of a call that runs on a thread."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from concurrent import futures
from contextvars import copy_context
from typing import Any, Protocol

from stepwell._engine.driver import BLOCKING, Driver, finish

Work = Callable[[Driver], Coroutine[Any, Any, Any]]


class Started(Protocol):
    is_noticed: bool
    """Someone has asked for its result."""
    path: str

    @property
    def is_dropped_at_pause(self) -> bool: ...
    def done(self) -> bool: ...
    def cancel(self) -> bool: ...
    def ending(self) -> BaseException | None: ...
    async def join(self, driver: Driver) -> None: ...


class ThreadCall(futures.Future[Any]):
    """Whoever comes first runs it: a worker, or the thread that wants the result."""

    path = ""
    is_noticed = False
    is_dropped_at_pause = False

    def __init__(self, work: Work, on_loop_of: Driver | None, may_run_inline: bool) -> None:
        super().__init__()
        self._unclaimed = [(work, copy_context())]
        self._driver, self._may_run_inline = on_loop_of, may_run_inline

    def work(self) -> None:
        try:
            work, context = self._unclaimed.pop()
        except IndexError:
            return
        if self.set_running_or_notify_cancel():
            try:
                self.set_result(context.run(self._perform, work))
            except BaseException as error:
                self.set_exception(error)

    def _perform(self, work: Work) -> Any:
        if self._driver is None:
            return finish(work(BLOCKING))
        import asyncio

        return asyncio.run_coroutine_threadsafe(work(self._driver), self._driver.loop).result()

    def result(self, timeout: float | None = None) -> Any:
        self.is_noticed = True
        if timeout is None and self._may_run_inline:
            self.work()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self.is_noticed = True
        return super().exception(timeout)

    def ending(self) -> BaseException | None:
        return None if self.cancelled() else super().exception()

    async def join(self, driver: Driver) -> None:
        await driver.offload(futures.wait, [self])

    def __await__(self) -> Generator[Any, None, Any]:
        import asyncio

        return asyncio.wrap_future(self).__await__()
