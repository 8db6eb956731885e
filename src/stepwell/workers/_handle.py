"""A submitted run, as its caller holds it."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterator
from time import monotonic
from typing import Any

from stepwell._engine.branching import folded
from stepwell._engine.driver import BLOCKING, Driver, async_driver, finish
from stepwell._engine.questions import to_interrupt
from stepwell._engine.state import current_encoding, decode_state
from stepwell._storage import history
from stepwell._values import Seconds, in_seconds
from stepwell.constants import INTERRUPT
from stepwell.errors import RunNotFoundError
from stepwell.workers._following import POLL_SECONDS, Follower, Inbox, RunEvent, outcome_of
from stepwell.workers._runs import RunRow, RunStatus, channel_of, runs_of


class Run:
    """Holds no connection and no state: every call asks the database."""

    def __init__(self, graph: Any, id: str, thread_id: str) -> None:
        self.id, self.thread_id = id, thread_id
        self._graph, self._runs = graph, runs_of(graph)

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, thread_id={self.thread_id!r})"

    def status(self) -> RunStatus:
        """`queued`, `running` or `sleeping`, and at last one of the other four."""
        return self._read().status

    async def astatus(self) -> RunStatus:
        return await async_driver().offload(self.status)

    def result(self, timeout: Seconds | None = None) -> Any:
        """Wait until the run ends, and give what `invoke` would have.

        Raises `RunFailedError`, `RunCancelledError`, or `TimeoutError`, after which it goes on.
        """
        return finish(self._result(BLOCKING, timeout))

    async def aresult(self, timeout: Seconds | None = None) -> Any:
        return await self._result(async_driver(), timeout)

    def cancel(self) -> bool:
        """Stop the run, keeping its finished steps. False if it had already ended."""
        return self._runs.cancel(self.id)

    async def acancel(self) -> bool:
        return await async_driver().offload(self.cancel)

    def stream(self, after: str | None = None) -> Iterator[RunEvent]:
        """Every finished step's updates once and in order, and live chunks between them.

        `after` is the `cursor` of the last event already seen. Ends as `result` does.
        """
        follower, inbox = Follower(self._graph, self.id, after), Inbox(BLOCKING)
        with self._runs.listener.subscribe(channel_of(self.id), inbox.put):
            while follower.ending is None:
                yield from follower.advance(finish(inbox.take(follower.patience)))
        outcome_of(follower.ending)

    async def astream(self, after: str | None = None) -> AsyncIterator[RunEvent]:
        driver = async_driver()
        follower, inbox = Follower(self._graph, self.id, after), Inbox(driver)
        with self._runs.listener.subscribe(channel_of(self.id), inbox.put):
            while follower.ending is None:
                payloads = await inbox.take(follower.patience)
                for event in await driver.offload(follower.advance, payloads):
                    yield event
        outcome_of(follower.ending)

    def _read(self) -> RunRow:
        return self._runs.read(self.id)

    async def _result(self, driver: Driver, timeout: Seconds | None) -> Any:
        seconds = math.inf if timeout is None else in_seconds(timeout)
        give_up, inbox = monotonic() + seconds, Inbox(driver)
        row = await driver.offload(self._read)
        if not row.has_ended:
            with self._runs.listener.subscribe(channel_of(self.id), inbox.put_unless_live):
                while not row.has_ended:
                    if not (left := give_up - monotonic()) > 0:
                        raise TimeoutError(
                            f"Run {self.id} is still {row.status} after {seconds:g} s."
                            + " Is a worker serving its graph?" * (row.status == "queued")
                        )
                    await inbox.take(min(left, POLL_SECONDS))
                    row = await driver.offload(self._read)
        return await driver.offload(self._output, row)

    def _output(self, row: RunRow) -> Any:
        outcome, plan, saver = outcome_of(row), self._graph.plan, self._graph.checkpointer
        codec = plan.codec(saver.limits)
        checkpoint = history.load(saver.backend, row.thread_id, "", outcome.checkpoint_id)
        if checkpoint is None:
            raise RunNotFoundError(
                f"The checkpoint at which run {self.id} ended has been pruned from thread "
                f"{row.thread_id!r}. get_state() gives the thread's present state."
            )
        values = decode_state(plan, codec, current_encoding(plan, codec, checkpoint), {})
        if outcome.finished_tasks:
            checkpoint.records = {key: checkpoint.records[key] for key in outcome.finished_tasks}
            values = folded(plan, codec, checkpoint, values) or values
        output = plan.output.pick(values)
        if not outcome.questions:
            return output
        state = output if isinstance(output, dict) and plan.collect is None else {}
        return {**state, INTERRUPT: [to_interrupt(codec, asked) for asked in outcome.questions]}
