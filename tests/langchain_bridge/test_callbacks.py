import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing, closing
from itertools import islice
from operator import itemgetter
from typing import TypedDict
from unittest.mock import MagicMock
from uuid import uuid4

import pytest
from langchain_bridge.scripted_model import Scripted, asking, tool_call
from langchain_core.callbacks import (
    AsyncCallbackHandler,
    BaseCallbackHandler,
    dispatch_custom_event,
)
from langchain_core.runnables import Runnable, RunnableLambda, ensure_config
from langchain_core.tools import tool
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.context import collect_runs
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langsmith import get_current_run_tree

from stepwell.graph import START, StateGraph
from stepwell.types import TracePolicy, omit_payload


class Count(TypedDict):
    n: int


def counter(node=lambda state: {"n": state["n"] + 1}, **options):
    return StateGraph(Count).add_node("node", node, **options).add_edge(START, "node").compile()


@tool
def echo(text: str) -> str:
    """Repeat the text."""
    dispatch_custom_event("echoing", text)
    return text


def busy_graph(lib):
    @lib.task
    def helper(value):
        return value

    def agent(state):
        Scripted().invoke("a b")
        return asking(tool_call("echo", "1", text="hi"))

    def route(state):
        return "tools"

    def ask(state):
        lib.interrupt(helper("?").result())

    inner = lib.StateGraph(lib.MessagesState).add_node(
        "leaf", RunnableLambda(lambda s: {}, name="f")
    )
    builder = lib.StateGraph(lib.MessagesState).add_node(agent, metadata={"team": "a"})
    builder.add_node("tools", lib.ToolNode([echo])).add_node(ask)
    builder.add_node("sub", inner.add_edge(START, "leaf").compile(name="inner"))
    builder.add_edge(START, "agent").add_conditional_edges("agent", route)
    return builder.add_edge("tools", "sub").add_edge("sub", "ask").compile(name="outer")


def tree(run):
    facts = [run.metadata.get(key) for key in ("langgraph_node", "langgraph_step", "team", "who")]
    return run.name, sorted(run.tags), facts, bool(run.error), list(map(tree, run.child_runs))


def test_a_tracer_sees_the_tree_that_langgraph_gives(call, same_as_langgraph):
    def scenario(lib):
        tracer = RunCollectorCallbackHandler()
        config = {"callbacks": [tracer], "tags": ["t"], "metadata": {"who": "me"}}
        call.invoke(busy_graph(lib), {"messages": []}, config)
        return list(map(tree, tracer.traced_runs))

    [(name, *_, children)] = same_as_langgraph(scenario)
    assert (name, [child[0] for child in children]) == ("outer", ["agent", "tools", "sub", "ask"])


def test_astream_events_match_langgraph(same_as_langgraph):
    async def events(lib):
        stream = busy_graph(lib).astream_events({"messages": []}, version="v2")
        found = [(e["event"], e["name"], len(e["parent_ids"])) async for e in stream]
        # A Runnable node is invoked and not streamed, so only its node has a chunk.
        found = [event for event in found if event[:2] != ("on_chain_stream", "f")]
        # The graph's own chunks reach the queue by another path, so their place is not fixed.
        return sorted(found, key=lambda event: event[2] == 0)

    found = same_as_langgraph(lambda lib: asyncio.run(events(lib)))
    assert ("on_chat_model_stream", "Scripted", 2) in found
    assert ("on_custom_event", "echoing", 2) in found


def test_a_handler_from_a_with_block_is_found(call):
    with collect_runs() as collector:
        call.invoke(counter(), {"n": 0}, {"run_name": "named", "run_id": (run_id := uuid4())})
    [run] = collector.traced_runs
    assert (run.name, run.id, run.outputs) == ("named", run_id, {"n": 1})


def test_an_async_handler_hears_of_a_failure(call):
    errors = []

    class Handler(AsyncCallbackHandler):
        async def on_chain_error(self, error, **kwargs):
            await asyncio.sleep(0)
            errors.append(type(error))

    with pytest.raises(ZeroDivisionError):
        call.invoke(counter(lambda state: 1 / 0), {"n": 0}, {"callbacks": [Handler()]})
    assert errors == [ZeroDivisionError] * 2


def test_trace_policy_hides_payloads_also_when_it_fails(call):
    policy = TracePolicy(process_inputs=omit_payload, process_outputs=itemgetter("missing"))
    collector = RunCollectorCallbackHandler()
    assert call.invoke(counter(trace_policy=policy), {"n": 0}, {"callbacks": [collector]}) == {
        "n": 1
    }
    [node] = collector.traced_runs[0].child_runs
    assert (node.inputs, node.outputs) == ({}, {})


def test_langsmith_functions_nest_under_their_node(call):
    parents = []
    graph = counter(lambda state: parents.append(get_current_run_tree().name))
    call.invoke(graph, {"n": 0}, {"callbacks": [LangChainTracer(client=MagicMock())]})
    assert parents == ["node"]


