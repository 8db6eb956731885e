"""Worker threads that are reused, and woken only as fast as they are needed."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue

Job = Callable[[], object]

_IDLE_SECONDS = 30
_idle: list[SimpleQueue[Job]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def spawn(job: Job) -> None:
    """Run `job`, which must not raise, on a thread of its own."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="stepwell", daemon=True).start()
    inbox.put(job)


def _serve(inbox: SimpleQueue[Job]) -> None:
    while True:
        try:
            job = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # Someone has just taken this thread, and a job is on its way.
                continue
            return
        job()
        del job
        _idle.append(inbox)


class Lane:
    """Runs jobs on at most `limit` threads.

    A worker that takes a job wakes one more. The next gets to run only when this one waits, so
    jobs that block each get a thread, while a thousand quick ones share one or two.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: deque[Job] = deque()
        self._lock = threading.Lock()
        self._workers = 0
        self._waking = False

    def add(self, jobs: Iterable[Job]) -> None:
        self._jobs.extend(jobs)
        self._wake()

    def _wake(self) -> None:
        with self._lock:
            if self._waking or self._workers >= self._limit or not self._jobs:
                return
            self._waking = True
            self._workers += 1
        spawn(self._work)

    def _work(self) -> None:
        self._waking = False
        jobs = self._jobs
        while True:
            try:
                job = jobs.popleft()
            except IndexError:
                with self._lock:
                    if not jobs:
                        self._workers -= 1
                        return
                continue
            if jobs and not self._waking:
                self._wake()
            job()
