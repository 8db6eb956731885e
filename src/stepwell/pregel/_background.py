"""Handing runs to workers. All that it takes is imported on first use."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from stepwell._engine.driver import async_driver
from stepwell._values import Config
from stepwell.pregel._base import Settings

if TYPE_CHECKING:
    from stepwell.workers import Run


class Background(Settings):
    def submit(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Any = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Queue a run for a worker. It is durable once this returns.

        An `idempotency_key` that was used before gives the run that it was used for.
        """
        from stepwell.workers._submitting import submit

        return submit(self, input, config, context, idempotency_key)

    async def asubmit(
        self,
        input: Any,
        config: Config | None = None,
        *,
        context: Any = None,
        idempotency_key: str | None = None,
    ) -> Run:
        call = partial(self.submit, input, config, context=context, idempotency_key=idempotency_key)
        return await async_driver().offload(call)

    def get_run(self, run_id: str, *, thread_owner: str | None = None) -> Run:
        """A submitted run, from any process. One on an owned thread needs its `thread_owner`."""
        from stepwell.workers._submitting import get_run

        return get_run(self, run_id, thread_owner)

    async def aget_run(self, run_id: str, *, thread_owner: str | None = None) -> Run:
        call = partial(self.get_run, run_id, thread_owner=thread_owner)
        return await async_driver().offload(call)
