"""One worker's attempt at one run, from the delivery of its job to the record of how it went."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Final, Protocol

from stepwell._engine import questions
from stepwell._engine.branching import finished_records
from stepwell._engine.configs import merge_configs
from stepwell._engine.driver import async_driver
from stepwell._engine.lifecycle import run_graph
from stepwell._engine.run import Options, Run
from stepwell._runtime import RunControl
from stepwell._storage.backend import Busy, Summary
from stepwell._storage.database import Unreachable
from stepwell._storage.leases import HeldLease
from stepwell._storage.records import Checkpoint, Question
from stepwell._values import Config
from stepwell.errors import GraphDrained, ThreadBusyError, ThreadConflictError
from stepwell.workers._lineage import MARK, has_begun, trace
from stepwell.workers._live import Broadcast, Publisher
from stepwell.workers._runs import Outcome, Runs, RunStatus, Started, Turn
from stepwell.workers._submitting import Request, asking
from stepwell.workers._together import Together

_LEASE_WAIT_SECONDS: Final = 3.0
"""After that, a run whose thread is busy makes room for others."""
_RETRY_SECONDS: Final = 1.0
_SUSPECT_CRASHES: Final = 2
_REPLAY_KEYS: Final = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")

logger = logging.getLogger("stepwell.workers")


class Host(Protocol):
    """What an attempt needs of its worker."""

    runs: Runs
    publisher: Publisher
    max_crashes: int
    attempts: set[Attempt]
    is_stopping: bool
    begin: Together[tuple[Turn, str | None], bool | None]
    end: Together[tuple[Turn, Outcome, bool], Any]

    def blocking(self, function: Callable[..., Any], *args: Any, **kw: Any) -> Awaitable[Any]: ...
    def settings_for(self, thread_id: str) -> tuple[Config | None, Any]: ...


class _Settled(Exception):
    """It is clear how the run ends, with no step left to run."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class _NotNow(Exception):
    """The run is another attempt's, or a later one's."""


