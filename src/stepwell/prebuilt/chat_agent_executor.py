"""`create_react_agent`: a model and its tools, in a loop until the model stops calling them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, get_type_hints

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableSequence
from langchain_core.tools import BaseTool
from pydantic import BaseModel
from typing_extensions import TypedDict

from stepwell._engine.actions import non_blocking
from stepwell._engine.scope import require_scope
from stepwell._internal._runnable import RunnableCallable
from stepwell._langchain.effects import Effects, Invoke, perform, perform_async
from stepwell._values import Send
from stepwell.constants import END, START
from stepwell.graph.message import add_messages
from stepwell.graph.state import CompiledStateGraph, StateGraph
from stepwell.managed import RemainingSteps
from stepwell.prebuilt._injection import read_key
from stepwell.prebuilt.tool_node import ToolNode

__all__ = [
    "AgentState",
    "AgentStatePydantic",
    "AgentStateWithStructuredResponse",
    "AgentStateWithStructuredResponsePydantic",
    "create_react_agent",
]

OUT_OF_STEPS = "Sorry, need more steps to process this request."


class AgentState(TypedDict):
    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: NotRequired[RemainingSteps]


class AgentStateWithStructuredResponse(AgentState):
    structured_response: dict[str, Any] | BaseModel


class AgentStatePydantic(BaseModel):
    messages: Annotated[Sequence[BaseMessage], add_messages]
    remaining_steps: RemainingSteps = 25


class AgentStateWithStructuredResponsePydantic(AgentStatePydantic):
    structured_response: dict[str, Any] | BaseModel | None = None


def create_react_agent(
    model: Any,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | ToolNode,
    *,
    prompt: Any = None,
    response_format: Any = None,
    pre_model_hook: Any = None,
    post_model_hook: Any = None,
    state_schema: type[Any] | None = None,
    context_schema: type[Any] | None = None,
    checkpointer: Any = None,
    store: Any = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    version: Literal["v1", "v2"] = "v2",
    name: str | None = None,
    config_schema: type[Any] | None = None,
) -> CompiledStateGraph:
    """Build an agent with the nodes `agent` and `tools`.

    `model` is a chat model, a name such as "openai:gpt-4o", or a function of the state and the
    runtime that returns a model with its tools bound. `prompt` is a system message, or a function
    or Runnable that turns the state into the model's input. With `response_format`, a last call
    fills `structured_response`. `version="v2"` runs each tool call as its own task.
    """
    if version not in ("v1", "v2"):
        raise ValueError(f"Invalid version {version!r}. Supported versions are 'v1' and 'v2'.")
    schema = _checked_schema(state_schema, structured=response_format is not None)
    if isinstance(tools, ToolNode):
        tool_node, provider_tools = tools, []
    else:
        tool_node = ToolNode([tool for tool in tools if not isinstance(tool, dict)])
        provider_tools = [tool for tool in tools if isinstance(tool, dict)]
    own_tools = list(tool_node.tools_by_name.values())
    model = _by_name(model) if isinstance(model, str) else model
    agent = _Agent(
        model=model,
        bound=_with_tools(model, own_tools, provider_tools),
        prompt=_as_prompt(prompt),
        response_format=response_format,
        name=name,
        direct=frozenset(tool.name for tool in own_tools if tool.return_direct),
        first="pre_model_hook" if pre_model_hook else "agent",
        last=END if response_format is None else "generate_structured_response",
        one_task_per_call=version == "v2",
    )
    builder: Any = StateGraph(schema, context_schema=context_schema or config_schema)
    reads = _with_model_input(schema) if pre_model_hook else schema
    builder.add_node("agent", _node("call_model", agent.call_model), input_schema=reads)
    builder.add_edge(START, agent.first)
    if pre_model_hook:
        builder.add_node("pre_model_hook", pre_model_hook).add_edge("pre_model_hook", "agent")
    if post_model_hook:
        builder.add_node("post_model_hook", post_model_hook).add_edge("agent", "post_model_hook")
    if response_format is not None:
        builder.add_node(agent.last, _node(agent.last, agent.respond)).add_edge(agent.last, END)
    _add_tool_loop(builder, agent, tool_node, "post_model_hook" if post_model_hook else "agent")
    return builder.compile(  # type: ignore[no-any-return]
        checkpointer=checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
    )


def _add_tool_loop(builder: Any, agent: _Agent, tool_node: ToolNode, decider: str) -> None:
    if not tool_node.tools_by_name:
        builder.add_edge(decider, agent.last)
        return
    builder.add_node("tools", tool_node)
    # Only a hook can answer every call itself, and so send the run straight back to the model.
    targets = ["tools", agent.last] + ([] if decider == "agent" else [agent.first])
    builder.add_conditional_edges(decider, agent.should_continue, targets)
    if agent.direct:
        builder.add_conditional_edges("tools", agent.route_tool_responses, [agent.first, END])
    else:
        builder.add_edge("tools", agent.first)


@dataclass(frozen=True)
class _Agent:
    model: Any
    bound: Any
    prompt: SystemMessage | Runnable[Any, Any] | None
    response_format: Any
    name: str | None
    direct: frozenset[str]
    first: str
    last: str
    one_task_per_call: bool

    def call_model(self, state: Any, config: RunnableConfig) -> Effects:
        messages = read_key(state, "llm_input_messages") or read_key(state, "messages")
        if messages is None:
            raise ValueError("The agent's input needs a 'messages' key")
        _require_replies(messages)
        if isinstance(self.prompt, Runnable):
            messages = yield Invoke(self.prompt, _with_messages(state, messages), config)
        elif self.prompt is not None:
            messages = [self.prompt, *messages]
        model = yield from _chosen(self.bound, state)
        reply = yield Invoke(model, messages, config)
        reply.name = self.name
        remaining = read_key(state, "remaining_steps")
        if remaining is not None and remaining < 2 and getattr(reply, "tool_calls", None):
            reply = AIMessage(OUT_OF_STEPS, id=reply.id)
        return {"messages": [reply]}

    def respond(self, state: Any, config: RunnableConfig) -> Effects:
        messages, schema = read_key(state, "messages"), self.response_format
        if isinstance(schema, tuple):
            messages, schema = [SystemMessage(schema[0]), *messages], schema[1]
        model: Any = _chat_model_in((yield from _chosen(self.model, state)))
        model = model.bound if isinstance(model, RunnableBinding) else model
        response = yield Invoke(model.with_structured_output(schema), messages, config)
        return {"structured_response": response}

    @non_blocking
    def should_continue(self, state: Any) -> str | list[Send]:
        request, replies = _last_turn(state)
        answered = {reply.tool_call_id for reply in replies}
        calls = getattr(request, "tool_calls", ())
        if not (unanswered := [call for call in calls if call["id"] not in answered]):
            return self.first if replies else self.last
        if self.one_task_per_call or replies:
            # The call alone is sent: ToolNode reads the state, which is then not saved per call.
            return [Send("tools", [{**call, "type": "tool_call"}]) for call in unanswered]
        return "tools"

    @non_blocking
    def route_tool_responses(self, state: Any) -> str:
        request, replies = _last_turn(state)
        called = {call["name"] for call in getattr(request, "tool_calls", ())}
        return END if self.direct & (called | {reply.name for reply in replies}) else self.first


def _node(name: str, steps: Callable[[Any, RunnableConfig], Effects]) -> RunnableCallable:
    def run(state: Any, config: RunnableConfig) -> Any:
        return perform(steps(state, config))

    async def run_async(state: Any, config: RunnableConfig) -> Any:
        return await perform_async(steps(state, config))

    return RunnableCallable(run, run_async, name=name)


def _chosen(model: Any, state: Any) -> Effects:
    if isinstance(model, Runnable):
        return model
    chosen = model(state, require_scope().runtime)
    return (yield chosen) if inspect.isawaitable(chosen) else chosen


def _last_turn(state: Any) -> tuple[Any, list[ToolMessage]]:
    """The last message that is not a tool's reply, and the replies that follow it."""
    replies: list[ToolMessage] = []
    for message in reversed(read_key(state, "messages")):
        if not isinstance(message, ToolMessage):
            return message, replies
        replies.append(message)
    return None, replies


