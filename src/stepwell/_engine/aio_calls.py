"""The future of a call that runs on an event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from stepwell._engine.aio import driver_for_running_loop, wind_up
from stepwell._engine.driver import Driver
from stepwell._engine.futures import Work

if TYPE_CHECKING:
    from stepwell._engine.calls import Calls


class LoopCall(asyncio.Task[Any]):
    path = ""
    is_noticed = False

    def __init__(self, work: Work, calls: Calls) -> None:
        if calls.limit and calls.turns is None:
            calls.turns = asyncio.Semaphore(calls.limit)
        driver = driver_for_running_loop()
        super().__init__(_in_turn(work, driver, calls.turns) if calls.turns else work(driver))

    @property
    def is_dropped_at_pause(self) -> bool:
        return not self.is_noticed

    def __await__(self) -> Generator[Any, None, Any]:
        self.is_noticed = True
        return super().__await__()

    def add_done_callback(self, fn: Any, *, context: Any = None) -> None:
        self.is_noticed = True  # This is how `gather` and `wait` ask.
        super().add_done_callback(fn, context=context)

    def ending(self) -> BaseException | None:
        return None if self.cancelled() else self.exception()

    async def join(self, driver: Driver) -> None:
        was_noticed = self.is_noticed
        try:
            await wind_up([self], cancel=False)
        except asyncio.CancelledError:
            await wind_up([self])
            raise
        self.is_noticed = was_noticed


async def _in_turn(work: Work, driver: Driver, turns: asyncio.Semaphore) -> Any:
    async with turns:
        return await work(driver)
