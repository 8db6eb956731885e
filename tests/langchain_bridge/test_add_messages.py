import subprocess
import sys
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langgraph.graph import message as peer

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.graph.message import (
    REMOVE_ALL_MESSAGES,
    MessageGraph,
    add_messages,
    input_message_id,
    push_message,
)

ids = st.sampled_from("abcdef")
kept = st.builds(lambda text, id: HumanMessage(text, id=id), st.text("xyz", max_size=2), ids)
writes = st.lists(st.lists(kept | ids.map(RemoveMessage), max_size=3), max_size=3)


def outcome(merge):
    try:
        return merge()
    except ValueError as error:
        return str(error)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(kept, max_size=4), writes)
def test_merges_as_langgraph_does_one_by_one_and_in_a_batch(state, writes):
    def folded(reducer):
        merged = state
        for write in writes:
            merged = reducer(merged, write)
        return merged

    before = list(state)
    expected = outcome(lambda: folded(peer.add_messages))
    assert outcome(lambda: folded(add_messages)) == expected
    assert outcome(lambda: add_messages.batch(state, writes)) == expected
    assert state == before


def test_converts_message_likes_and_gives_ids_in_place():
    bare = HumanMessage("a")
    merged = add_messages([AIMessageChunk("c"), {"role": "user", "content": "d"}], [bare, "e"])
    assert [type(m) for m in merged] == [AIMessage, HumanMessage, HumanMessage, HumanMessage]
    assert merged[2] is bare
    assert len({m.id for m in merged} - {None}) == 4


def test_remove_all_keeps_only_what_follows():
    write = [HumanMessage("b"), RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("c")]
    assert [m.content for m in add_messages.batch([HumanMessage("a", id="1")], [write])] == ["c"]


def test_an_id_changed_in_place_is_seen():
    state = add_messages.batch([], [[HumanMessage("a", id="old")]])
    state[0].id = "new"
    assert add_messages.batch(state, [HumanMessage("b", id="new")]) == [HumanMessage("b", id="new")]


def test_openai_format_converts_blocks_and_keeps_ids():
    class State(TypedDict):
        messages: Annotated[list, add_messages(format="langchain-openai")]

    use = AIMessage([{"type": "tool_use", "id": "c", "name": "f", "input": {}}], id="1")
    graph = StateGraph(State).add_node("n", lambda s: {"messages": use}).add_edge(START, "n")
    [message] = graph.compile().invoke({"messages": []})["messages"]
    assert (message.id, message.content, message.tool_calls[0]["name"]) == ("1", "", "f")


def test_input_ids_come_from_the_run_id_and_survive_a_replay():
    run_id = UUID(int=5)
    builder = StateGraph(MessagesState).add_node("n", lambda s: None).add_edge(START, "n")
    graph = builder.compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t", "run_id": run_id}}
    first = graph.invoke({"messages": ["a", ("ai", "b")]}, config)["messages"]
    assert [m.id for m in first] == [peer.input_message_id(run_id, "messages", i) for i in (0, 1)]
    assert first[1].id == input_message_id(str(run_id), "messages", 1)
    assert graph.invoke(None, list(graph.get_state_history(config))[-1].config)["messages"] == first


def test_push_message_streams_at_once_and_lands_in_the_state():
    def node(state):
        push_message(AIMessage("kept", id="1"))
        push_message(AIMessage("shown", id="2"), state_key=None)
        return {"messages": [AIMessage("last")]}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()
    streamed = [m.content for m, _ in graph.stream({"messages": []}, stream_mode="messages")]
    assert streamed == ["kept", "shown", "last"]
    assert [m.content for m in graph.invoke({"messages": []})["messages"]] == ["kept", "last"]


def test_message_graph_names_its_replacement():
    with pytest.raises(NotImplementedError, match=r"StateGraph\(MessagesState\)"):
        MessageGraph()


def test_imports_without_langchain_core_and_says_what_to_install():
    program = """
import sys
sys.modules["langchain_core"] = None
from stepwell.graph import MessagesState, add_messages
add_messages([], ["hi"])
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install 'stepwell[langchain]'" in done.stderr.splitlines()[-1]
