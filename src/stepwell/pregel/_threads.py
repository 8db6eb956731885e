"""Reading, editing and recovering a compiled graph's threads."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from stepwell._engine.configs import merge_configs
from stepwell._engine.driver import BLOCKING, Driver, async_driver, finish
from stepwell._engine.scope import scope_in
from stepwell._values import Config, ConfigLike, StateSnapshot, StateUpdate
from stepwell.pregel._base import Settings

if TYPE_CHECKING:
    from stepwell._engine.recovery import Recovery, ThreadProblem
    from stepwell._engine.snapshots import ThreadReader
    from stepwell.checkpoint.base import BaseCheckpointSaver

_PerThread = ConfigLike | Callable[[str], ConfigLike] | None
_Supersteps = Sequence[Sequence[StateUpdate]]


class ThreadAccess(Settings):
    def _saver(self, config: ConfigLike | None = None) -> BaseCheckpointSaver[Any]:
        scope = scope_in(config)
        for saver in (scope.run.saver if scope else None, self.checkpointer):
            if saver is not None and not isinstance(saver, bool):
                return saver  # type: ignore[no-any-return]
        raise ValueError("No checkpointer set: use compile(checkpointer=...) to keep threads.")

    def _reader(self, config: ConfigLike) -> ThreadReader:
        from stepwell._engine.snapshots import ThreadReader

        return ThreadReader(self, self._saver(config), merge_configs(self.config, config))  # type: ignore[arg-type]

    def get_state(self, config: ConfigLike, *, subgraphs: bool = False) -> StateSnapshot:
        """The thread now, or at `configurable["checkpoint_id"]`."""
        return self._reader(config).state(dict(config), subgraphs)

    async def aget_state(self, config: ConfigLike, *, subgraphs: bool = False) -> StateSnapshot:
        read = partial(self.get_state, config, subgraphs=subgraphs)
        return await async_driver().read(self._saver(config).backend, read)

    def get_state_history(
        self,
        config: ConfigLike,
        *,
        filter: Mapping[str, Any] | None = None,
        before: ConfigLike | None = None,
        limit: int | None = None,
    ) -> Iterator[StateSnapshot]:
        """The thread's checkpoints, newest first, read as they are asked for."""
        yield from self._reader(config).history(filter, dict(before or {}), limit)

    async def aget_state_history(
        self,
        config: ConfigLike,
        *,
        filter: Mapping[str, Any] | None = None,
        before: ConfigLike | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[StateSnapshot]:
        history = self.get_state_history(config, filter=filter, before=before, limit=limit)
        backend, size = self._saver(config).backend, 2

        def next_page() -> list[StateSnapshot]:
            return list(islice(history, size))

        while page := await async_driver().read(backend, next_page):
            for snapshot in page:
                yield snapshot
            size = min(size * 2, 32)

    def update_state(
        self,
        config: ConfigLike,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> Config:
        """Write `values` as if `as_node` had returned them. Gives the new checkpoint's config."""
        return self.bulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    async def aupdate_state(
        self,
        config: ConfigLike,
        values: Any,
        as_node: str | None = None,
        task_id: str | None = None,
    ) -> Config:
        return await self.abulk_update_state(config, [[StateUpdate(values, as_node, task_id)]])

    def bulk_update_state(self, config: ConfigLike, supersteps: _Supersteps) -> Config:
        """Add one checkpoint for each list of updates: all of them, or none."""
        return finish(self._edit(BLOCKING, config, supersteps))

    async def abulk_update_state(self, config: ConfigLike, supersteps: _Supersteps) -> Config:
        return await self._edit(async_driver(), config, supersteps)

    async def _edit(self, driver: Driver, config: ConfigLike, supersteps: _Supersteps) -> Config:
        from stepwell._engine.edits import edit_thread

        merged = merge_configs(self.config, config)
        return await edit_thread(self, self._saver(config), driver, merged, supersteps)  # type: ignore[arg-type]

    def recover(
        self,
        config: _PerThread = None,
        *,
        context: Any = None,
        max_tries: int = 3,
        max_concurrency: int = 1,
    ) -> list[Recovery]:
        """Resume this graph's crashed threads, and those whose sleep or question has timed out.

        `config` and `context` may each be a function of the thread id.
        """
        return finish(self._recover(BLOCKING, config, context, max_tries, max_concurrency))

    async def arecover(
        self,
        config: _PerThread = None,
        *,
        context: Any = None,
        max_tries: int = 3,
        max_concurrency: int = 1,
    ) -> list[Recovery]:
        return await self._recover(async_driver(), config, context, max_tries, max_concurrency)

    async def _recover(self, driver: Driver, *settings: Any) -> list[Recovery]:
        from stepwell._engine.recovery import recover

        return await recover(self, self._saver(), driver, *settings)  # type: ignore[arg-type]

    def check_threads(self) -> list[ThreadProblem]:
        """The unfinished threads of this graph's name that this code could not resume."""
        from stepwell._engine.recovery import check_threads

        return list(check_threads(self, self._saver()))  # type: ignore[arg-type]

    async def acheck_threads(self) -> list[ThreadProblem]:
        return await async_driver().read(self._saver().backend, self.check_threads)
