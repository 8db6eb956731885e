"""Keeps updates of one item from running their functions in vain.

An update is atomic because its write checks that the item has not changed. Taking turns only
spares retries within a process, so a caller who has waited too long goes ahead without one.
That rules out deadlock with the locks of a database or of other items.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from stepwell.errors import StorageError

_PATIENCE_SECONDS = 2.0
_MOST_TRIES = 200


class Turns:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()

    @contextmanager
    def take(self, address: Hashable) -> Iterator[None]:
        lock = self._locks.setdefault(address, threading.RLock())
        held = lock.acquire(timeout=_PATIENCE_SECONDS)
        try:
            yield
        finally:
            if held:
                lock.release()

    @asynccontextmanager
    async def atake(self, address: Hashable) -> AsyncIterator[None]:
        import asyncio

        lock = self._locks.setdefault((asyncio.get_running_loop(), address), asyncio.Lock())
        held = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                held = await lock.acquire()
        try:
            yield
        finally:
            if held:
                lock.release()


def pauses(address: Hashable) -> Iterator[float]:
    """Seconds to wait after each lost race: random and growing, so that rivals spread out."""
    from random import SystemRandom

    for attempt in range(_MOST_TRIES):
        yield SystemRandom().uniform(0, min(0.001 * 2**attempt, 0.25))
    raise StorageError(
        f"The item {address!r} changed during each of {_MOST_TRIES} tries to update it. "
        "Does the update's function write to the same item?"
    )
