"""Background runs: `graph.submit` hands a run to the workers that share its PostgreSQL database."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepwell.errors import RunCancelledError, RunFailedError, RunNotFoundError
from stepwell.workers._following import RunEvent
from stepwell.workers._handle import Run
from stepwell.workers._runs import RunStatus
from stepwell.workers._schedule import Schedule
from stepwell.workers._tables import require_procrastinate

if TYPE_CHECKING:
    from stepwell.workers._worker import Worker

__all__ = [
    "Run",
    "RunCancelledError",
    "RunEvent",
    "RunFailedError",
    "RunNotFoundError",
    "RunStatus",
    "Schedule",
    "Worker",
]


def __getattr__(name: str) -> Any:
    if name != "Worker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_procrastinate()
    from stepwell.workers._worker import Worker  # Only a worker needs Procrastinate loaded.

    return Worker
