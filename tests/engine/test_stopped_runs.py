"""Runs that are stopped from outside, or leave something running behind them."""

import asyncio
import contextlib
import contextvars
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from shapes import chain, fails, says, side_by_side

from stepwell._engine import pump
from stepwell._storage import pruning
from stepwell._storage.backend import Commit
from stepwell.errors import GraphChangedError, ThreadBusyError
from stepwell.func import task
from stepwell.types import Command, interrupt, sleep


def status_of(saver, thread):
    return next(saver.threads(search=thread["configurable"]["thread_id"])).status


@pytest.mark.parametrize("at", range(3))
def test_ctrl_c_during_a_commit_leaves_a_sound_thread(saver, thread, monkeypatch, at):
    perform, commits = saver.backend.perform, iter(range(99))

    def interrupted(request):
        if isinstance(request, Commit) and next(commits) == at:
            raise KeyboardInterrupt
        return perform(request)

    graph = chain(a=says("a"), b=says("b"), c=says("c")).compile(saver)
    graph.invoke({}, thread)
    monkeypatch.setattr(saver.backend, "perform", interrupted)
    with pytest.raises(KeyboardInterrupt):
        graph.invoke({}, thread)
    result = graph.invoke(None if graph.get_state(thread).next else {}, thread)
    assert result == graph.get_state(thread).values == {"log": list("abcabc")}
    history = list(graph.get_state_history(thread))
    assert [each.parent_config for each in history[:-1]] == [each.config for each in history[1:]]
    assert not pruning.verify(saver.backend.rows(thread["configurable"]["thread_id"]))


def test_a_blocking_sibling_of_a_failed_task_is_saved_and_not_repeated(saver, thread, via):
    ran, started = [], threading.Event()
    flaky = fails(1)

    def slow(state):
        started.set()
        time.sleep(0.05)
        return says("slow", ran)(state)

    builder = side_by_side(slow=slow, flaky=lambda state: started.wait(5) and flaky(state))
    graph = via(builder.compile(saver))
    with pytest.raises(ConnectionError):
        graph.invoke({}, thread)
    assert graph.invoke(None, thread) == {"log": ["slow"]}
    assert ran == ["slow"]


def test_a_task_that_outlives_its_cancelled_run_cannot_affect_the_next(saver, thread):
    ran, started, proceed, ended = [], threading.Event(), threading.Event(), threading.Event()

    @task
    def pay():
        ran.append("pay")
        if not started.is_set():
            started.set()
            proceed.wait(5)

    def node(state):
        try:
            pay().result()
        except Exception:
            ended.set()
            raise
        return {"log": [interrupt("done?")]}

    async def main():
        graph = chain(node=node).compile(saver)
        run = asyncio.create_task(graph.ainvoke({}, thread))
        await asyncio.to_thread(started.wait)
        while run.cancel():  # The first waits for the call, and the second gives it up.
            await asyncio.sleep(0)
        await graph.ainvoke(None, thread)
        proceed.set()
        await asyncio.to_thread(ended.wait, 5)
        return await graph.ainvoke(Command(resume="yes"), thread)

    assert asyncio.run(main()) == {"log": ["yes"]}
    assert ran == ["pay", "pay"]


def test_a_cancelled_recovery_is_left_for_the_next(saver, thread):
    async def main():
        woken = asyncio.Event()

        async def nap(state):
            sleep(0.01)
            if not woken.is_set():
                woken.set()
                await asyncio.sleep(60)

        graph = chain(nap=nap).compile(saver, name=thread["configurable"]["thread_id"])
        await graph.ainvoke({}, thread)
        await asyncio.sleep(0.02)
        recovery = asyncio.create_task(graph.arecover())
        await woken.wait()
        recovery.cancel()
        await asyncio.wait([recovery])
        return await graph.arecover()

    assert [each.outcome for each in asyncio.run(main())] == ["finished"]


