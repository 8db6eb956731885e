"""What a task ends with when its function raises, perhaps from several coroutines at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stepwell.errors import GraphBubbleUp, GraphInterrupt

if TYPE_CHECKING:
    from stepwell._engine.driver import Driver
    from stepwell._engine.scope import Scope


async def ending_of(scope: Scope, driver: Driver, error: BaseException) -> BaseException:
    """Given once the task's calls have ended too."""
    error = _ungrouped(error)
    if scope.calls:
        await scope.calls.end(driver, error)
    return error


def _ungrouped(error: BaseException) -> BaseException:
    """The pause, or other signal to the graph, that a task group has wrapped; else `error`."""
    if not isinstance(error, BaseExceptionGroup) or error.split(GraphBubbleUp)[1]:
        return error
    signals = list(map(_ungrouped, error.exceptions))
    others = [signal for signal in signals if not isinstance(signal, GraphInterrupt)]
    return others[0] if others else one_pause(signals)


def one_pause(pauses: Sequence[BaseException]) -> GraphInterrupt:
    asked = {question.id: question for pause in pauses for question in pause.args[0]}
    return GraphInterrupt(tuple(asked.values()))
