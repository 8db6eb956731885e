"""A worker at work: Procrastinate delivers the jobs, and this gives each its meaning."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Final, NamedTuple

from stepwell._storage import upkeep
from stepwell._storage.backend import ThreadFilter
from stepwell._values import Config
from stepwell.errors import StorageError
from stepwell.workers._attempt import Attempt
from stepwell.workers._jobs import Jobs, RetryStrategy
from stepwell.workers._live import Publisher
from stepwell.workers._patrol import Patrol
from stepwell.workers._runs import RUN_TASK, Runs, Turn, queue_of
from stepwell.workers._schedule import Schedule
from stepwell.workers._together import Together

_POLL_SECONDS: Final = 0.5
_NEVER: Final = 1e9
_DATABASE_THREADS: Final = 4


class Settings(NamedTuple):
    graphs: Mapping[str, Any]
    schedules: Sequence[Schedule]
    concurrency: int
    config: Any
    context: Any
    retention: float | None
    takeover_after: float
    max_crashes: int


class Service:
    is_stopping = False
    _fetching: asyncio.Task[None] | None = None

    def __init__(self, runs: Runs, settings: Settings) -> None:
        self.runs, self._settings, self.max_crashes = runs, settings, settings.max_crashes
        self.loop = asyncio.get_running_loop()
        self.attempts: set[Attempt] = set()
        self.publisher = Publisher(runs)
        # Apart from the threads that nodes run in, which may all be taken.
        self._threads = ThreadPoolExecutor(_DATABASE_THREADS, "stepwell-jobs")
        self._start = Together(partial(self.blocking, runs.start))
        self.begin = Together(partial(self.blocking, runs.begin))
        self.end = Together(partial(self.blocking, runs.end))
        self._jobs = Jobs(runs, self.blocking, settings.concurrency)
        self._graph_of = {queue_of(name): graph for name, graph in settings.graphs.items()}
        self._queues = list(self._graph_of)
        self._jobs.app.task(name=RUN_TASK, pass_context=True)(self._run)
        for schedule in settings.schedules:
            name = f"schedule {schedule.name!r} of {schedule.graph.name!r}"
            self._add_periodic(name, schedule.cron, schedule.submit)
        for name in settings.graphs if settings.retention else ():
            self._add_periodic(f"retention of {name!r}", "* * * * *", partial(self._expire, name))
        self._patrol = Patrol(runs, settings.graphs, self._queues, settings.takeover_after)

    def blocking(self, function: Callable[..., Any], *args: Any, **kw: Any) -> Awaitable[Any]:
        return self.loop.run_in_executor(self._threads, partial(function, *args, **kw))

    def settings_for(self, thread_id: str) -> tuple[Config | None, Any]:
        given = self._settings.config, self._settings.context
        config, context = (each(thread_id) if callable(each) else each for each in given)
        return config, context

    async def serve(self) -> None:
        for target in (self.publisher.serve, partial(self._patrol.serve, self._round)):
            threading.Thread(target=target, name="stepwell-worker", daemon=True).start()
        fetching = self._fetching = asyncio.create_task(
            self._jobs.app.run_worker_async(
                queues=self._queues,
                concurrency=self._settings.concurrency,
                fetch_job_polling_interval=_POLL_SECONDS,
                abort_job_polling_interval=_NEVER,
                stalled_worker_timeout=3 * max(10, self._settings.takeover_after),
                delete_jobs="always",
                install_signal_handlers=False,
            )
        )
        try:
            await asyncio.wait([fetching])
        finally:
            try:
                self.stop()
                with suppress(asyncio.CancelledError):
                    await fetching
            finally:
                self._patrol.stop()
                self.publisher.stop()
                self._threads.shutdown(wait=False)

    def stop(self) -> None:
        if not self.is_stopping:
            self.is_stopping = True
            for attempt in self.attempts:
                attempt.control.request_drain()
            if self._fetching:
                self._fetching.cancel()  # Procrastinate then waits for the jobs under way.

    # Jobs

    async def _run(self, context: Any, run_id: str) -> None:
        job = context.job
        turn = Turn(run_id, os.urandom(8).hex(), job.id, job.attempts)
        if started := await self._start(turn):
            await Attempt(self, self._graph_of[job.queue], turn, started).perform()

    def _add_periodic(self, name: str, cron: str, work: Callable[[int], None]) -> None:
        """With a queue of its own, since other workers of the same graph may not have it."""

        async def task(timestamp: int) -> None:
            await asyncio.to_thread(work, timestamp)

        queue, app = queue_of(name), self._jobs.app
        self._queues.append(queue)
        retry = RetryStrategy(max_attempts=10, wait=5, retry_exceptions=[StorageError])
        app.periodic(cron=cron)(app.task(name=queue, queue=queue, lock=queue, retry=retry)(task))

    def _expire(self, graph: str, _timestamp: int) -> None:
        assert self._settings.retention
        backend = self._settings.graphs[graph].checkpointer.backend
        before = backend.now() - self._settings.retention
        upkeep.expire(backend, ThreadFilter(["idle"], graph, updated_before=before))
        self.runs.expire(graph, before)

    # In the patrol's thread

    def _round(self) -> None:
        worker_id = self._jobs.worker_id
        if worker_id is not None and self._patrol.sweep(worker_id, self._jobs.under_way.copy()):
            self.loop.call_soon_threadsafe(self._jobs.look_again)
        if attempts := self.attempts.copy():
            cancelling = self.runs.attempts([attempt.turn.id for attempt in attempts])
            for attempt in attempts:
                if attempt.turn.attempt not in cancelling:
                    attempt.control.request_drain("takeover")
                elif cancelling[attempt.turn.attempt]:
                    self.loop.call_soon_threadsafe(attempt.cancel)
