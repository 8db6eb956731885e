"""Drives a streamed run at the pace of its reader."""

from __future__ import annotations

import gc
import threading
import types
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator
from contextvars import ContextVar
from typing import Any
from weakref import ref

from stepwell._engine.driver import BLOCKING, Driver, async_driver, finish
from stepwell._engine.lifecycle import run_graph
from stepwell._engine.loop import Halted
from stepwell._engine.outcome import trim_traceback
from stepwell._engine.run import Run
from stepwell._engine.sinks import READY, Sink
from stepwell._engine.threads import spawn

_HEIRS_WAIT_SECONDS = 1.0

_reading: ContextVar[tuple[ref[Pump], ...]] = ContextVar("stepwell_reading", default=())
"""The streams that this context, or one that it was copied from, has read."""

_collector = threading.local()
gc.callbacks.append(lambda phase, _: setattr(_collector, "is_running", phase == "start"))


class Pump:
    """`start(driver, None)` gives the run and its input; with the sink, the run that carries on."""

    def __init__(self, start: Callable[[Driver, Sink | None], tuple[Run, Any]]) -> None:
        self._make_run = start
        self._error: BaseException | None = None
        self._reader: object = None
        self._is_running = self._carries_on = False

    def _start(self, driver: Driver, sink: Sink | None) -> deque[Any]:
        run, input = self._make_run(driver, sink)
        assert run.sink
        run.pump = self
        run.watch(run.sink)
        self._run, self._driver, self._sink = run, driver, run.sink
        self._work: Coroutine[Any, Any, Any] | None = run_graph(run, input)
        return run.sink.chunks

    @types.coroutine
    def _advance(self, thrown: BaseException | None = None) -> Generator[Any, Any, None]:
        """Run until there are chunks to read or the run is over, passing other waits through."""
        work, self._is_running = self._work, True
        assert work
        try:
            while (waited_for := work.throw(thrown) if thrown else work.send(None)) is not READY:
                try:
                    thrown = None
                    yield waited_for
                except BaseException as error:
                    thrown = error
        except StopIteration:
            self._work, self._carries_on = None, False
        except Halted:
            self._work = None
        except Exception as error:
            self._work, self._error, self._carries_on = None, error, False
        except BaseException:
            self._work = None
            raise
        finally:
            self._is_running = False

    async def _pull(self) -> bool:
        """Whether there may be more chunks. Those before an error are read before it is raised."""
        await self._settle()
        if self._work is None and self._carries_on:
            self._carries_on = False
            self._start(self._driver, self._sink)
        if self._work:
            self._note_reader()
            await self._advance()
        elif self._error and not self._sink.chunks:
            error, self._error = self._error, None
            raise trim_traceback(error)
        return bool(self._work or self._error or self._sink.chunks)

    def _note_reader(self) -> None:
        self._reader = self._driver.caller()
        if (me := ref(self)) not in (reading := _reading.get()):
            _reading.set((*(other for other in reading if other()), me))

    async def _settle(self) -> None:
        while self._is_running:
            await self._driver.sleep(0.001)

    async def _close(self) -> None:
        await self._settle()
        while self._work:
            await self._advance(Halted())

    async def step_aside(self, driver: Driver, waited: float, *, carry_on: bool) -> bool:
        """If the reader waits for the caller, end the step under way and give the thread up."""
        if self._is_running or not self._work or not self._is_reader(driver, waited, carry_on):
            return False
        self._run.halt, self._carries_on = True, carry_on
        while self._work:
            await self._advance()
        return True

    def _is_reader(self, driver: Driver, waited: float, is_harmless: bool) -> bool:
        """A server's pool thread may serve another request between two chunks, in a new context.
        And a task that the reader has started shares its context, but may or may not be awaited.
        """
        is_heir = ref(self) in _reading.get()
        if self._reader == (self._driver if driver.is_async else driver).caller():
            is_pooled = threading.current_thread() is not threading.main_thread()
            return is_heir or is_harmless or driver.is_async or not is_pooled
        is_on_its_loop = driver.is_async and driver is self._driver
        return is_heir and is_on_its_loop and (is_harmless or waited > _HEIRS_WAIT_SECONDS)

    def read(self) -> Iterator[Any]:
        chunks = self._start(BLOCKING, None)
        try:
            while finish(self._pull()):
                while chunks:
                    yield chunks.popleft()
        finally:
            # The garbage collector may have interrupted code that holds one of the saver's locks.
            if self._work and getattr(_collector, "is_running", False):
                spawn(lambda: finish(self._close()))
            else:
                finish(self._close())

    async def aread(self) -> AsyncIterator[Any]:
        chunks = self._start(async_driver(), None)
        try:
            while await self._pull():
                while chunks:
                    yield chunks.popleft()
        finally:
            await self._close()
