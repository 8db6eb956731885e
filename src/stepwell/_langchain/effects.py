"""Write logic that calls Runnables once, as a generator, and run it blocking or on asyncio."""

from __future__ import annotations

from collections.abc import Awaitable, Generator
from typing import Any, NamedTuple, TypeAlias


class Invoke(NamedTuple):
    """Asks for `runnable.invoke(input, config)`, or its async form."""

    runnable: Any
    input: Any
    config: Any


Effects: TypeAlias = Generator[Invoke | Awaitable[Any], Any, Any]
"""Each yield gives the effect's result, or raises its exception."""


def perform(effects: Effects) -> Any:
    try:
        effect = next(effects)
        while True:
            if not isinstance(effect, Invoke):
                getattr(effect, "close", tuple)()
                raise TypeError(
                    "An async function was given; call the graph with ainvoke or astream"
                )
            try:
                result = effect.runnable.invoke(effect.input, effect.config)
            except Exception as error:
                effect = effects.throw(error)
            else:
                effect = effects.send(result)
    except StopIteration as done:
        return done.value


async def perform_async(effects: Effects) -> Any:
    try:
        effect = next(effects)
        while True:
            try:
                if isinstance(effect, Invoke):
                    effect = effect.runnable.ainvoke(effect.input, effect.config)
                result = await effect
            except Exception as error:
                effect = effects.throw(error)
            else:
                effect = effects.send(result)
    except StopIteration as done:
        return done.value