class Attempt:
    run: Run | None = None
    _has_begun = False
    """The run's input had been committed when the thread was claimed."""
    _request = Request()
    _verdict: Outcome | None = None
    """Set if the run must end without another step."""
    _task: asyncio.Task[Any] | None = None

    def __init__(self, host: Host, graph: Any, turn: Turn, started: Started) -> None:
        self.host, self.graph, self.turn, self.started = host, graph, turn, started
        self.control = RunControl()
        self.is_cancelled = started.cancelling
        self._broadcast: Broadcast | None = None

    def cancel(self) -> None:
        was_cancelled, self.is_cancelled = self.is_cancelled, True
        if self.run and self._task and not was_cancelled:
            self.run.status_if_stopped = "interrupted"
            self.control.request_drain("cancelled")
            if not self.run.is_opening:
                self._task.cancel()

    async def perform(self) -> None:
        host, crashes = self.host, self.started.crashes
        if crashes >= host.max_crashes:
            lost = RuntimeError(f"The run's worker died or lost it {crashes} times at one step")
            self._verdict = Outcome("error", error=repr(lost))
        elif crashes >= _SUSPECT_CRASHES and any(
            other.started.crashes >= _SUSPECT_CRASHES for other in host.attempts
        ):
            # Runs that died together are tried apart, so that only the guilty one is given up.
            await host.blocking(host.runs.hand_back, self.turn, _RETRY_SECONDS)
            return
        if host.is_stopping:
            await host.blocking(host.runs.hand_back, self.turn, 0.0)
            return
        host.attempts.add(self)
        try:
            error = await self._execute_in_task()
            if error and not isinstance(error, Exception | asyncio.CancelledError):
                # The engine takes a node's SystemExit for the end of the process, and leaves the
                # thread to be recovered. Here the process lives on, and the run has just failed.
                self._verdict = Outcome("error", error=repr(error))
                error = await self._execute_in_task()
            await self._record(error)
        finally:
            host.attempts.discard(self)
            self.run = self._task = self._broadcast = None

    async def _execute_in_task(self) -> BaseException | None:
        task = self._task = asyncio.create_task(self._execute())
        await asyncio.wait([task])
        return asyncio.CancelledError() if task.cancelled() else task.result()

    async def _execute(self) -> BaseException | None:
        try:
            input, config, context = self._call()
            place = {
                "thread_id": config["configurable"].get("thread_id", self.started.thread_id),
                "thread_owner": self.started.owner,
                "multitask_strategy": "enqueue",
                "multitask_timeout": _LEASE_WAIT_SECONDS,
            }
            options = Options(context, control=self.control, on_claim=self._claimed)
            config = merge_configs(config, {"configurable": place})
            run = self.run = Run(self.graph, async_driver(), config, options)
            run.run_id = run.run_id or self.turn.id
            run.status_if_stopped = "busy"
            self._broadcast = Broadcast(self.host.publisher, self.turn.id, run)
            run.watch(self._broadcast)
            await run_graph(run, input)
        except BaseException as error:  # A node's SystemExit must not end the other runs.
            return error
        return None

    def _call(self) -> tuple[Any, Config, Any]:
        if self._verdict or self.is_cancelled:
            return None, merge_configs(), None
        request = Request(*self.host.runs.unseal(self.turn.id, "request", self.started.request))
        self._request = request
        if request.input and request.config and request.context:
            decode = self.graph.plan.codec(self.graph.checkpointer.limits).decode
            return decode(request.input), decode(request.config), decode(request.context)
        config, context = self.host.settings_for(self.started.thread_id)
        config = merge_configs(config, {"configurable": {"thread_id": self.started.thread_id}})
        return None, config, context

    # With the thread's lease

    async def _claimed(self, run: Run, head: Checkpoint | None, input: Any) -> Any:
        session = run.session
        assert session and isinstance(session.lease, HeldLease)
        standing, runs = session.lease.standing, self.host.runs
        self._has_begun = has_begun(standing, self.started.since)
        slept = runs.outcome(self.turn.id, self.started.outcome)
        since = self.started.since if self._has_begun or slept else session.new_id()
        # A worker that was frozen until now must not give the input a second time.
        is_cancelled = await self.host.begin((self.turn, since))
        if is_cancelled is None:
            raise _NotNow
        self.started = self.started._replace(since=since)
        if is_cancelled or self.is_cancelled:
            self._verdict = Outcome("cancelled")
        if self._has_begun:
            assert head and since and standing.summary
            await self._take_over(run, head, standing.summary, since, slept)
            for key in _REPLAY_KEYS:
                run.config["configurable"].pop(key, None)
            return None
        if slept:
            raise _Settled(slept._replace(status="interrupted"))
        if self._verdict:
            raise _Settled(self._verdict)
        if self._request.wake_at is not None:
            self._check_deadline(head, standing.summary)
        if (on_arrival := self._request.on_arrival) is not None:
            seen = Summary("interrupted", "", (), [Question(id, b"") for id in on_arrival[1]])
            session.seen_on_arrival = None if on_arrival == asking(standing) else Busy(seen)
        session.metadata = {**(session.metadata or {}), MARK: since}
        return input

    def _check_deadline(self, head: Checkpoint | None, summary: Summary | None) -> None:
        if not (head and summary and summary.status in ("sleeping", "interrupted")) or (
            summary.wake_at != self._request.wake_at
        ):
            raise _Settled(Outcome("cancelled"))
        if not questions.expire(head):  # This machine's clock is behind the server's.
            raise _NotNow

    async def _take_over(
        self, run: Run, head: Checkpoint, summary: Summary, since: str, slept: Outcome | None
    ) -> None:
        """Return only if the run is to go on from the thread's head."""
        assert run.session
        backend, thread_id = run.session.backend, run.session.thread_id
        links, is_cut = await self.host.blocking(trace, backend, thread_id, since, since, head.id)
        if is_cut:
            raise _Settled(_overtaken(links[-1][:2] if links else None, slept))
        is_woken = slept is not None and summary.status == "sleeping"
        if not (is_woken or _is_cut_short(run, head, summary)):
            raise _Settled(_outcome(head, summary))
        if verdict := self._verdict:
            ending = summary._replace(status="error" if verdict.error else "interrupted")
            await run.session.give_up(
                run.driver, ending._replace(error=verdict.error, wake_at=None)
            )
            raise _Settled(verdict._replace(checkpoint_id=head.id))

    # Afterwards

    async def _record(self, error: BaseException | None) -> None:
        host, run = self.host, self.run
        if (outcome := self._outcome(error)) is None:
            await host.blocking(self._hand_back, error)
            return
        if outcome.checkpoint_id is None and self.started.since and not isinstance(error, _Settled):
            outcome = outcome._replace(checkpoint_id=await host.blocking(self._last_known))
        if self._broadcast and self._broadcast.has_chunks:
            await host.blocking(host.publisher.flush)
        has_written = self._has_begun or bool(run and not run.is_opening)
        await host.end((self.turn, outcome, has_written))
        logger.log(
            logging.ERROR if outcome.error else logging.INFO,
            "Run %s on thread %r: %s",
            *(self.turn.id, self.started.thread_id, outcome.error or outcome.status),
            exc_info=error if outcome.error and not isinstance(error, _Settled) else None,
        )

    def _hand_back(self, error: BaseException | None) -> None:
        runs = self.host.runs
        if isinstance(error, GraphDrained) and self.control.drain_requested:
            runs.hand_back(self.turn, 0.0)
        elif isinstance(error, _NotNow | ThreadBusyError):
            runs.hand_back(self.turn, _RETRY_SECONDS)
        else:
            logger.warning("Run %s is to be taken up again after %r", self.turn.id, error)
            runs.hand_back(self.turn, _RETRY_SECONDS, as_crash=True)

    def _outcome(self, error: BaseException | None) -> Outcome | None:
        """None if the run is not over, or if only the next attempt can tell."""
        run = self.run
        if run and run.session and run.session.failure:
            return None
        if isinstance(error, _Settled):
            return error.outcome
        if run is None or run.is_opening:
            if isinstance(error, _NotNow | ThreadBusyError | Unreachable):
                return None
            return Outcome("error", error=repr(error))
        summary = run.recorder.last_summary if run.recorder else None
        if summary is None or summary.status == "busy":
            return None
        assert run.checkpoint
        outcome = _outcome(run.checkpoint, summary)
        if isinstance(error, GraphDrained | asyncio.CancelledError):
            # One that is left sleeping comes back at once, to take its thread's deadline off.
            is_stopped = summary.status == "interrupted" and self.is_cancelled
            return outcome._replace(status="cancelled") if is_stopped else outcome
        return outcome._replace(status="error", error=repr(error)) if error else outcome

    def _last_known(self) -> str | None:
        """Where earlier attempts got to, for a run that this one could not take up."""
        standing = self.host.runs.standing(self.started.thread_id)
        return standing.head if has_begun(standing, self.started.since) else None


