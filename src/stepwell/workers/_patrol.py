"""A worker's rounds: show that it lives, free the jobs of those that do not, and meet deadlines.

They run in a thread and not as periodic tasks, which would wait for a free slot like any job.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Collection
from time import monotonic
from typing import Final

from stepwell.errors import StorageError
from stepwell.workers._runs import CANCEL_CHANNEL, Runs
from stepwell.workers._submitting import Request, new_run_id

_WOKEN_PER_ROUND: Final = 1000

# The row is made again if another worker has pruned it while this one was frozen.
_HEARTBEAT: Final = """
    INSERT INTO procrastinate_workers (id) OVERRIDING SYSTEM VALUE VALUES (%(worker)s)
    ON CONFLICT (id) DO UPDATE SET last_heartbeat = now()
"""
_UNATTENDED: Final = """
    SELECT j.id, attempts, worker_id IS NOT DISTINCT FROM %(worker)s AS is_own
    FROM procrastinate_jobs j LEFT JOIN procrastinate_workers w ON w.id = worker_id
    WHERE status = 'doing' AND queue_name = ANY (%(queues)s) AND CASE worker_id
        WHEN %(worker)s THEN j.id <> ALL (%(busy)s::bigint[])
        ELSE coalesce(last_heartbeat < now() - make_interval(secs => %(silence)s), true) END
    ORDER BY j.id
"""

logger = logging.getLogger("stepwell.workers")


class Patrol:
    def __init__(
        self, runs: Runs, graphs: Collection[str], queues: list[str], takeover_after: float
    ) -> None:
        self._runs, self._graphs, self._queues = runs, graphs, queues
        self._silence, self._interval = takeover_after, min(1.0, takeover_after / 5)
        self._due, self._is_stopped = threading.Event(), False
        self._forgotten: set[tuple[int, int]] = set()
        self._last_beat, self._in_touch_since = monotonic(), -self._silence
        self._next_sweep = 0.0

    def serve(self, round: Callable[[], None]) -> None:
        """Call `round` again and again, and at once when a run is cancelled."""
        with self._runs.listener.subscribe(CANCEL_CHANNEL, lambda _: self._due.set()):
            while not self._is_stopped:
                try:
                    round()
                except StorageError as error:
                    logger.warning("The worker is out of touch with the database: %s", error)
                except Exception:
                    logger.exception("The worker's round failed")
                self._due.wait(self._interval)
                self._due.clear()

    def stop(self) -> None:
        self._is_stopped = True
        self._due.set()

    def sweep(self, worker_id: int, busy_jobs: Collection[int]) -> bool:
        """Whether a job has been put back in the queue."""
        if monotonic() < self._next_sweep:
            return False
        self._runs.query(_HEARTBEAT, worker=worker_id)
        now = monotonic()
        if now - self._last_beat > self._silence / 2:
            self._in_touch_since = now
        self._last_beat, self._next_sweep = now, now + self._interval / 2
        for graph in self._graphs:
            self._wake(graph)
        # After an outage every worker looks dead, until it has had time to beat again.
        return now - self._in_touch_since > 2 * self._interval and self._free(worker_id, busy_jobs)

    def _free(self, worker_id: int, busy_jobs: Collection[int]) -> bool:
        """Requeue dead workers' jobs, and own ones that were lost with a connection."""
        found = self._runs.query(
            _UNATTENDED,
            worker=worker_id,
            queues=self._queues,
            busy=list(busy_jobs),
            silence=self._silence,
        )
        # An own job may just have been fetched, so it has to be seen twice.
        earlier, self._forgotten, any_freed = self._forgotten, set(), False
        for row in found:
            delivery = row["id"], row["attempts"]
            if row["is_own"] and delivery not in earlier:
                self._forgotten.add(delivery)
            elif self._runs.requeue(*delivery):
                logger.info("Job %s has lost its worker, and is queued again", row["id"])
                any_freed = True
        return any_freed

    def _wake(self, graph: str) -> None:
        self._runs.wake(graph, _WOKEN_PER_ROUND)
        give_up = monotonic() + self._interval  # The next heartbeat must not wait for a backlog.
        for thread in self._runs.due_threads(graph, _WOKEN_PER_ROUND):
            request = Request(wake_at=thread.pop("wake_at"))
            self._runs.add(new_run_id(), graph, [*request], **thread)
            if monotonic() > give_up:
                break
