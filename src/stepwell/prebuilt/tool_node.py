"""`ToolNode`: run the tool calls that a model has asked for.

Each call is a durable call of the engine, named by its id. So a finished one is never repeated
when a sibling pauses or fails, and its questions are its own whichever call runs first.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from langchain_core.messages import AIMessage, ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_executor_for_config, run_in_executor
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from pydantic import ValidationError
from typing_extensions import TypedDict

from stepwell._engine.actions import Action, non_blocking
from stepwell._engine.calls import Call, call_as_task, start_call
from stepwell._engine.driver import BLOCKING, async_driver, finish
from stepwell._engine.scope import SCOPE_KEY, Scope, current_scope, require_scope, scope_in
from stepwell._internal._runnable import RunnableCallable
from stepwell._langchain.direct_tools import DirectTool
from stepwell._langchain.effects import Effects, Invoke, perform, perform_async
from stepwell._langchain.handlers import tools_go_unheard
from stepwell._runtime import Runtime
from stepwell._storage.records import digest
from stepwell._values import MISSING
from stepwell.errors import GraphInterrupt
from stepwell.prebuilt._injection import (
    InjectedState,
    InjectedStore,
    Source,
    ToolRuntime,
    injected_parameters,
    read_key,
)
from stepwell.prebuilt._tool_errors import (
    INVALID_TOOL_NAME_ERROR_TEMPLATE,
    TOOL_CALL_ERROR_TEMPLATE,
    ErrorHandling,
    ErrorPolicy,
    ToolInvocationError,
    explain_bad_arguments,
)
from stepwell.prebuilt._tool_results import Result, checked, error_reply, joined, msg_content_output

__all__ = [
    "INVALID_TOOL_NAME_ERROR_TEMPLATE",
    "TOOL_CALL_ERROR_TEMPLATE",
    "AsyncToolCallWrapper",
    "InjectedState",
    "InjectedStore",
    "ToolCallRequest",
    "ToolCallWithContext",
    "ToolCallWrapper",
    "ToolInvocationError",
    "ToolNode",
    "ToolRuntime",
    "msg_content_output",
    "tools_condition",
]


@dataclass
class ToolCallRequest:
    """One call, as `wrap_tool_call` sees it. `tool` is None if the node has none of that name."""

    tool_call: ToolCall
    tool: BaseTool | None
    state: Any
    runtime: ToolRuntime[Any, Any]

    def override(self, **changes: Any) -> ToolCallRequest:
        return replace(self, **changes)


ToolCallWrapper: TypeAlias = Callable[[ToolCallRequest, Callable[[ToolCallRequest], Any]], Any]
AsyncToolCallWrapper: TypeAlias = Callable[
    [ToolCallRequest, Callable[[ToolCallRequest], Awaitable[Any]]], Awaitable[Any]
]
ToolCallWithContext = TypedDict(
    "ToolCallWithContext",
    {"tool_call": ToolCall, "__type": Literal["tool_call_with_context"], "state": Any},
)


class _Batch(NamedTuple):
    """What one input of the node asks for."""

    calls: Sequence[ToolCall]
    state: Any
    key: str | None
    """Where replies go in the update, or None if the state is a bare list of messages."""
    config: RunnableConfig
    scope: Scope | None
    is_the_node: bool
    """The engine has called the node itself, and not a function around it."""


class _Prepared(NamedTuple):
    runner: DirectTool
    sources: dict[str, Source]


class ToolNode(RunnableCallable):
    """Runs the tool calls of the last `AIMessage`, in parallel, and returns the replies.

    The input is a state with `messages_key`, a list of messages, or a list of tool calls.
    `handle_tool_errors` says which exceptions become an error reply for the model: by default only
    invalid arguments; all with True or a fixed text; the given classes; or, with a function that
    writes the reply, those that its parameter is annotated with.
    `wrap_tool_call(request, execute)` and `awrap_tool_call` stand around each call.
    """

    def __init__(
        self,
        tools: Sequence[BaseTool | Callable[..., Any]],
        *,
        name: str = "tools",
        tags: list[str] | None = None,
        handle_tool_errors: ErrorHandling = explain_bad_arguments,
        messages_key: str = "messages",
        wrap_tool_call: ToolCallWrapper | None = None,
        awrap_tool_call: AsyncToolCallWrapper | None = None,
    ) -> None:
        super().__init__(self._func, self._afunc, name=name, tags=tags, trace=False)
        made = [tool if isinstance(tool, BaseTool) else as_tool(tool) for tool in tools]
        self.tools_by_name = {tool.name: tool for tool in made}
        self._prepared: dict[str, _Prepared] = {}
        self._errors = ErrorPolicy(handle_tool_errors)
        self._messages_key = messages_key
        self._wrap_tool_call, self._awrap_tool_call = wrap_tool_call, awrap_tool_call
        for tool in made:
            self._prepare(tool)

    def _prepare(self, tool: BaseTool) -> _Prepared:
        prepared = self._prepared.get(tool.name)
        if prepared is None or prepared.runner.tool is not tool:
            prepared = _Prepared(DirectTool(tool), injected_parameters(tool, self._messages_key))
            if self.tools_by_name.get(tool.name) is tool:
                self._prepared[tool.name] = prepared
        return prepared

    def _func(self, input: Any, config: RunnableConfig, runtime: Any = None) -> Any:
        if self._awrap_tool_call and not self._wrap_tool_call:
            raise TypeError("This ToolNode has only awrap_tool_call: use ainvoke() or astream().")
        batch = self._read(input, config)
        if batch.scope is None:
            with get_executor_for_config(config) as threads:
                return joined(list(threads.map(partial(self._run, batch), batch.calls)), batch.key)
        durables = self._durable(batch, self._run, None)
        if batch.is_the_node and len(durables) == 1:
            return joined([finish(call_as_task(batch.scope, *durables[0], BLOCKING))], batch.key)
        futures = [start_call(batch.scope, *durable, {}) for durable in durables]
        return _gathered([_outcome(future) for future in futures], batch.key)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Any = None) -> Any:
        batch = self._read(input, config)
        durables = self._durable(batch, None, self._run_async)
        if batch.scope is None:
            work = [self._run_async(batch, call) for call in batch.calls]
        elif batch.is_the_node and len(durables) == 1:
            result = await call_as_task(batch.scope, *durables[0], async_driver())
            return joined([result], batch.key)
        else:
            work = [start_call(batch.scope, *durable, {}) for durable in durables]
        return _gathered(await asyncio.gather(*work, return_exceptions=True), batch.key)

    def _read(self, input: Any, config: Any) -> _Batch:
        scope = scope_in(config) or current_scope()
        action = scope.pending.node.action if scope and scope.caller is None else None
        is_the_node = action is not None and action.source is self
        return _Batch(*self._asked_by(input, scope), config, scope, is_the_node)

    def _asked_by(self, input: Any, scope: Scope | None) -> tuple[Any, Any, str | None]:
        key = self._messages_key
        if isinstance(input, dict) and input.get("__type") == "tool_call_with_context":
            return [input["tool_call"]], input["state"], key
        is_list = isinstance(input, list)
        if (
            is_list
            and input
            and isinstance(input[-1], dict)
            and input[-1].get("type") == "tool_call"
        ):
            state = scope.run.plan.state.read(scope.run.values, scope.run) if scope else {}
            return input, state, key
        if not (messages := input if is_list else read_key(input, key)):
            raise ValueError(f"No message found in input: {self.name!r} reads the key {key!r}")
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                return message.tool_calls, input, None if is_list else key
        raise ValueError("No AIMessage found in input")

    def _durable(self, batch: _Batch, func: Any, afunc: Any) -> list[tuple[Call, Sequence[Any]]]:
        """For each tool call, the engine's call and its arguments."""
        action = Action.plain(self.get_name(), func, afunc)
        durables: list[tuple[Call, Sequence[Any]]] = []
        for call in batch.calls:
            key = f"{call['name']}:{call['id']}"
            if not batch.is_the_node:
                # The code around it runs again too, and may put other arguments under the same id.
                key += ":" + digest(repr(call["args"]))
            durable = Call(name=action.name, action=action, key=key, quiet=True)
            durable.blocks_caller = afunc is None
            durables.append((durable, (batch, call)))
        return durables

    def _request(self, batch: _Batch, call: ToolCall) -> ToolCallRequest:
        config: Any = batch.config
        if batch.scope is None:
            runtime: Runtime[Any] = Runtime()
        else:
            scope = require_scope()
            runtime = scope.runtime
            # Subgraphs and questions inside the tool belong to this call, and not to the node.
            place = {SCOPE_KEY: scope, "checkpoint_ns": scope.ns}
            config = {**config, "configurable": {**config["configurable"], **place}}
        if self.tags:
            config = {**config, "tags": [*config.get("tags", ()), *self.tags]}
        tool_runtime = ToolRuntime(
            state=batch.state,
            context=runtime.context,
            config=config,
            stream_writer=runtime.stream_writer,
            tool_call_id=call["id"],
            store=runtime.store,
            tools=list(self.tools_by_name.values()),
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
            idempotency_key=runtime.idempotency_key,
        )
        tool = self.tools_by_name.get(call["name"])
        return ToolCallRequest(call, tool, batch.state, tool_runtime)

    def _run(self, batch: _Batch, call: ToolCall) -> Any:
        def execute(request: ToolCallRequest) -> Any:
            return perform(self._execute(request, batch.key))

        if (wrap := self._wrap_tool_call) is None:
            return perform(self._unwrapped(batch, call))
        request = self._request(batch, call)
        try:
            return wrap(request, execute)
        except Exception as error:
            return self._recover(call, error)

    async def _run_async(self, batch: _Batch, call: ToolCall) -> Any:
        async def execute(request: ToolCallRequest) -> Any:
            return await perform_async(self._execute(request, batch.key))

        wrap = self._awrap_tool_call
        if wrap is None and self._wrap_tool_call:
            return await run_in_executor(None, self._run, batch, call)
        if wrap is None:
            return await perform_async(self._unwrapped(batch, call))
        request = self._request(batch, call)
        try:
            return await wrap(request, execute)
        except Exception as error:
            return self._recover(call, error)

    def _unwrapped(self, batch: _Batch, call: ToolCall) -> Effects:
        """Builds no request and no config for a tool that would not look at them."""
        tool = self.tools_by_name.get(call["name"])
        is_bare = batch.is_the_node and type(self) is ToolNode and not self.tags
        if tool is None or not (is_bare and batch.scope and tools_go_unheard(batch.scope)):
            return self._execute(self._request(batch, call), batch.key)
        prepared = self._prepare(tool)
        runtime = self._request(batch, call).runtime if prepared.sources else None
        return self._invoke(prepared, call, runtime, None, batch.key)

    def _execute(self, request: ToolCallRequest, key: str | None) -> Effects:
        call, tool, runtime = request.tool_call, request.tool, request.runtime
        if tool is None:
            text = INVALID_TOOL_NAME_ERROR_TEMPLATE.format(
                requested_tool=call["name"], available_tools=", ".join(self.tools_by_name)
            )
            return error_reply(call, text)
        if request.state is not runtime.state:
            runtime = replace(runtime, state=request.state)
        return (yield from self._invoke(self._prepare(tool), call, runtime, runtime.config, key))

    def _invoke(
        self, prepared: _Prepared, call: ToolCall, runtime: Any, config: Any, key: str | None
    ) -> Effects:
        runner, sources = prepared
        args = {name: value for name, value in call["args"].items() if name not in sources}
        injected = {n: v for n, source in sources.items() if (v := source(runtime)) is not MISSING}
        whole = {**call, "args": args | injected, "type": "tool_call"}
        try:
            return checked((yield Invoke(runner, whole, config)), call, key)
        except ValidationError as error:
            # The model must not be shown injected values, nor asked to fix them.
            faults = [f for f in error.errors() if not (f["loc"] and f["loc"][0] in sources)]
            rejection = ToolInvocationError(call["name"], error, args, faults)
            rejection.__cause__ = error
            return self._recover(call, rejection)
        except Exception as error:
            return self._recover(call, error)

    def _recover(self, call: ToolCall, error: Exception) -> Result:
        if not self._errors.covers(error):
            raise error
        return error_reply(call, self._errors.describe(error))


def _outcome(future: Any) -> Any:
    try:
        return future.result()
    except Exception as error:
        return error


def _gathered(outcomes: Sequence[Any], key: str | None) -> Any:
    """A failure beats a pause. Given one pause, the engine collects the questions of all."""
    if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, GraphInterrupt))
    return joined(outcomes, key)


@non_blocking
def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node `tools` if the last message calls any, and otherwise to the end."""
    if not (messages := state if isinstance(state, list) else read_key(state, messages_key)):
        raise ValueError(f"No messages found in input state under the key {messages_key!r}")
    return "tools" if getattr(messages[-1], "tool_calls", None) else "__end__"