def _require_replies(messages: Sequence[Any]) -> None:
    unanswered = {}
    for message in messages:
        fields = getattr(message, "__dict__", {})  # A missing attribute is slow on a message.
        for call in fields.get("tool_calls", ()):
            unanswered[call["id"]] = call
        if "tool_call_id" in fields:
            unanswered.pop(fields["tool_call_id"], None)
    if unanswered:
        raise ValueError(
            "Found AIMessages with tool_calls that do not have a corresponding ToolMessage: "
            f"{list(unanswered.values())[:3]}. Add the replies, or remove those messages."
        )


def _with_messages(state: Any, messages: Any) -> Any:
    if isinstance(state, dict):
        return {**state, "messages": messages}
    state.messages = messages
    return state


def _checked_schema(schema: type[Any] | None, structured: bool) -> type[Any]:
    if schema is None:
        return AgentStateWithStructuredResponse if structured else AgentState
    required = {"messages", "remaining_steps"} | ({"structured_response"} if structured else set())
    if missing := required - set(get_type_hints(schema)):
        raise ValueError(f"Missing required key(s) {missing} in state_schema")
    return schema


def _with_model_input(schema: type[Any]) -> type[Any]:
    """The schema with `llm_input_messages`, by which a hook shows the model other messages."""
    if issubclass(schema, BaseModel):
        from pydantic import create_model

        return create_model("ModelInput", __base__=schema, llm_input_messages=(list[Any], []))
    hints = get_type_hints(schema, include_extras=True) | {"llm_input_messages": list[Any]}
    return TypedDict("ModelInput", hints)  # type: ignore[no-any-return,operator]


