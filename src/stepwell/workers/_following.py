"""Following a run: its updates from the thread's checkpoints, its live chunks as they are sent."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

from stepwell._engine.chunks import update_of
from stepwell._engine.driver import Driver
from stepwell._engine.questions import to_interrupt
from stepwell._storage.records import TaskRecord
from stepwell.constants import INTERRUPT, START
from stepwell.errors import RunCancelledError, RunFailedError
from stepwell.workers._lineage import Link, has_begun, trace
from stepwell.workers._live import Chunk, Receiver
from stepwell.workers._runs import Outcome, RunRow, runs_of

POLL_SECONDS: Final = 1.0
_GRACE_SECONDS: Final = 0.1
_END: Final = "end"
"""A cursor that sorts after every other."""
_PLACE: Final = r"\.([0-9a-f-]{36}|end)\.([0-9]{1,9})"
"""What follows the run's part of a cursor: a checkpoint, and a count of its step's updates."""


class RunEvent(NamedTuple):
    mode: str
    """`updates`, which are never lost, or `messages` or `custom`, which are only live."""
    data: Any
    """As `graph.stream` gives it in that mode."""
    cursor: str
    """For `stream(after=)`."""
    ns: tuple[str, ...] = ()
    """The subgraph that a live chunk came from."""


def outcome_of(row: RunRow) -> Outcome:
    """Of a run that has ended. Raises unless it has a result."""
    if row.status == "cancelled" or row.outcome is None:
        raise RunCancelledError(f"Run {row.id} was cancelled.")
    if row.status == "error":
        error = row.outcome.error or ""
        raise RunFailedError(f"Run {row.id} on thread {row.thread_id!r} failed: {error}", error)
    return row.outcome


class Inbox:
    """Notifications on their way from the listener's thread to a blocking or async reader."""

    def __init__(self, driver: Driver) -> None:
        self._loop, self._payloads = driver.loop, deque[str]()
        self._arrived: Any = threading.Event()
        if self._loop:
            import asyncio

            self._arrived = asyncio.Event()

    def put(self, payload: str) -> None:
        self._payloads.append(payload)
        if self._loop:
            self._loop.call_soon_threadsafe(self._arrived.set)
        else:
            self._arrived.set()

    def put_unless_live(self, payload: str) -> None:
        if not payload:
            self.put(payload)

    async def take(self, timeout: float) -> list[str]:
        if self._loop:
            import asyncio

            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._arrived.wait()
        else:
            self._arrived.wait(timeout)
        self._arrived.clear()
        return [self._payloads.popleft() for _ in range(len(self._payloads))]


class Follower:
    """Decides what a stream gives next. Whoever drives it does the waiting."""

    ending: RunRow | None = None
    patience = POLL_SECONDS

    def __init__(self, graph: Any, run_id: str, after: str | None) -> None:
        self._label = run_id[:8]  # Another run's cursor would silently skip updates.
        place = re.fullmatch(self._label + _PLACE, str(after))
        if after and not place:
            raise ValueError(f"`after` must be the cursor of an event of this run: {after!r}")
        self._graph, self._run_id, self._runs = graph, run_id, runs_of(graph)
        self._codec = graph.plan.codec(graph.checkpointer.limits)
        self._receiver = Receiver(self._runs, run_id)
        self._cursor = after or ""
        self._at = place[1] if place else ""
        """The newest checkpoint whose step has been given."""
        self._given = int(place[2]) if place else 0
        """How many of that step's updates an earlier stream gave."""
        self._read_to = self._at[:-1]  # Just before it, since more of that step may be due.
        self._ahead: deque[Link] = deque()
        """Read, but held back for live chunks that may be on their way."""
        self._is_cut = False

    def advance(self, payloads: Sequence[str]) -> list[RunEvent]:
        """The events that follow from these notifications; with none, from a look of its own."""
        if not payloads and self.patience == POLL_SECONDS:
            if self._read().has_ended or self._ahead:
                self.patience = _GRACE_SECONDS
            return []
        self.patience = POLL_SECONDS
        events: list[RunEvent] = []
        for payload in payloads:
            for chunk in self._receiver.chunks(payload) if payload else ():
                events += self._live(chunk)
        if not payloads or not all(payloads):
            events += self._catch_up()
        return events

    def _live(self, chunk: Chunk) -> Iterator[RunEvent]:
        if chunk.checkpoint_id > self._read_to:
            self._read()
        yield from self._release(chunk.checkpoint_id)
        if chunk.mode and chunk.checkpoint_id >= self._at:
            data = self._codec.decode(chunk.data)
            yield RunEvent(chunk.mode, data, self._cursor, tuple(chunk.ns))

    def _catch_up(self) -> Iterator[RunEvent]:
        row = self._read()
        yield from self._release(_END)
        if row.has_ended:
            self.ending = row
            if row.status == "interrupted" and row.outcome and self._at != _END:
                asked = tuple(to_interrupt(self._codec, each) for each in row.outcome.questions)
                yield RunEvent("updates", {INTERRUPT: asked}, f"{self._label}.{_END}.1")

    def _read(self) -> RunRow:
        row = self._runs.read(self._run_id)
        last = row.outcome and row.outcome.checkpoint_id
        if not row.has_ended and has_begun(row.standing, row.since):
            last = row.standing.head
        if row.since and last and last > self._read_to and not self._is_cut:
            backend, after = self._graph.checkpointer.backend, max(self._read_to, row.since)
            links, self._is_cut = trace(backend, row.thread_id, row.since, after, last)
            self._ahead += links
            self._read_to = last
        return row

    def _release(self, up_to: str) -> Iterator[RunEvent]:
        while self._ahead and self._ahead[0].id <= up_to:
            link = self._ahead.popleft()
            given, self._at = self._given if link.id == self._at else 0, link.id
            shown = sorted(filter(_is_shown, link.results), key=_order)
            for count, record in enumerate(shown[given:], given + 1):
                self._cursor = f"{self._label}.{link.id}.{count}"
                yield RunEvent("updates", self._update(record), self._cursor)

    def _update(self, record: TaskRecord) -> dict[str, Any]:
        writes = [(key, self._codec.decode(data)) for key, data in record.writes]
        if "/" in record.key:
            return {record.name: writes[0][1]}
        return {record.handler or record.name: update_of(self._graph.plan.everything, writes)}


def _is_shown(record: TaskRecord) -> bool:
    """Calls with a key of their own are a tool node's, which `graph.stream` leaves out too."""
    return record.name != START and not record.key.rpartition("/")[2].startswith("=")


def _order(record: TaskRecord) -> list[tuple[float, str]]:
    """By task, and a task's calls before itself: the same however often the step is read."""
    parts = [(int(part) if part.isdigit() else -1, part) for part in record.key.split("/")]
    return [*parts, (float("inf"), "")]