def test_recoveries_that_skip_a_thread_do_not_count_as_its_crashes(saver, thread):
    builder, name = chain(nap=lambda state: sleep(0.01)), thread["configurable"]["thread_id"]
    old, new = builder.compile(saver, name=name), builder.compile(saver, name=name, version=2)
    new.invoke({}, thread)
    time.sleep(0.02)
    for _ in range(5):
        [(_, outcome, error)] = old.recover()
        assert (outcome, type(error)) == ("skipped", GraphChangedError)
    assert [each.outcome for each in new.recover()] == ["finished"]


def test_another_request_on_a_pool_thread_does_not_cut_a_stream_short(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)
    impatient = {"configurable": {**thread["configurable"], "multitask_timeout": 0.02}}
    with ThreadPoolExecutor(1) as pool:

        def serve(function, *args):
            """As a web server calls blocking code: on any thread, in the request's context."""
            return pool.submit(contextvars.Context().run, function, *args).result()

        stream = graph.stream({}, thread)
        assert serve(next, stream) == {"a": {"log": ["a"]}}
        with pytest.raises(ThreadBusyError):
            serve(graph.invoke, {}, impatient)
        assert serve(list, stream) == [{"b": {"log": ["b"]}}]


def test_a_reader_on_another_thread_may_abandon_its_own_stream(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)

    def read():
        stream = graph.stream({}, thread)
        next(stream)
        return graph.invoke(None, thread)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(read).result() == {"log": ["a", "b"]}


def test_an_edit_from_a_task_that_the_streams_reader_awaits_is_taken_up(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)
    impatient = {"configurable": {**thread["configurable"], "multitask_timeout": 0.5}}

    async def main():
        async for chunk in graph.astream({}, thread):
            if "a" in chunk:
                await asyncio.gather(graph.aupdate_state(impatient, {"log": ["edit"]}))

    asyncio.run(main())
    assert graph.get_state(thread).values == {"log": ["a", "edit", "b"]}


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_cancelling_again_and_again_at_any_moment_leaves_the_thread_resumable(
    saver, thread, durability
):
    async def pause(state):
        await asyncio.sleep(0)

    inner = side_by_side(x=says("x"), y=pause).compile()
    builder = side_by_side(inner=inner, other=says("other")).add_node("last", says("last"))
    graph = builder.add_edge(["inner", "other"], "last").compile(saver)

    async def read(config):
        modes = ["updates", "custom"]
        stream = graph.astream({}, config, stream_mode=modes, durability=durability)
        async with contextlib.aclosing(stream):
            async for _ in stream:
                pass

    async def main():
        for moment in range(25):
            name = f"{thread['configurable']['thread_id']}-{moment:02}"
            config = {"configurable": {"thread_id": name, "multitask_strategy": "reject"}}
            reader = asyncio.create_task(read(config))
            for _ in range(moment):
                await asyncio.sleep(0.0002 * (moment % 2))
            while reader.cancel():  # As an anyio cancel scope does.
                await asyncio.sleep(0)
            has_begun = (await graph.aget_state(config)).created_at
            assert not has_begun or status_of(saver, config) in ("interrupted", "idle")
            result = await graph.ainvoke(None if has_begun else {}, config)
            assert result == {"log": ["x", "other", "last"]}

    asyncio.run(main())


def test_a_question_asked_inside_a_task_group_pauses(saver, thread):
    async def ask():
        return interrupt("go on?")

    async def node(state):
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(ask())
        return {"log": [answer.result()]}

    graph = chain(node=node).compile(saver)
    asyncio.run(graph.ainvoke({}, thread))
    assert asyncio.run(graph.ainvoke(Command(resume="yes"), thread)) == {"log": ["yes"]}


def test_a_task_that_the_streams_reader_awaits_may_resume_the_thread(saver, thread, monkeypatch):
    monkeypatch.setattr(pump, "_HEIRS_WAIT_SECONDS", 0.01)
    graph = chain(a=says("a"), b=says("b")).compile(saver)

    async def main():
        async for _ in graph.astream({}, thread):
            return await asyncio.create_task(graph.ainvoke(None, thread))

    assert asyncio.run(main()) == {"log": ["a", "b"]}
