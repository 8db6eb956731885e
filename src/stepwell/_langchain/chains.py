"""One chain run, told to each callback handler in the cheapest way that is right for it.

An async manager starts a task or two for each event, whoever listens. Only handlers that may wait
need that.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from inspect import iscoroutinefunction
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.utils.uuid import uuid7

from stepwell._langchain.handlers import foreign

_log = logging.getLogger("stepwell")
_EVENT_STREAM = "langchain_core.tracers.event_stream"
"""Its handler, which serves `astream_events`, is async but only puts events in a queue."""


class Audience:
    """A manager's handlers, sorted by how they are called from here."""

    def __init__(self, handlers: list[Any], on_loop: bool) -> None:
        self.handlers, self.on_loop = handlers, on_loop
        self._inline: list[Any] = []
        self._prompt: list[Any] = []
        self._waiting: list[Any] = []
        for handler in foreign(handlers):
            if not on_loop or _is_inline(handler):
                self._inline.append(handler)
            elif type(handler).__module__ == _EVENT_STREAM:
                self._prompt.append(handler)
            else:
                self._waiting.append(handler)

    async def tell(self, event: str, *args: Any, **details: Any) -> None:
        if self._inline:
            handle_event(self._inline, event, "ignore_chain", *args, **details)
        for handler in self._prompt:
            try:
                await getattr(handler, event)(*args, **details)
            except Exception:  # As with any handler, the run goes on.
                _log.warning("astream_events could not take %s", event, exc_info=True)
        if self._waiting:
            told = ahandle_event(self._waiting, event, "ignore_chain", *args, **details)
            # A cancellation must not leave a tracer with a run that never ends.
            await (told if event == "on_chain_start" else asyncio.shield(told))


def _is_inline(handler: Any) -> bool:
    methods = (handler.on_chain_start, handler.on_chain_end, handler.on_chain_error)
    return handler.run_inline and not any(map(iscoroutinefunction, methods))


class Chain:
    """`manager` holds the run's own tags and metadata, and what its children inherit."""

    def __init__(
        self, manager: BaseCallbackManager, audience: Audience, run_id: UUID | None = None
    ) -> None:
        self._manager, self._audience, self._id = manager, audience, run_id or uuid7()
        self._place = {
            "run_id": self._id,
            "parent_run_id": manager.parent_run_id,
            "tags": manager.tags,
        }

    async def start(self, name: str, input: Any) -> None:
        await self._audience.tell(
            "on_chain_start", None, input, **self._place, metadata=self._manager.metadata, name=name
        )

    def child(self, *tags: str) -> CallbackManager:
        manager = self._manager
        return CallbackManager(
            list(manager.inheritable_handlers),
            list(manager.inheritable_handlers),
            self._id,
            tags=[*manager.inheritable_tags, *tags],
            inheritable_tags=list(manager.inheritable_tags),
            metadata=dict(manager.inheritable_metadata),
            inheritable_metadata=dict(manager.inheritable_metadata),
        )

    async def stream(self, output: Any, tap: Any) -> None:
        """`astream_events` makes its `on_chain_stream` events from what passes through a tap."""
        if self._audience.on_loop:
            async for _ in tap.tap_output_aiter(self._id, _just(output)):
                pass
        else:
            list(tap.tap_output_iter(self._id, iter([output])))

    async def end(self, output: Any) -> None:
        await self._audience.tell("on_chain_end", output, **self._place)

    async def fail(self, error: BaseException) -> None:
        audience = self._audience
        if isinstance(error, GeneratorExit):  # A coroutine that is being closed may not wait.
            audience = Audience(audience.handlers, on_loop=False)
        await audience.tell("on_chain_error", error, **self._place)


async def _just(value: Any) -> AsyncIterator[Any]:
    yield value
