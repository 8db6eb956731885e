"""Procrastinate on the saver's connections, which outlast a restart of the server."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from typing import Any

from stepwell.errors import StorageError
from stepwell.workers._runs import RUN_TASK, Runs

try:
    from procrastinate import App, RetryStrategy
except ImportError as missing:
    raise ImportError("Workers need: pip install 'stepwell[workers]'") from missing

from procrastinate.connector import BaseAsyncConnector
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, NotificationCallback, get_channel_for_queues
from psycopg.types.json import Jsonb

__all__ = ["Jobs", "RetryStrategy"]

logger = logging.getLogger("stepwell.workers")


class _Connector(BaseAsyncConnector):
    def __init__(self, runs: Runs, blocking: Callable[..., Awaitable[Any]]) -> None:
        self._runs, self._blocking = runs, blocking

    async def execute_query_all_async(self, query: str, **arguments: Any) -> list[dict[str, Any]]:
        params = {k: Jsonb(v) if isinstance(v, dict) else v for k, v in arguments.items()}
        rows: list[dict[str, Any]] = await self._blocking(self._runs.query, query, **params)
        return rows

    async def execute_query_one_async(self, query: str, **arguments: Any) -> dict[str, Any]:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: str, **arguments: Any) -> None:
        await self.execute_query_all_async(query, **arguments)


class Jobs(JobManager):
    """Left to itself, a Procrastinate worker stops at the first database error."""

    worker_id: int | None = None

    def __init__(self, runs: Runs, blocking: Callable[..., Awaitable[Any]]) -> None:
        super().__init__(_Connector(runs, blocking))
        self._runs = runs
        self._news = asyncio.Event()
        self._is_stale = False
        self.app = App(connector=self.connector)
        self.app.job_manager = self

    def look_again(self) -> None:
        """A job may have become ready."""
        self._is_stale = True
        self._news.set()

    async def listen_for_jobs(
        self, *, on_notification: NotificationCallback, queues: Iterable[str] | None = None
    ) -> None:
        loop = asyncio.get_running_loop()

        def notified(_payload: str) -> None:
            if not self._news.is_set():
                loop.call_soon_threadsafe(self.look_again)

        with ExitStack() as subscriptions:
            for channel in get_channel_for_queues(queues):
                subscriptions.enter_context(self._runs.listener.subscribe(channel, notified))
            while await self._news.wait():
                self._news.clear()
                await on_notification(
                    channel="", notification={"type": "job_inserted", "job_id": 0}
                )

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        # The worker forgets any notification that comes during a fetch.
        self._is_stale, job = True, None
        while self._is_stale and job is None:
            self._is_stale = False
            try:
                job = await super().fetch_job(queues, worker_id)
            except StorageError as error:
                logger.warning("Could not fetch a job: %s", error)
                break
        return job

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        # A run's job goes in the statement that ends the run. By now it may be another worker's.
        if job.task_name != RUN_TASK:
            try:
                await super().finish_job(job, status, delete_job)
            except StorageError as error:
                logger.warning("Could not finish job %s: %s", job.id, error)

    async def defer_periodic_job(
        self, job: Job, periodic_id: str, defer_timestamp: int
    ) -> int | None:
        while True:
            try:
                return await super().defer_periodic_job(job, periodic_id, defer_timestamp)
            except StorageError as error:
                logger.warning("Could not queue the job for %s: %s", periodic_id, error)
                await asyncio.sleep(1)

    async def register_worker(self) -> int:
        self.worker_id = await super().register_worker()
        return self.worker_id

    async def update_heartbeat(self, worker_id: int) -> None:
        """The patrol does it, from a thread that no node can hold up."""

    async def unregister_worker(self, worker_id: int) -> None:
        self.worker_id = None
        await super().unregister_worker(worker_id)
