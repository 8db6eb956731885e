"""OpenTelemetry spans for runs, tasks and commits. They hold names and ids, never state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepwell import __version__
from stepwell._engine import observer
from stepwell.constants import START
from stepwell.errors import GraphBubbleUp

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise ImportError("Telemetry needs OpenTelemetry: pip install 'stepwell[telemetry]'") from error

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope

__all__ = ["disable", "enable"]


def enable(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace the runs that start from now on, with the global provider unless one is given."""
    disable()
    observer.sources.append(_Source(trace.get_tracer("stepwell", __version__, tracer_provider)))


def disable() -> None:
    observer.sources[:] = [source for source in observer.sources if not isinstance(source, _Source)]


class _Source:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def __call__(self, run: Run) -> observer.Observer:
        return _Spans(self._tracer)


class _Spans(observer.Observer):
    """Parents are passed by hand: a streamed run is suspended in its reader's context."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._run: trace.Span | None = None
        self._tasks: dict[Scope, trace.Span] = {}

    def enter(self, scope: Scope) -> None:
        if span := self._tasks.get(scope):
            context.attach(trace.set_span_in_context(span))

    def _start(self, name: str, parent: trace.Span | None, **facts: Any) -> trace.Span:
        attributes = {f"stepwell.{key}": fact for key, fact in facts.items() if fact is not None}
        within = trace.set_span_in_context(parent) if parent else None
        return self._tracer.start_span(name, within, attributes=attributes)

    async def around_run(self, run: Run, input: Any, proceed: observer.Proceed) -> Any:
        parent = None
        if run.parent and run.parent.pending.node.action and run.parent.pending.node.action.graph:
            outer = [spans for spans in run.parent.run.observers if isinstance(spans, _Spans)]
            parent = outer[0]._tasks.get(run.parent) if outer else None
        name = run.graph.name
        self._run = span = self._start(
            f"run {name}", parent, graph=name, thread_id=run.thread_id, namespace=run.ns or None
        )
        return await _timed(span, proceed, run)

    async def around_task(self, scope: Scope, input: Any, proceed: observer.Proceed) -> Any:
        if scope.name == START:
            return await proceed()
        caller = scope.caller
        while caller and caller not in self._tasks:
            caller = caller.caller
        self._tasks[scope] = span = self._start(
            f"{'task' if scope.caller else 'node'} {scope.name}",
            self._tasks[caller] if caller else self._run,
            node=scope.name,
            step=scope.step,
            task_id=scope.task_id,
            attempt=scope.attempt,
        )
        try:
            return await _timed(span, proceed)
        finally:
            del self._tasks[scope]

    async def around_commit(self, run: Run, proceed: observer.Proceed) -> Any:
        return await _timed(self._start("commit", self._run, thread_id=run.thread_id), proceed)


async def _timed(span: trace.Span, proceed: observer.Proceed, run: Run | None = None) -> Any:
    try:
        return await proceed()
    except GraphBubbleUp:
        span.set_attribute("stepwell.paused", True)
        raise
    except Exception as error:
        # The message may quote the state, so only the type is recorded.
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        if run and run.interrupts:
            span.set_attribute("stepwell.paused", True)
        span.end()
