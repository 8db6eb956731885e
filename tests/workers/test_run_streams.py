"""Following a run from elsewhere."""

import threading

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from worker_kit import Log, chain

from stepwell.graph import START, StateGraph
from stepwell.types import Command, Send, interrupt
from stepwell.workers import RunFailedError, Worker


def fan_out(saver):
    builder = StateGraph(Log).add_node("leaf", lambda number: {"log": [number]})
    builder.add_node("quiet", lambda state: None).add_node("ask", lambda s: {"log": [interrupt(1)]})
    builder.add_conditional_edges(START, lambda state: [Send("leaf", n) for n in range(12)])
    return builder.add_edge("leaf", "quiet").add_edge("quiet", "ask").compile(saver)


def test_a_stream_goes_on_from_any_cursor_and_holds_only_its_own_run(saver, thread):
    graph = fan_out(saver)
    with Worker(graph):
        run = graph.submit({"log": []}, thread)
        events = list(run.stream())
        question = graph.get_state(thread).interrupts
        answer = graph.submit(Command(resume="yes"), thread)
        assert [event.data for event in answer.stream()] == [{"ask": {"log": ["yes"]}}]
    leaves = [{"leaf": {"log": [number]}} for number in range(12)]
    assert [e.data for e in events] == [*leaves, {"quiet": None}, {"__interrupt__": question}]
    for seen, event in enumerate(events, 1):
        assert list(run.stream(after=event.cursor)) == events[seen:]
    for cursor in ("yesterday", 7, events[0].cursor, events[-1].cursor):
        with pytest.raises(ValueError, match="cursor of an event of this run"):
            next(answer.stream(after=cursor))


def test_a_reader_that_reconnects_gets_the_finished_steps_and_then_live_chunks(saver, thread):
    go, large = threading.Event(), "long " * 10_000
    model = GenericFakeChatModel(messages=iter(["one two"]))

    def talk(state, writer):
        assert go.wait(10)
        writer(large)
        writer(threading.Lock())  # Cannot be sent, which is no reason to fail the run.
        return {"log": [model.invoke("hello").content]}

    inner = chain({"talk": talk})
    nodes = {"a": lambda s: {"log": ["a"]}, "b": lambda s: {"log": ["b"]}}
    graph = chain({**nodes, "inner": lambda s: inner.invoke({"log": []})}, saver)
    with Worker(graph):
        run = graph.submit({"log": []}, thread)
        stream = graph.get_run(run.id).stream(after=next(run.stream()).cursor)
        assert next(stream).data == {"b": {"log": ["b"]}}
        go.set()
        custom, *tokens, update = stream
    assert (custom.mode, custom.data, custom.ns[0][:6]) == ("custom", large, "inner:")
    assert [(e.mode, e.data[0].content) for e in tokens] == [
        ("messages", token) for token in ("one", " ", "two")
    ]
    assert update.data == {"inner": {"log": ["one two"]}}
    assert list(run.stream(after=tokens[-1].cursor)) == [update]


def test_live_chunks_keep_their_place_among_the_updates(saver, thread):
    go = threading.Event()

    def step(state, writer):
        assert go.wait(10)
        writer(len(state["log"]))
        return {"log": [len(state["log"])]}

    graph = chain({"first": lambda s: None, **{f"n{n}": step for n in range(40)}}, saver)
    with Worker(graph):
        stream = graph.submit({"log": []}, thread).stream()
        next(stream)
        go.set()
        seen = [event.data for event in stream]
    assert seen == [each for n in range(40) for each in (n, {f"n{n}": {"log": [n]}})]


def test_a_stream_gives_the_steps_before_a_failure(saver, thread):
    graph = chain({"a": lambda s: {"log": ["a"]}, "b": lambda s: 1 / 0}, saver)
    with Worker(graph):
        stream = graph.submit({"log": []}, thread).stream()
        assert next(stream).data == {"a": {"log": ["a"]}}
        with pytest.raises(RunFailedError, match="ZeroDivisionError"):
            next(stream)
