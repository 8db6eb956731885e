"""Procrastinate on the saver's connections, which outlast a restart of the server."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, suppress
from typing import Any, Final

from procrastinate import App, RetryStrategy
from procrastinate.connector import BaseAsyncConnector
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager, NotificationCallback, get_channel_for_queues
from psycopg.types.json import Jsonb

from stepwell.errors import StorageError
from stepwell.workers._runs import RUN_TASK, Runs

__all__ = ["Jobs", "RetryStrategy"]

_MOST_AT_ONCE: Final = 16

# Procrastinate's own fetch, for as many jobs as there is room for. A queue changes faster than its
# statistics, and misled by them the planner sorts the whole backlog for each job. The commit need
# not be flushed: an attempt checks that its job is still its own.
_FETCH: Final = """
    WITH RECURSIVE fetched (job, count) AS (
        SELECT procrastinate_fetch_job_v2(%(queues)s::varchar[], %(worker_id)s), 1 FROM (
            SELECT count(set_config(name, 'off', true)) FROM unnest(ARRAY[
                'enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'enable_hashjoin',
                'enable_mergejoin', 'enable_material', 'jit', 'synchronous_commit'
            ]) AS name
        ) AS settings WHERE count > 0
        UNION ALL
        SELECT procrastinate_fetch_job_v2(%(queues)s::varchar[], %(worker_id)s), count + 1
        FROM fetched WHERE (job).id IS NOT NULL AND count < %(room)s
    ) SELECT (job).* FROM fetched WHERE (job).id IS NOT NULL
"""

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

    def __init__(
        self, runs: Runs, blocking: Callable[..., Awaitable[Any]], concurrency: int
    ) -> None:
        super().__init__(_Connector(runs, blocking))
        self._runs, self._concurrency = runs, concurrency
        self._fetched: deque[Job] = deque()
        self.under_way: list[int] = []
        self._news = asyncio.Event()
        self.app = App(connector=self.connector)
        self.app.job_manager = self

    def look_again(self) -> None:
        """A job may have become ready."""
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
        if not self._fetched:
            room = min(max(1, self._concurrency - len(self.under_way)), _MOST_AT_ONCE)
            try:
                rows = await self.connector.execute_query_all_async(
                    _FETCH, queues=queues, worker_id=worker_id, room=room
                )
            except StorageError as error:
                logger.warning("Could not fetch a job: %s", error)
                return None
            self._fetched += map(Job.from_row, rows)
            self.under_way += [row["id"] for row in rows]
        return self._fetched.popleft() if self._fetched else None

    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        self._let_go(job)
        # A run's job goes in the statement that ends the run. By now it may be another worker's.
        if job.task_name != RUN_TASK:
            with suppress(StorageError):
                await super().finish_job(job, status, delete_job)

    async def retry_job(self, job: Job, *args: Any, **kwargs: Any) -> None:
        self._let_go(job)
        with suppress(StorageError):  # The patrol finds a job that nobody attends to.
            await super().retry_job(job, *args, **kwargs)

    def _let_go(self, job: Job) -> None:
        assert job.id
        self.under_way.remove(job.id)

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
