"""A process that serves graphs: its settings, and its life from start to drain."""

from __future__ import annotations

import asyncio
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self

from stepwell._values import Config, Seconds, in_seconds
from stepwell.workers._runs import runs_of
from stepwell.workers._schedule import Schedule
from stepwell.workers._service import Service, Settings

if TYPE_CHECKING:
    from stepwell.pregel import Pregel


class Worker:
    """Executes the submitted runs of some graphs, sync or async, `concurrency` at a time.

    `config` and `context`, each of which may be a function of the thread id, are for threads that
    are woken with no submitted run waiting on them. Idle threads and ended runs are deleted after
    `retention`. A worker that is silent for `takeover_after` loses its runs, and a run that loses
    its worker `max_crashes` times at one step becomes an error.
    """

    def __init__(
        self,
        *graphs: Pregel,
        concurrency: int = 10,
        schedules: Iterable[Schedule] = (),
        config: Config | Callable[[str], Config] | None = None,
        context: Any = None,
        retention: Seconds | None = None,
        takeover_after: Seconds = 10,
        max_crashes: int = 5,
    ) -> None:
        schedules = list(schedules)
        keep = None if retention is None else in_seconds(retention)
        silence = in_seconds(takeover_after)
        if concurrency < 1 or max_crashes < 1:
            raise ValueError("concurrency and max_crashes must be at least 1.")
        if not (silence > 0 and (keep is None or keep > 0)):
            raise ValueError("takeover_after and retention must be longer than 0 seconds.")
        if len({(each.graph.name, each.name) for each in schedules}) < len(schedules):
            raise ValueError("Two schedules of one graph have the same name.")
        served = _by_name([*graphs, *(schedule.graph for schedule in schedules)])
        self._settings = Settings(
            served, schedules, concurrency, config, context, keep, silence, max_crashes
        )
        self._stop_asked = threading.Event()
        self._service: Service | None = None
        self._ended: Future[None] | None = None

    def run(self) -> None:
        """Serve until `stop()`, SIGTERM or SIGINT, then drain. A second signal ends the process."""
        with self._stopping_on_signals():
            asyncio.run(self.arun())

    async def arun(self) -> None:
        """Serve on the running event loop until `stop()` or cancellation, then drain."""
        if self._service:
            raise RuntimeError("This worker is already running.")
        graphs = self._settings.graphs.values()
        runs, *_ = await asyncio.to_thread(list, map(runs_of, graphs))
        self._service = Service(runs, self._settings)
        try:
            if not self._stop_asked.is_set():
                await self._service.serve()
        finally:
            self._service = None
            self._stop_asked.clear()

    def stop(self) -> None:
        """Have each run stop at its next step, for another worker to continue. Does not wait."""
        self._stop_asked.set()
        if service := self._service:
            with suppress(RuntimeError):  # Its loop has just closed.
                service.loop.call_soon_threadsafe(service.stop)

    def __enter__(self) -> Self:
        """Serve from a thread of this process until the block ends."""
        for graph in self._settings.graphs.values():
            runs_of(graph)
        ended = self._ended = Future()

        def serve() -> None:
            try:
                ended.set_result(asyncio.run(self.arun()))
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=serve, name="stepwell-worker", daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._ended
        self.stop()
        try:
            self._ended.result()
        finally:
            self._stop_asked.clear()

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()

        def on_signal(*_: object) -> None:
            for number in numbers:
                signal.signal(number, signal.SIG_DFL)
            self.stop()

        before = {number: signal.signal(number, on_signal) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _by_name(graphs: list[Pregel]) -> dict[str, Pregel]:
    if not graphs:
        raise ValueError("A worker needs at least one graph or schedule.")
    served: dict[str, Pregel] = {}
    for graph in graphs:
        if not hasattr(graph, "plan"):
            raise TypeError(f"A worker serves compiled graphs, not a {type(graph).__name__}.")
        if served.setdefault(graph.name, graph).plan is not graph.plan:
            raise ValueError(
                f"Two graphs are named {graph.name!r}, and runs find their graph by name. Give "
                "each its own with compile(name=...)."
            )
    backends = [getattr(graph.checkpointer, "backend", None) for graph in graphs]
    if len({backend.identity for backend in backends if backend}) > 1:
        raise ValueError("A worker's graphs must share one database. Start a worker for each.")
    return served