def _outcome(checkpoint: Checkpoint, summary: Summary) -> Outcome:
    status: RunStatus = "finished" if summary.status == "idle" else summary.status  # type: ignore[assignment]
    finished = [record.key for _, record in finished_records(checkpoint)]
    return Outcome(status, checkpoint.id, finished, summary.questions, summary.error)


def _is_cut_short(run: Run, head: Checkpoint, summary: Summary) -> bool:
    """An edit or an abandoned direct call leaves `interrupted` with nothing to wait for."""
    if summary.status != "interrupted":
        return summary.status == "busy"
    return not (
        summary.questions
        or any(task.name in run.before for task in head.tasks)
        or any(writer in run.after for writer in head.writers)
        or any(each.status == "paused" and not each.questions for each in head.records.values())
    )


def _overtaken(last: tuple[str, bool] | None, slept: Outcome | None) -> Outcome:
    """For a run on whose thread somebody has started something else, given its last checkpoint."""
    checkpoint_id, has_tasks = last or (None, True)
    if not has_tasks:
        return Outcome("finished", checkpoint_id)
    if slept and checkpoint_id in (None, slept.checkpoint_id):
        return slept._replace(status="interrupted")
    error = ThreadConflictError("Another call gave the thread new input before this run had ended")
    return Outcome("error", checkpoint_id, error=repr(error))