def test_config_flows_in_and_out_with_no_handler(call):
    seen = []

    def node(state):
        dispatch_custom_event("unheard", 1)
        seen.append(ensure_config())

    chain = RunnableLambda(lambda state: counter(node).invoke(state))
    call.invoke(chain, {"n": 0}, {"tags": ["t"], "configurable": {"user": "u"}})
    [config] = seen
    assert (config["tags"], config["configurable"]["user"]) == (["t"], "u")
    assert config["metadata"]["langgraph_node"] == "node"
    assert ensure_config()["configurable"] == {}


def test_a_graph_is_a_runnable(call):
    graph = counter()
    chain = (lambda n: {"n": n}) | graph | graph | itemgetter("n")
    assert isinstance(graph, Runnable)
    assert call.invoke(chain, 1) == 3
    assert call.stream(RunnableLambda(dict) | graph, {"n": 1}) == [{"node": {"n": 2}}]
    assert graph.batch([{"n": 1}, {"n": 5}]) == [{"n": 2}, {"n": 6}]
    assert call.invoke(graph.pick("n"), {"n": 1}) == 2
    failing = counter(lambda state: 1 / 0).with_retry(stop_after_attempt=1)
    assert call.invoke(failing.with_fallbacks([graph]), {"n": 1}) == {"n": 2}


@pytest.mark.filterwarnings("ignore:This API is in beta")
def test_a_graph_as_a_tool(call):
    as_tool = counter().as_tool(name="count")
    assert list(as_tool.args) == ["n"]
    assert call.invoke(as_tool, {"n": 1}) == {"n": 2}


def test_astream_events_is_not_held_to_langchains_25_steps():
    builder = StateGraph(Count).add_node("add", lambda s: {"n": s["n"] + 1}).add_edge(START, "add")
    graph = builder.add_conditional_edges("add", lambda s: "add" if s["n"] < 30 else []).compile()

    async def last_event():
        return [event async for event in graph.astream_events({"n": 0}, version="v2")][-1]

    assert asyncio.run(last_event())["data"]["output"] == {"n": 30}


def test_core_is_not_loaded_until_asked_for_and_may_come_after_compiling():
    program = """
import sys
import threading
from stepwell.graph import START, StateGraph
graph = StateGraph(dict).add_node("n", lambda s: {"n": 2}).add_edge(START, "n").compile()
graph.invoke({"n": 1})
assert "langchain_core" not in sys.modules
from langchain_core.runnables import RunnableLambda
assert (RunnableLambda(dict) | graph).invoke({"n": 1}) == {"n": 2}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("taken", [1, 2])
def test_leaving_a_stream_early_ends_every_chain_run(taken):
    builder = StateGraph(Count).add_sequence([(name, lambda s: {"n": 1}) for name in "ab"])
    graph, tracer = builder.add_edge(START, "a").compile(), RunCollectorCallbackHandler()

    async def leave():
        async with aclosing(graph.astream({"n": 0}, {"callbacks": [tracer]})) as stream:
            for _ in range(taken):
                await anext(stream)

    with closing(graph.stream({"n": 0}, {"callbacks": [tracer]})) as stream:
        assert len(list(islice(stream, taken))) == taken
    asyncio.run(leave())
    assert [len(run.child_runs) for run in tracer.traced_runs] == [taken, taken]
    assert not tracer.run_map


def test_collect_runs_hears_of_a_tool(call, same_as_langgraph):
    def scenario(lib):
        builder = lib.StateGraph(lib.MessagesState).add_node(lib.ToolNode([echo]))
        graph = builder.add_edge(START, "tools").compile()
        with collect_runs() as collector:
            call.invoke(graph, asking(tool_call("echo", "1", text="hi")))
        return list(map(tree, collector.traced_runs))

    assert [name for name, *_ in same_as_langgraph(scenario)] == ["echo", "LangGraph"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("inline", [False, True])
def test_each_kind_of_handler_is_told_what_langgraph_tells_it(same_as_langgraph, is_async, inline):
    def scenario(lib):
        heard = []

        def hearing(event):
            def hear(self, *args, **details):
                is_on_loop = threading.current_thread() is threading.main_thread()
                heard.append((event, len(args), sorted(details), details["tags"], is_on_loop))

            async def hear_later(*args, **details):
                await asyncio.sleep(0)
                hear(*args, **details)

            return hear_later if is_async else hear

        events = ("on_chain_start", "on_chain_end", "on_chain_error")
        methods = {event: hearing(event) for event in events}
        handler = type("Handler", (BaseCallbackHandler,), {**methods, "run_inline": inline})()
        builder = (
            lib.StateGraph(Count)
            .add_node("fine", lambda state: state)
            .add_node("bad", lambda state: 1 / 0)
        )
        graph = builder.add_edge(START, "fine").add_edge("fine", "bad").compile()
        with pytest.raises(ZeroDivisionError):
            asyncio.run(graph.ainvoke({"n": 0}, {"callbacks": [handler]}))
        return heard

    assert len(same_as_langgraph(scenario)) == 6
