"""Small cases of what random programs once showed to differ from LangGraph."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

from stepwell.channels import DeltaChannel, Topic
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.func import entrypoint
from stepwell.graph import START, StateGraph
from stepwell.types import Command, interrupt


class Log(TypedDict):
    log: Annotated[list, operator.add]


class Draft(Log):
    draft: str


def fan(nodes, state=Log, **schemas):
    builder = StateGraph(state, **schemas)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def test_a_subgraph_streams_only_its_output_keys(via):
    child = fan({"write": lambda _: {"draft": "private"}}, Draft, output_schema=Log).compile()
    graph = fan({"child": child}).compile()
    chunks = via(graph).stream({"log": []}, subgraphs=True, stream_mode=["updates", "values"])
    assert [data for ns, _, data in chunks if ns] == [{"log": []}, {"write": None}]


def test_parallel_nodes_start_by_name(via, thread):
    started = []
    graph = fan({name: lambda _, name=name: started.append(name) for name in "cab"})
    graph = graph.compile(InMemorySaver())
    chunks = via(graph).stream({"log": []}, thread | {"max_concurrency": 1}, stream_mode="debug")
    assert chunks[1]["payload"]["next"] == started == ["a", "b", "c"]
    assert [chunk["payload"]["name"] for chunk in chunks if chunk["type"] == "task"] == started


def test_an_input_checkpoint_is_streamed_as_a_dict(via, thread):
    @dataclass
    class Count:
        count: int = 0

    graph = fan({"idle": lambda _: None}, Count).compile(InMemorySaver())
    parts = via(graph).stream({"count": 1}, thread, stream_mode="checkpoints", version="v2")
    assert [part["data"]["values"] for part in parts] == [{}, Count(1), Count(1)]


def test_a_breakpoint_in_a_subgraph_is_streamed_by_the_root(via, thread):
    child = fan({"inner": lambda _: None}).compile(interrupt_before=["inner"])
    graph = fan({"child": child}).compile(InMemorySaver())
    assert via(graph).stream({"log": []}, thread, subgraphs=True) == [((), {"__interrupt__": ()})]


def test_a_paused_entrypoint_does_not_show_its_earlier_result(thread):
    @entrypoint(InMemorySaver())
    def ask(question):
        return interrupt(question)

    ask.invoke("first?", thread)
    assert ask.invoke(Command(resume="yes"), thread) == "yes"
    parts = ask.stream("second?", thread, stream_mode="values", version="v2")
    assert [part["data"] for part in parts] == [{}]


def test_schemas_do_not_share_channels_that_differ_only_in_their_settings():
    def log_after_two_writes(channel):
        graph = fan(
            {"a": lambda _: {"log": ["a"]}}, TypedDict("S", {"log": Annotated[list, channel]})
        )
        return graph.compile().invoke({"log": ["in"]})["log"]

    assert log_after_two_writes(Topic(str)) == ["a"]
    assert log_after_two_writes(Topic(str, accumulate=True)) == ["in", "a"]
    assert log_after_two_writes(DeltaChannel(lambda old, writes: old + writes[0])) == ["in", "a"]
    assert log_after_two_writes(DeltaChannel(lambda old, writes: writes[0] + old)) == ["a", "in"]
