"""What the page does to threads. Values arrive as JSON text, which keeps 1.0 and long integers."""

from __future__ import annotations

import asyncio
import json
from typing import Any, Final

from stepwell._engine.questions import is_by_id
from stepwell._operating.reading import Json
from stepwell._operating.steering import Place, Steering
from stepwell._values import Command

_PATIENCE: Final = 2.0
"""Seconds to wait for a run. Refusals come sooner, and later failures show on the thread."""


class Actions:
    def __init__(self, steering: Steering) -> None:
        self._steering = steering
        self._runs: set[asyncio.Task[None]] = set()

    def draft(self, thread: str, at: str, key: str, ns: str = "") -> Json:
        """A key's value as text to edit."""
        _, shown = self._steering.value(Place(thread, ns, at), key)
        return {"text": json.dumps(shown, ensure_ascii=False, indent=2)}

    async def answer(self, thread: str, question: str, answer: str) -> Json:
        if not is_by_id({question: answer}):
            raise ValueError(f"{question!r} is not the id of a question.")
        return await self._start(Place(thread), Command(resume={question: _parse(answer)}))

    async def run(self, thread: str, ns: str = "", at: str = "") -> Json:
        return await self._start(Place(thread, ns, at or None))

    async def edit(
        self, thread: str, at: str, text: str, key: str = "", ns: str = "", as_node: str = ""
    ) -> Json:
        """`text` is the new value of `key`, or with no key an update for the reducers."""
        place, values = Place(thread, ns, at), _parse(text)
        if key:
            values = await asyncio.to_thread(self._steering.replacements, place, {key: values})
        made = await self._steering.update(place, values, as_node or None)
        return {"checkpoint_id": made.checkpoint_id}

    async def _start(self, place: Place, command: Command[Any] | None = None) -> Json:
        """The run outlives the request, and the page."""
        run = asyncio.create_task(self._steering.run(place, command))
        self._runs.add(run)
        run.add_done_callback(self._forget)
        await asyncio.wait([run], timeout=_PATIENCE)
        if run.done():
            run.result()
        return {"running": not run.done()}

    def _forget(self, run: asyncio.Task[None]) -> None:
        self._runs.discard(run)
        if not run.cancelled():
            run.exception()  # It is saved with the thread; asyncio need not log it as well.


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise ValueError(f"That is not JSON: {error}.") from None
