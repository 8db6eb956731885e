"""A tool that nobody listens to skips `invoke`. Nothing that it does or gives may differ."""

import asyncio
import threading
from contextvars import ContextVar
from functools import wraps
from typing import Annotated

import pytest
from langchain_bridge.scripted_model import Scripted, asking, tool_call
from langchain_core.callbacks import BaseCallbackHandler, dispatch_custom_event
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException, tool
from langchain_core.tracers.context import collect_runs
from pydantic import BaseModel, Field, field_validator

from stepwell._langchain.direct_tools import DirectTool
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import ToolNode


class Point(BaseModel):
    x: int


class Shouted(BaseModel):
    text: str = Field("quiet", alias="words")

    @field_validator("text")
    @classmethod
    def upper(cls, text):
        return text.upper()


def made(function, **options):
    return StructuredTool.from_function(function, name="t", description="A tool.", **options)


def coerced(point: Point, scale: float = 2.0, *, tags: set[str] = frozenset()):
    return repr((point, scale, sorted(tags)))


def with_id(call_id: Annotated[str, InjectedToolCallId]):
    return ToolMessage("own", tool_call_id=call_id)


def with_config(settings: RunnableConfig):
    return settings["configurable"]["user"]


def with_callbacks(callbacks=None):
    return callbacks is None


def looks_around():
    dispatch_custom_event("seen", 1)
    config = ensure_config()
    return [config["configurable"]["user"], config["tags"], config["metadata"]["who"]]


def refuses():
    raise ToolException("no")


async def later(n: int):
    await asyncio.sleep(0)
    return n + 1


JSON_SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
OUTPUTS = [
    None,
    1.5,
    "é",
    {"é": [1]},
    [],
    ["a"],
    [{"type": "text", "text": "a"}],
    (1, 2),
    Point(x=1),
]
CASES = [
    *((made(lambda output=output: output, args_schema=Shouted), {}) for output in OUTPUTS),
    (made(coerced), {"point": {"x": "1"}, "tags": ["a"], "unknown": 1}),
    (made(coerced), {"point": 3}),
    (made(lambda **given: given, args_schema=Shouted), {"words": "hi"}),
    (made(lambda **given: given, args_schema=JSON_SCHEMA), {"a": "unchecked"}),
    (made(lambda **given: given, args_schema=JSON_SCHEMA), {"config": 1, "run_manager": 2}),
    (made(lambda: ("text", {"raw": 1}), response_format="content_and_artifact"), {}),
    *((made(function), {}) for function in (with_id, with_config, with_callbacks, looks_around)),
    (made(refuses), {}),
    (made(refuses, handle_tool_error=True), {}),
    (made(coerced, handle_validation_error="bad"), {}),
    (made(None, coroutine=later), {"n": "1"}),
]


def outcome(call, runner, args):
    config = {"configurable": {"user": "ann"}, "tags": ["x"], "metadata": {"who": "me"}}
    try:
        reply = call.invoke(runner, tool_call("t", "1", **args), config)
    except Exception as error:
        return type(error), str(error)
    return type(reply), reply.id is None, reply.model_dump(exclude={"id"})


@pytest.mark.parametrize(("subject", "args"), CASES)
def test_replies_and_errors_are_those_of_invoke(call, subject, args):
    assert outcome(call, DirectTool(subject), args) == outcome(call, subject, args)


def graph_of(subject, **options):
    builder = StateGraph(MessagesState).add_node(ToolNode([subject], **options))
    return builder.add_edge(START, "tools").compile()


def reply_of(call, graph, config=None):
    return call.invoke(graph, asking(tool_call("t", "1")), config)["messages"][-1].content


def test_only_a_tool_that_is_listened_to_gets_a_run(call):
    graph = graph_of(made(lambda: ensure_config()["callbacks"].parent_run_id.int != 0))
    assert reply_of(call, graph) == "false"
    assert reply_of(call, graph, {"callbacks": [BaseCallbackHandler()]}) == "true"


def test_a_listener_that_a_wrapper_brings_hears_the_tool(call):
    def wrap(request, execute):
        with collect_runs() as collector:
            execute(request)
        return ToolMessage(collector.traced_runs[0].name, tool_call_id="1")

    assert reply_of(call, graph_of(made(lambda: "done"), wrap_tool_call=wrap)) == "t"


def test_a_tool_that_is_changed_or_instrumented_later_is_obeyed(call, monkeypatch):
    subject = made(lambda: "first")
    graph, runs, run = graph_of(subject), [], BaseTool.run

    @wraps(run)
    def counted(*args, **kwargs):
        runs.append(None)
        return run(*args, **kwargs)

    assert reply_of(call, graph) == "first"
    with monkeypatch.context() as patch:
        patch.setattr(BaseTool, "run", counted)
        assert (reply_of(call, graph), len(runs)) == ("first", 1)
    subject.func = lambda: "second"
    assert reply_of(call, graph) == "second"


def test_a_sync_tool_stays_off_the_event_loop_and_keeps_its_variables():
    mark = ContextVar("mark", default="outside")

    def where():
        mark.set("inside")
        return threading.current_thread() is threading.main_thread()

    async def wrap(request, execute):
        reply = await execute(request)
        assert mark.get() == "outside"
        return reply

    for options in ({}, {"awrap_tool_call": wrap}):
        work = graph_of(made(where), **options).ainvoke(asking(tool_call("t", "1")))
        assert asyncio.run(work)["messages"][-1].content == "false"


@pytest.mark.parametrize("options", [{}, {"wrap_tool_call": lambda request, run: run(request)}])
def test_a_model_inside_a_tool_streams_its_tokens(call, options):
    @tool("t", description="Ask a model.")
    def consult():
        return Scripted().invoke("a b").text

    request = asking(tool_call("t", "1"))
    chunks = call.stream(graph_of(consult, **options), request, stream_mode="messages")
    shown = [(message.text, about["langgraph_node"]) for message, about in chunks if message.text]
    assert shown == [("a ", "tools"), ("b", "tools"), ("a b", "tools")]
