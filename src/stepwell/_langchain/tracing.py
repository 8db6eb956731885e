"""Report a graph, its tasks and its routers to LangChain's callbacks, as nested chain runs."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import BaseCallbackManager, CallbackManager
from langchain_core.runnables.config import set_config_context, var_child_runnable_config
from langchain_core.tracers.langchain import LangChainTracer

from stepwell._engine.observer import Proceed
from stepwell._langchain import messages
from stepwell._langchain.chains import Audience, Chain
from stepwell._langchain.handlers import foreign, handlers_for
from stepwell._langchain.observer import Streaming
from stepwell._values import TracePolicy
from stepwell.constants import START, TAG_HIDDEN

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope

_log = logging.getLogger("stepwell")
_AS_IS = TracePolicy()


class Tracing(Streaming):
    def __init__(self, manager: BaseCallbackManager) -> None:
        self._manager = manager
        """Of the graph's own chain run until that has started, and then of its tasks."""
        self._has_langsmith = any(isinstance(h, LangChainTracer) for h in manager.handlers)
        inherited = foreign(manager.inheritable_handlers)
        self._taps = [handler for handler in inherited if hasattr(handler, "tap_output_aiter")]
        self._audience = Audience([], on_loop=False)

    def _chain(self, run: Run, manager: BaseCallbackManager, run_id: Any = None) -> Chain:
        # A sync call has a thread, also in an async run.
        on_loop = run.driver.is_async and asyncio._get_running_loop() is not None
        audience = self._audience
        if audience.on_loop != on_loop or audience.handlers != manager.handlers:
            audience = self._audience = Audience(manager.handlers, on_loop)
        return Chain(manager, audience, run_id)

    def enter(self, scope: Scope) -> None:
        config: Any = scope.config
        var_child_runnable_config.set(config)
        if self._has_langsmith:  # Its own variables make `@traceable` functions nest here.
            with set_config_context(config) as context:
                for variable, value in context.items():
                    variable.set(value)

    async def around_run(self, run: Run, input: Any, proceed: Proceed) -> Any:
        manager = _derive(self._manager)
        manager.tags = list(self._manager.tags)
        if "ls_integration" not in manager.metadata:  # Tracers know a graph by this.
            manager.add_metadata({"ls_integration": "langgraph"})
        chain = self._chain(run, manager, run.naming.get("run_id"))
        await chain.start(run.naming.get("run_name") or run.graph.name, input)
        self._manager = chain.child()
        return await _report(chain, partial(self._run_and_flush, run, input, proceed))

    async def _run_and_flush(self, run: Run, input: Any, proceed: Proceed) -> Any:
        output = await super().around_run(run, input, proceed)
        if run.sink:  # The last chunks must come before the event that ends the run.
            await run.sink.flush()
        return output

    async def around_task(self, scope: Scope, input: Any, proceed: Proceed) -> Any:
        messages.mark_seen(scope, input)
        config, node = scope.config, scope.pending.node
        policy = _AS_IS if scope.caller else node.trace_policy or _AS_IS
        manager = _derive(config["callbacks"] if scope.caller else self._manager)
        manager.add_metadata(config["metadata"])
        manager.tags.insert(0, "seq:step:1" if scope.caller else f"graph:step:{scope.step}")
        if node.name == START:
            if not node.branches:
                return await proceed()
            manager.add_tags([TAG_HIDDEN])
        if scope.caller:
            input = {"args": input[0], **input[1]} if input[0] else input[1]
        chain = self._chain(scope.run, manager)
        await chain.start(scope.name, _processed(policy.process_inputs, input))
        config["callbacks"] = _for_task(scope, chain.child("seq:step:1"))
        return await _report(chain, proceed, policy.process_outputs, self._taps)

    async def around_router(self, scope: Scope, name: str, input: Any, proceed: Proceed) -> Any:
        source = next(b.action.source for b in scope.pending.node.branches if b.name == name)
        if not getattr(source, "trace", not hasattr(source, "invoke")):
            return await proceed()  # A Runnable reports its own run, or has asked for none.
        outer = scope.config
        manager = _derive(outer["callbacks"])
        manager.tags.insert(0, "seq:step:3")
        chain = self._chain(scope.run, manager)
        await chain.start(name, input)
        scope.config = {**outer, "callbacks": _for_task(scope, chain.child())}
        try:
            return await _report(chain, proceed)
        finally:
            scope.config = outer


def _for_task(scope: Scope, manager: BaseCallbackManager) -> BaseCallbackManager:
    for handler in handlers_for(scope):
        manager.add_handler(handler)
    return manager


def _derive(parent: BaseCallbackManager) -> CallbackManager:
    """A copy of `parent` for one chain run, without what belongs to another."""
    return CallbackManager(
        foreign(parent.handlers),
        foreign(parent.inheritable_handlers),
        parent.parent_run_id,
        tags=list(parent.inheritable_tags),
        inheritable_tags=list(parent.inheritable_tags),
        metadata=dict(parent.metadata),
        inheritable_metadata=dict(parent.inheritable_metadata),
    )


async def _report(
    chain: Chain, work: Proceed, process: Callable[[Any], Any] | None = None, taps: Any = ()
) -> Any:
    try:
        result = await work()
    except BaseException as error:
        await chain.fail(error)
        raise
    shown = _processed(process, result)
    for tap in taps:
        await chain.stream(shown, tap)
    await chain.end(shown)
    return result


def _processed(process: Callable[[Any], Any] | None, payload: Any) -> Any:
    try:
        return process(payload) if process else payload
    except Exception:  # It may be there to hide secrets, so a broken one shows nothing.
        _log.exception("A TracePolicy processor failed; the payload is left out of the trace")
        return {}