def _as_prompt(prompt: Any) -> SystemMessage | Runnable[Any, Any] | None:
    if isinstance(prompt, str):
        return SystemMessage(prompt)
    if prompt is None or isinstance(prompt, SystemMessage | Runnable):
        return prompt
    if not callable(prompt):
        raise ValueError(f"Got unexpected type for `prompt`: {type(prompt)}")
    if inspect.iscoroutinefunction(prompt):
        return RunnableCallable(None, prompt, name="Prompt")
    return RunnableCallable(prompt, name="Prompt")


def _by_name(name: str) -> Any:
    try:
        from langchain.chat_models import init_chat_model
    except ImportError as error:
        raise ImportError(
            "Naming a model needs the langchain package: pip install langchain"
        ) from error
    return init_chat_model(name)


def _chat_model_in(model: Any) -> Any:
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((step for step in steps if hasattr(step, "bind_tools")), model)


def _with_tools(model: Any, own: list[BaseTool], provider_tools: list[dict[str, Any]]) -> Any:
    """Bind the tools, unless the caller has, or chooses the model at each step."""
    if not isinstance(model, Runnable) or not (own or provider_tools):
        return model
    inner = _chat_model_in(model)
    if not (isinstance(inner, RunnableBinding) and "tools" in inner.kwargs):
        return model.bind_tools([*own, *provider_tools])  # type: ignore[attr-defined]
    described = [tool for tool in inner.kwargs["tools"] if isinstance(tool, dict)]
    names = {tool.get("function", tool).get("name") for tool in described} - {None}
    if names and (missing := {tool.name for tool in own} - names):
        raise ValueError(f"Missing tools {missing} in the model.bind_tools()")
    return model
