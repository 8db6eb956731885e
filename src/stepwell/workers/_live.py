"""Chunks from inside running nodes, sent to whoever listens at that moment and never stored.

Each is labelled with the checkpoint from which its step runs, so that a reader can put it in its
place among the stored updates. A label with no chunk says only that a step has been committed.
"""

from __future__ import annotations

import base64
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Final, NamedTuple

from stepwell._engine.run import Run
from stepwell._engine.sinks import Sink, path_of
from stepwell.errors import StorageError, UnsavableValueError
from stepwell.workers._runs import Runs, channel_of

_GATHER_SECONDS: Final = 0.02
_PART: Final = 7900
"""A notification holds less than 8,000 bytes."""
_MOST_WAITING: Final = 10_000
_NOTIFY: Final = """
    SELECT count(pg_notify(channel, payload))
    FROM unnest(%(channels)s::text[], %(payloads)s::text[]) AS note (channel, payload)
"""

logger = logging.getLogger("stepwell.workers")


class Chunk(NamedTuple):
    checkpoint_id: str
    mode: str = ""
    ns: Sequence[str] = ()
    data: bytes = b""


class Broadcast(Sink):
    """Watches one run on a worker."""

    def __init__(self, publisher: Publisher, run_id: str, run: Run) -> None:
        # With no LangChain in the process there are no messages, and it may not be installed.
        tokens = ["messages"] if "langchain_core" in sys.modules else []
        super().__init__(["updates", "custom", *tokens], True, "v1")
        self._publisher, self._run_id, self._root = publisher, run_id, run
        self._codec = run.plan.codec(run.saver.limits)
        self._announced = ""
        self.has_chunks = False

    def put(self, run: Run, mode: str, payload: Any, interrupts: Sequence[Any] = ()) -> None:
        if (checkpoint := self._root.checkpoint) is None:
            return
        if mode == "updates":
            if checkpoint.id != self._announced:
                self._announced = checkpoint.id
                self._publisher.add(self._run_id, Chunk(checkpoint.id))
            return
        try:
            data = self._codec.encode(payload, f"a {mode} chunk")
        except UnsavableValueError as error:
            logger.warning("Run %s cannot stream this: %s", self._run_id, error)
        else:
            self.has_chunks = True
            self._publisher.add(self._run_id, Chunk(checkpoint.id, mode, path_of(run), data))


class Publisher:
    """Sends the chunks of all of a worker's runs together, many times a second."""

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._waiting: dict[str, list[Chunk]] = {}
        self._lock, self._sending = threading.Lock(), threading.Lock()
        self._due, self._stopped = threading.Event(), threading.Event()

    def add(self, run_id: str, chunk: Chunk) -> None:
        with self._lock:
            if not self._waiting:
                self._due.set()
            chunks = self._waiting.setdefault(run_id, [])
            if chunks and not chunks[-1].mode:
                chunks[-1] = chunk
            elif len(chunks) < _MOST_WAITING:  # More than that means the database is away.
                chunks.append(chunk)

    def serve(self) -> None:
        while self._due.wait() and not self._stopped.wait(_GATHER_SECONDS):
            self.flush()

    def stop(self) -> None:
        self._stopped.set()
        self._due.set()

    def flush(self) -> None:
        with self._sending:
            with self._lock:
                waiting, self._waiting = self._waiting, {}
                if not self._stopped.is_set():
                    self._due.clear()
            notes = [
                (channel_of(run_id), part)
                for run_id, chunks in waiting.items()
                for part in _split(self._runs.seal(run_id, "live", [[*c] for c in chunks]))
            ]
            if not notes:
                return
            channels, payloads = map(list, zip(*notes, strict=True))
            try:
                self._runs.query(_NOTIFY, channels=channels, payloads=payloads)
            except StorageError as error:
                logger.warning("Live chunks were dropped: %s", error)


def _split(blob: bytes) -> Iterator[str]:
    """Each part starts with how many follow, which also keeps PostgreSQL from merging any."""
    text = base64.b64encode(blob).decode()
    for start in range(0, len(text), _PART):
        yield f"{(len(text) - start - 1) // _PART} {text[start : start + _PART]}"


class Receiver:
    """Puts the parts together again."""

    def __init__(self, runs: Runs, run_id: str) -> None:
        self._runs, self._run_id = runs, run_id
        self._parts: list[str] = []

    def chunks(self, payload: str) -> list[Chunk]:
        following, _, part = payload.partition(" ")
        self._parts.append(part)
        if following != "0":
            return []
        text, self._parts = "".join(self._parts), []
        try:
            found = self._runs.unseal(self._run_id, "live", base64.b64decode(text))
        except (StorageError, ValueError):  # Parts were lost with a connection.
            return []
        return [Chunk(*fields) for fields in found]
