from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_bridge.scripted_model import Scripted, asking, tool_call
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from stepwell.graph import START, MessagesState, StateGraph

HELLO = {"messages": ["one two"]}


def line(lib, **nodes):
    builder = lib.StateGraph(lib.MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


def speak(state):
    return {"messages": [Scripted().invoke(state["messages"])]}


def say(text):
    return lambda state: {"messages": [*state["messages"], AIMessage(text)]}


def told(chunks):
    return [(m.content.strip(), meta["langgraph_node"]) for m, meta in chunks if m.content]


def test_tokens_then_whole_messages_each_once(call, same_as_langgraph):
    def scenario(lib):
        graph = line(lib, model=speak, add=say("extra")).compile()
        return told(call.stream(graph, HELLO, stream_mode="messages"))

    assert same_as_langgraph(scenario) == [("one", "model"), ("two", "model"), ("extra", "add")]


@pytest.mark.parametrize(
    "model", [Scripted(disable_streaming=True), Scripted().with_config(tags=["nostream"])]
)
def test_a_model_that_does_not_stream_gives_one_message(call, same_as_langgraph, model):
    def scenario(lib):
        graph = line(lib, model=lambda s: {"messages": model.invoke(s["messages"])}).compile()
        return told(call.stream(graph, HELLO, stream_mode="messages"))

    assert same_as_langgraph(scenario) == [("one two", "model")]


def test_metadata_has_ids_and_tags_but_no_other_configurable_value(call, same_as_langgraph):
    def scenario(lib):
        config = {"tags": ["t"], "configurable": {"thread_id": "1", "api_key": "secret"}}
        chunks = call.stream(
            line(lib, model=speak).compile(), HELLO, config, stream_mode="messages"
        )
        return {key: value for key, value in chunks[0][1].items() if "checkpoint_ns" not in key}

    metadata = same_as_langgraph(scenario)
    assert (metadata["thread_id"], metadata["tags"], "api_key" in metadata) == ("1", ["t"], False)


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("how", ["node", "called", "streamed", "tool", "hand-off"])
def test_messages_of_a_subgraph(call, same_as_langgraph, subgraphs, how):
    def scenario(lib):
        def leave(state):
            update = say("handed")(state)
            return (
                lib.Command(graph=lib.Command.PARENT, update=update) if how == "hand-off" else None
            )

        inner = line(lib, model=speak, leave=leave).compile()

        @tool
        def delegate() -> str:
            """Ask the inner graph."""
            return inner.invoke(HELLO)["messages"][-1].content

        def streamed(state):
            tokens = told(inner.stream(state, stream_mode="messages"))
            return {"messages": [AIMessage(repr(tokens))]}

        nodes = {"called": lambda s: inner.invoke(s), "streamed": streamed}
        nodes["tool"] = lib.ToolNode([delegate])
        graph = line(lib, outer=nodes.get(how, inner), end=say("end")).compile()
        given = asking(*(tool_call("delegate", i) for i in "ab")) if how == "tool" else HELLO
        chunks = call.stream(graph, given, stream_mode="messages", subgraphs=subgraphs)
        places = [[part.partition(":")[0] for part in c[0]] if subgraphs else [] for c in chunks]
        pairs = [c[1] if subgraphs else c for c in chunks]
        found = [(p[:1], told([pair])) for p, pair in zip(places, pairs, strict=True)]
        return sorted(found) if how == "tool" else found

    assert same_as_langgraph(scenario)


def test_tokens_from_a_thread_that_was_handed_the_config(call):
    def node(state, config):
        with ThreadPoolExecutor() as pool:
            return {"messages": pool.submit(Scripted().invoke, "a b", config).result()}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    assert told(call.stream(graph, HELLO, stream_mode="messages")) == [("a", "node"), ("b", "node")]


def test_tools_mode(call, same_as_langgraph):
    def scenario(lib):
        @tool
        def count(to: int, runtime: lib.ToolRuntime) -> str:
            """Count."""
            for number in range(to):
                runtime.emit_output_delta(number)
            return str(1 / to) if to >= 0 else lib.interrupt("?")

        graph = line(lib, tools=lib.ToolNode([count], handle_tool_errors=True)).compile()
        calls = [tool_call("count", str(to), to=to) for to in (2, 0, -1)]
        events = [e for c in calls for e in call.stream(graph, asking(c), stream_mode="tools")]
        for event in events:
            event["output"] = getattr(event.get("output"), "content", None)
        return sorted(events, key=lambda event: event["tool_call_id"])

    kinds = [event["event"].removeprefix("tool-") for event in same_as_langgraph(scenario)]
    assert kinds == ["started", "started", "error", "started", *["output-delta"] * 2, "finished"]
