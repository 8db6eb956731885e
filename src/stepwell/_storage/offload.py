"""Async forms of blocking methods, so that each piece of storage logic is written once."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from itertools import islice
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S")

_ITEMS_PER_HOP = 32


async def _call(saver: Any, work: Callable[[], T]) -> T:
    if not saver.backend.blocks:
        return work()
    import asyncio

    return await asyncio.to_thread(work)


def awaitable(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """A saver's method as a coroutine that leaves the event loop free."""

    async def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await _call(self, lambda: getattr(self, method.__name__)(*args, **kwargs))
        return result

    functools.update_wrapper(call, method)
    return call


def async_iterable(
    method: Callable[Concatenate[S, P], Iterator[T]],
) -> Callable[Concatenate[S, P], AsyncIterator[T]]:
    """A saver's lazy listing as an async iterator."""

    async def iterate(self: S, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = getattr(self, method.__name__)(*args, **kwargs)
        count = 1
        while some := await _call(self, functools.partial(list, islice(items, count))):
            for item in some:
                yield item
            count = min(count * 2, _ITEMS_PER_HOP)

    functools.update_wrapper(iterate, method)
    return iterate
