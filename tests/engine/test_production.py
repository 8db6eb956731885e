"""Timers, deploys, owners and idempotency keys, in one process."""

import time
import uuid
from dataclasses import dataclass
from typing import TypedDict

import pytest
from shapes import Log, asked, asks, chain, fails, says, side_by_side

from stepwell.errors import GraphChangedError, ThreadAccessError, UnknownInterruptError
from stepwell.func import entrypoint, task
from stepwell.graph import START, StateGraph
from stepwell.types import Command, RetryPolicy, Send, interrupt, sleep


@pytest.fixture
def name():
    """Keeps a test's graph apart from the others in a shared database."""
    return uuid.uuid4().hex


def status_of(saver, thread):
    (found,) = saver.threads(search=thread["configurable"]["thread_id"])
    return found.status


def test_a_sleeper_is_woken_only_when_due(saver, via, thread, name):
    child = chain(nap=lambda s: sleep(0.5)).compile()
    graph = via(chain(child=child, after=says("awake")).compile(saver, name=name))
    graph.invoke({}, thread)
    graph.invoke(None, thread)
    assert status_of(saver, thread) == "sleeping" and graph.recover() == []
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume="wake up"), thread)
    time.sleep(0.5)
    assert [(r.thread_id, r.outcome) for r in graph.recover()] == [
        (thread["configurable"]["thread_id"], "finished")
    ]
    assert graph.get_state(thread).values == {"log": ["awake"]}


def test_an_unanswered_question_takes_its_default_and_refuses_a_late_answer(
    saver, via, thread, name
):
    def ask(state, runtime, config):
        answer = interrupt("ok?", timeout=0.05, default="no")
        return {"log": [answer, runtime.context, config["configurable"].get("key")]}

    graph = via(chain(ask=ask).compile(saver, name=name))
    graph.invoke({}, thread)
    time.sleep(0.06)
    with pytest.raises(UnknownInterruptError, match="time is up"):
        graph.invoke(Command(resume="yes"), thread)
    graph.recover({"configurable": {"key": "k"}}, context=len)
    assert graph.get_state(thread).values == {"log": ["no", 32, "k"]}


def test_an_answer_in_time_beats_the_default(saver, thread):
    graph = chain(ask=lambda s: {"log": [interrupt("?", timeout=60, default="no")]}).compile(saver)
    graph.invoke({}, thread)
    assert graph.invoke(Command(resume="yes"), thread) == {"log": ["yes"]}


def test_recovery_leaves_other_graphs_alone_and_reports_unknown_nodes(saver, thread, name):
    chain(nap=lambda s: sleep(0.01)).compile(saver, name=name).invoke({}, thread)
    time.sleep(0.02)
    assert chain(nap=says("x")).compile(saver, name=name + "2").recover() == []
    (report,) = chain(other=says("x")).compile(saver, name=name).recover()
    assert report.outcome == "skipped" and "'nap'" in str(report.error)
    assert status_of(saver, thread) == "sleeping"


def test_the_idempotency_key_follows_the_task(saver, via, thread):
    keys, flaky = [], fails(1)

    def pay(state, runtime):
        keys.append(runtime.idempotency_key)
        flaky(state)
        interrupt("?")

    builder = StateGraph(Log).add_node(pay, retry_policy=RetryPolicy(0, jitter=False))
    graph = via(builder.add_edge(START, "pay").compile(saver))
    graph.invoke({}, thread)
    graph.update_state(thread, {"note": "edit"})
    graph.invoke(Command(resume="yes"), thread)
    assert len(keys) == 3 and len(set(keys)) == 1
    graph.invoke(None, graph.get_state_history(thread)[1].config)
    graph.invoke({}, thread)
    graph.invoke({}, {"configurable": {"thread_id": uuid.uuid4().hex}})
    assert len(set(keys)) == 4


def test_parallel_tasks_and_calls_have_keys_of_their_own():
    inner = task(lambda runtime: runtime.idempotency_key)
    node = lambda s, runtime: {"log": [runtime.idempotency_key, inner().result(), inner().result()]}  # noqa: E731
    assert len(set(side_by_side(a=node, b=node).compile().invoke({})["log"])) == 6


