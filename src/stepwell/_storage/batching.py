"""Group commit: requests that arrive while the database is busy go to it together.

Nobody waits for a batch to fill. A blocking caller that finds the way clear does its own work, with
no change of thread; everything else is queued for background threads. Requests about one graph
thread keep their order, and are never in two batches at once.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from stepwell._storage import forks
from stepwell._storage.backend import Claim, Commit, Done
from stepwell.errors import StorageError

Request = Claim | Commit
Run = Callable[[list[Request]], list[Any]]
"""Carries a batch out, and gives each request its result or its exception."""

_LINGER_SECONDS: Final = 2.0
_LARGEST_BATCH: Final = 1024


def _thread_of(request: Request) -> str:
    return request.thread_id if isinstance(request, Claim) else request.lease.thread_id


class Batcher:
    def __init__(self, run: Run, lanes: int) -> None:
        self._run = run
        self._lanes = lanes
        """How many batches may be under way at once."""
        self.reset_after_fork()
        forks.reset_after_fork(self)

    def reset_after_fork(self) -> None:
        # Reentrant, because collecting an abandoned stream may submit a release at any allocation.
        self._lock = threading.RLock()
        self._work = threading.Condition(self._lock)
        self._finished = threading.Condition(self._lock)
        self._queue: list[tuple[str, Request, Done]] = []
        self._in_flight: dict[str, int] = {}
        """Graph threads being written, and by which OS thread."""
        self._running = self._workers = self._idle = self._watchers = 0
        self._waking = False
        """A worker is on its way to the queue."""

    def perform(self, request: Request) -> Any:
        thread_id, me = _thread_of(request), threading.get_ident()
        with self._lock:
            clear = not (
                self._queue or self._running >= self._lanes or thread_id in self._in_flight
            )
            if clear:
                self._running += 1
                self._in_flight[thread_id] = me
            elif self._in_flight.get(thread_id) == me:
                raise StorageError("Nothing else can be saved from inside a transactional task.")
        if clear:
            try:
                result = self._run([request])[0]
            finally:
                self._finish((thread_id,), 1)
        else:
            result = self._wait_for(request)
        if isinstance(result, Exception):
            raise result
        return result

    def _wait_for(self, request: Request) -> Any:
        outcome, arrived = [], threading.Lock()

        def done(result: Any, error: Exception | None) -> None:
            outcome.append(result if error is None else error)
            arrived.release()

        arrived.acquire()
        self.submit(request, done)
        arrived.acquire()
        return outcome[0]

    def submit(self, request: Request, done: Done) -> None:
        with self._lock:
            self._queue.append((_thread_of(request), request, done))
            if not self._waking:
                self._wake()

    @contextmanager
    def exclusive(self, thread_id: str) -> Iterator[None]:
        """Keep batches off a graph thread, once those already asked for are done."""
        with self._lock:
            self._wait_until(
                lambda: (
                    thread_id not in self._in_flight
                    and all(queued[0] != thread_id for queued in self._queue)
                )
            )
            self._in_flight[thread_id] = threading.get_ident()
        try:
            yield
        finally:
            self._finish((thread_id,), 0)

    def drain(self) -> None:
        with self._lock:
            self._wait_until(lambda: not self._queue and not self._running)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self._watchers += 1
        try:
            self._finished.wait_for(condition)
        finally:
            self._watchers -= 1

    def _finish(self, thread_ids: Iterable[str], lanes: int) -> None:
        with self._lock:
            self._running -= lanes
            for thread_id in thread_ids:
                del self._in_flight[thread_id]
            if self._queue:
                self._wake()
            if self._watchers:
                self._finished.notify_all()

    def _wake(self) -> None:
        if self._running >= self._lanes:
            return
        if self._idle:
            self._waking = True
            self._work.notify()
        elif self._workers < self._lanes:
            threading.Thread(target=self._serve, name="stepwell-commit", daemon=True).start()
            self._workers += 1
            self._waking = True

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._lock:
            while not (batch := self._next_batch()):
                self._idle += 1
                woken = self._work.wait(_LINGER_SECONDS)
                self._idle -= 1
                if not woken and not self._queue:
                    self._workers -= 1
                    return False
        try:
            results = self._run([request for _, request, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        self._finish({thread_id for thread_id, _, _ in batch}, 1)
        for (_, _, done), result in zip(batch, results, strict=True):
            try:
                done(None, result) if isinstance(result, Exception) else done(result, None)
            except Exception:  # Such as an event loop that has been closed meanwhile.
                logging.getLogger("stepwell").debug("A commit had nobody to tell", exc_info=True)
        return True

    def _next_batch(self) -> list[tuple[str, Request, Done]]:
        self._waking = False
        if self._running >= self._lanes:
            return []
        queue, self._queue = self._queue, []
        batch: list[tuple[str, Request, Done]] = []
        later = batch.copy()
        for item in queue:
            waits = item[0] in self._in_flight or len(batch) == _LARGEST_BATCH
            (later if waits else batch).append(item)
        self._queue[:0] = later
        if batch:
            self._running += 1
            self._in_flight.update(
                dict.fromkeys((item[0] for item in batch), threading.get_ident())
            )
        return batch
