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

from stepwell._engine.actions import Action
from stepwell._engine.calls import Call, start_call
from stepwell._engine.scope import SCOPE_KEY, Scope, current_scope, require_scope, scope_in
from stepwell._internal._runnable import RunnableCallable
from stepwell._langchain.effects import Effects, Invoke, perform, perform_async
from stepwell._runtime import Runtime
from stepwell._storage.records import digest
from stepwell._values import MISSING
from stepwell.errors import GraphInterrupt
from stepwell.prebuilt._injection import (
    InjectedState,
    InjectedStore,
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
        self._injected = {t.name: (t, injected_parameters(t, messages_key)) for t in made}
        self._errors = ErrorPolicy(handle_tool_errors)
        self._messages_key = messages_key
        self._wrap_tool_call, self._awrap_tool_call = wrap_tool_call, awrap_tool_call

    def _func(self, input: Any, config: RunnableConfig, runtime: Any = None) -> Any:
        if self._awrap_tool_call and not self._wrap_tool_call:
            raise TypeError("This ToolNode has only awrap_tool_call: use ainvoke() or astream().")
        batch = self._read(input, config)
        if batch.scope is None:
            with get_executor_for_config(config) as threads:
                return joined(list(threads.map(partial(self._run, batch), batch.calls)), batch.key)
        futures = self._start(batch, batch.scope, Action.plain(self.get_name(), self._run, None))
        return _gathered([_outcome(future) for future in futures], batch.key)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Any = None) -> Any:
        batch = self._read(input, config)
        if batch.scope is None:
            work = [self._run_async(batch, call) for call in batch.calls]
        else:
            action = Action.plain(self.get_name(), None, self._run_async)
            work = self._start(batch, batch.scope, action)
        return _gathered(await asyncio.gather(*work, return_exceptions=True), batch.key)

    def _read(self, input: Any, config: Any) -> _Batch:
        scope, key = scope_in(config) or current_scope(), self._messages_key
        if isinstance(input, dict) and input.get("__type") == "tool_call_with_context":
            return _Batch([input["tool_call"]], input["state"], key, config, scope)
        is_list = isinstance(input, list)
        if (
            is_list
            and input
            and isinstance(input[-1], dict)
            and input[-1].get("type") == "tool_call"
        ):
            state = scope.run.plan.state.read(scope.run.values, scope.run) if scope else {}
            return _Batch(input, state, key, config, scope)
        if not (messages := input if is_list else read_key(input, key)):
            raise ValueError(f"No message found in input: {self.name!r} reads the key {key!r}")
        for message in reversed(messages):
            if isinstance(message, AIMessage):
                return _Batch(message.tool_calls, input, None if is_list else key, config, scope)
        raise ValueError("No AIMessage found in input")

    def _start(self, batch: _Batch, scope: Scope, action: Action) -> list[Any]:
        node_action = scope.pending.node.action
        is_the_node = scope.caller is None and node_action and node_action.source is self
        futures = []
        for call in batch.calls:
            key = f"{call['name']}:{call['id']}"
            if not is_the_node:
                # The code around it runs again too, and may put other arguments under the same id.
                key += ":" + digest(repr(call["args"]))
            durable = Call(name=action.name, action=action, key=key, quiet=True)
            durable.is_whole_task = bool(is_the_node) and len(batch.calls) == 1
            durable.blocks_caller = action.afunc is None
            futures.append(start_call(scope, durable, (batch, call), {}))
        return futures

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

        request, wrap = self._request(batch, call), self._wrap_tool_call
        if wrap is None:
            return execute(request)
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
        request = self._request(batch, call)
        if wrap is None:
            return await execute(request)
        try:
            return await wrap(request, execute)
        except Exception as error:
            return self._recover(call, error)

    def _execute(self, request: ToolCallRequest, key: str | None) -> Effects:
        call, tool, runtime = request.tool_call, request.tool, request.runtime
        if tool is None:
            text = INVALID_TOOL_NAME_ERROR_TEMPLATE.format(
                requested_tool=call["name"], available_tools=", ".join(self.tools_by_name)
            )
            return error_reply(call, text)
        if request.state is not runtime.state:
            runtime = replace(runtime, state=request.state)
        known, sources = self._injected.get(tool.name, (None, {}))
        if known is not tool:
            sources = injected_parameters(tool, self._messages_key)
        args = {name: value for name, value in call["args"].items() if name not in sources}
        injected = {n: v for n, source in sources.items() if (v := source(runtime)) is not MISSING}
        whole = {**call, "args": args | injected, "type": "tool_call"}
        try:
            return checked((yield Invoke(tool, whole, runtime.config)), call, key)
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


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node `tools` if the last message calls any, and otherwise to the end."""
    if not (messages := state if isinstance(state, list) else read_key(state, messages_key)):
        raise ValueError(f"No messages found in input state under the key {messages_key!r}")
    return "tools" if getattr(messages[-1], "tool_calls", None) else "__end__"
