"""Listing, erasing and pruning the threads of real graphs."""

import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from shapes import asks, chain, fails, says

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import FormatVersionError, ThreadConflictError
from stepwell.graph import START, StateGraph
from stepwell.types import Command


def test_erasing_an_owner_stops_a_first_run_that_has_not_committed(saver, thread):
    owner, started, proceed = uuid.uuid4().hex, threading.Event(), threading.Event()
    thread["configurable"]["thread_owner"] = owner

    def route(state):
        started.set()
        proceed.wait(5)
        return "a"

    builder = StateGraph(dict).add_node("a", lambda state: state)
    graph = builder.add_conditional_edges(START, route).compile(saver)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(graph.invoke, {"private": True}, thread)
        started.wait(5)
        count = saver.delete_owner(owner)
        proceed.set()
        with pytest.raises(ThreadConflictError):
            run.result()
    assert count == 1
    assert not list(saver.threads(owner=owner))


def test_a_database_with_only_langgraphs_threads_does_not_list_as_empty(tmp_path, thread):
    connection = sqlite3.connect(path := tmp_path / "old.db")
    connection.executescript(
        "CREATE TABLE checkpoints (thread_id, checkpoint_id); INSERT INTO checkpoints VALUES (1, 1)"
    )
    connection.close()
    with SqliteSaver.from_conn_string(str(path)) as saver:
        graph = chain(a=says("a")).compile(saver)
        for listing in (saver.threads, lambda: saver.list(None), graph.check_threads):
            with pytest.raises(FormatVersionError, match="stepwell import"):
                list(listing())
        assert graph.recover() == []
        graph.invoke({}, thread)
        assert len(list(saver.threads())) == 1
        assert not list(saver.threads(status="error"))


def test_pruning_an_edited_thread_keeps_a_subgraph_that_no_task_is_named_for(saver, thread):
    ran = []
    inner = chain(first=says("first", ran), ask=asks("go on?")).compile()
    builder = chain(a=says("a")).add_edge("a", "b")
    builder.add_node("b", fails(1), error_handler=lambda state: inner.invoke({}))
    graph = builder.compile(saver)
    graph.invoke({}, thread)
    graph.update_state(thread, {"note": "edited"})
    for _ in range(2):
        saver.prune([thread["configurable"]["thread_id"]])
    assert graph.invoke(Command(resume="yes"), thread)["log"] == ["a", "first", "yes"]
    assert ran == ["first"]
