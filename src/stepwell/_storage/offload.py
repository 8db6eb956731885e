"""Async forms of blocking methods, so that each piece of storage logic is written once."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from itertools import islice
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from stepwell._storage.backend import Backend


class _Saver(Protocol):
    @property
    def backend(self) -> Backend: ...


P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=_Saver)

_ITEMS_PER_HOP = 32


async def call(backend: Backend, work: Callable[[], T]) -> T:
    if not backend.blocks:
        return work()
    import asyncio

    return await asyncio.to_thread(work)


def awaitable(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """A saver's method as a coroutine that leaves the event loop free."""

    async def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = await call(
            self.backend, lambda: getattr(self, method.__name__)(*args, **kwargs)
        )
        return result

    functools.update_wrapper(run, method)
    return run


def async_iterable(
    method: Callable[Concatenate[S, P], Iterator[T]],
) -> Callable[Concatenate[S, P], AsyncIterator[T]]:
    """A saver's lazy listing as an async iterator."""

    async def iterate(self: S, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = getattr(self, method.__name__)(*args, **kwargs)
        count = 1

        def next_few() -> list[T]:
            return list(islice(items, count))

        while some := await call(self.backend, next_few):
            for item in some:
                yield item
            count = min(count * 2, _ITEMS_PER_HOP)

    functools.update_wrapper(iterate, method)
    return iterate