@pytest.mark.parametrize("setting", [None, True])
def test_aliases_cover_send_targets_and_subgraphs(setting, saver, via, thread, name):
    ran = []

    def release(child_name, ask_name, **renamed):
        child = StateGraph(Log).add_node("email", says("email", ran)).add_edge(START, "email")
        child.add_node(ask_name, asks("?"), **renamed.get("ask", {})).add_edge("email", ask_name)
        builder = StateGraph(Log).add_node(
            child_name, child.compile(setting), **renamed.get("child", {})
        )
        builder.add_conditional_edges(START, lambda s: [Send(child_name, {})])
        return via(builder.compile(saver, name=name))

    release("old", "old_ask").invoke({}, thread)
    for broken, missing in [
        (release("new", "old_ask"), "'old'"),
        (release("old", "new_ask"), "'old_ask'"),
    ]:
        (problem,) = broken.check_threads()
        assert missing in problem.reason
    with pytest.raises(GraphChangedError, match="'old'"):
        release("new", "old_ask").invoke(Command(resume="lost?"), thread)
    graph = release("new", "new_ask", child={"aliases": ["old"]}, ask={"aliases": ["old_ask"]})
    assert graph.check_threads() == [] and graph.get_state(thread).next == ("new",)
    assert graph.invoke(Command(resume="yes"), thread) == {"log": ["email", "yes"]}
    assert ran == ["email"]


def test_migrations_upgrade_a_stored_state_once(saver, via, thread, name):
    old, new = TypedDict("old", {"euros": int}), TypedDict("new", {"cents": int, "log": list})
    first = via(chain(old, ask=asks("?")).compile(saver, name=name))
    first.invoke({"euros": 3}, thread)
    builder = chain(new, ask=asks("?"))
    (problem,) = via(builder.compile(saver, name=name, version=2)).check_threads()
    assert "no migration from version 1" in problem.reason
    upgrades = {1: lambda s: {"cents": s["euros"] * 100}, 2: lambda s: {"cents": s["cents"] + 1}}
    graph = via(builder.compile(saver, name=name, version=3, migrations=upgrades))
    assert graph.get_state(thread).values == {"cents": 301}
    assert graph.invoke(Command(resume="yes"), thread) == {"cents": 301, "log": ["yes"]}
    assert graph.get_state(thread).values["cents"] == 301
    with pytest.raises(GraphChangedError, match="saved by version 3"):
        first.invoke({"euros": 1}, thread)


def test_a_new_field_with_a_default_just_works(saver, thread):
    @dataclass
    class Old:
        note: str

    @dataclass
    class New:
        note: str
        currency: str = "EUR"

    chain(Old, ask=lambda s: interrupt("?")).compile(saver).invoke({"note": "x"}, thread)
    graph = chain(New, ask=lambda s: interrupt("?") and {"note": s.currency}).compile(saver)
    assert graph.invoke(Command(resume=True), thread)["note"] == "EUR"


@pytest.mark.parametrize("other", [{"thread_owner": "tenant-2"}, {}])
def test_only_its_owner_reaches_a_thread(other, saver, via, thread):
    graph = via(chain(child=chain(ask=asks("?")).compile()).compile(saver))
    mine = {"configurable": {**thread["configurable"], "thread_owner": "tenant-1"}}
    theirs = {"configurable": {**thread["configurable"], **other}}
    graph.invoke({}, mine)
    for attempt in (
        lambda: graph.invoke({}, theirs),
        lambda: graph.invoke(Command(resume="yes"), theirs),
        lambda: graph.stream(None, theirs),
        lambda: graph.get_state(theirs),
        lambda: graph.get_state_history(theirs),
        lambda: graph.update_state(theirs, {"note": "x"}),
    ):
        with pytest.raises(ThreadAccessError):
            attempt()
    assert graph.get_state(graph.get_state(mine).tasks[0].state).next == ("ask",)
    assert asked(graph.invoke(None, graph.get_state(mine).config)) == ["?"]


def test_a_transactional_task_needs_a_sql_saver(thread):
    from stepwell.checkpoint.memory import InMemorySaver

    pay = task(transactional=True)(lambda connection: 1)
    with pytest.raises(Exception, match="needs a SQL database"):
        entrypoint(checkpointer=InMemorySaver())(lambda _: pay().result()).invoke(1, thread)
