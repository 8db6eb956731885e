import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from shapes import asks, chain, fails, says, side_by_side

from stepwell.config import get_stream_writer
from stepwell.errors import ThreadBusyError
from stepwell.types import Command


def test_the_order_of_chunks_within_a_step(saver, via, thread):
    modes = ["values", "updates", "tasks", "checkpoints"]
    chunks = via(chain(a=says("a")).compile(saver)).stream({"log": []}, thread, stream_mode=modes)
    assert [mode for mode, _ in chunks] == [
        *("checkpoints", "values", "checkpoints"),
        *("tasks", "updates", "tasks", "values", "checkpoints"),
    ]


def test_chunks_of_subgraphs_come_with_their_namespace(via):
    graph = via(chain(child=chain(a=says("a")).compile()).compile())
    inner, outer = graph.stream({}, subgraphs=True, version="v2")
    assert inner["ns"][0].startswith("child:") and inner["data"] == {"a": {"log": ["a"]}}
    assert outer == {"type": "updates", "ns": (), "data": {"child": {"log": ["a"]}}}


def test_a_custom_chunk_arrives_while_its_node_runs():
    was_read = threading.Event()

    def node(state):
        get_stream_writer()("working")
        return {"log": [was_read.wait(10)]}

    graph = chain(node=node).compile()
    stream = graph.stream({}, stream_mode=["custom", "updates"])
    assert next(stream) == ("custom", "working")
    was_read.set()
    assert list(stream) == [("updates", {"node": {"log": [True]}})]


def test_a_result_is_saved_before_it_is_streamed(saver, thread):
    slow = lambda s: time.sleep(0.1)  # noqa: E731
    graph = (
        side_by_side(a=says("a"), slow=slow)
        .add_node("b", says("b"))
        .add_edge("a", "b")
        .compile(saver)
    )
    for chunk in graph.stream({}, thread):
        for word in (next(iter(chunk.values())) or {}).get("log", ()):
            assert word in graph.get_state(thread).values["log"]


def test_a_failed_tasks_result_is_streamed_before_the_error():
    chunks = []
    with pytest.raises(ConnectionError) as caught:
        chunks.extend(chain(a=fails(1)).compile().stream({}, stream_mode="tasks"))
    assert chunks[-1]["error"] is caught.value


@pytest.mark.parametrize("closes", [True, False])
def test_leaving_a_stream_leaves_the_thread_resumable_at_once(closes, saver, thread):
    ran = []
    graph = chain(a=says("a", ran), b=says("b", ran)).compile(saver)
    stream = graph.stream({}, thread)
    next(stream)
    if closes:
        stream.close()
    at_once = {"configurable": {**thread["configurable"], "multitask_strategy": "reject"}}
    assert graph.invoke(None, at_once) == {"log": ["a", "b"]}
    assert (list(stream), ran) == ([], ["a", "b"])


def test_a_stream_that_only_the_garbage_collector_finds_gives_its_thread_up(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)
    cycle = [graph.stream({}, thread)]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    with ThreadPoolExecutor(1) as elsewhere:
        assert elsewhere.submit(graph.invoke, None, thread).result(10) == {"log": ["a", "b"]}


def test_an_edit_from_inside_the_stream_loop_is_taken_up(saver, thread):
    graph = chain(a=says("a"), b=lambda s: {"log": [s["note"]]}).compile(saver)
    for chunk in graph.stream({"note": "old"}, thread):
        if "a" in chunk:
            graph.update_state(thread, {"note": "new"})
    assert graph.get_state(thread).values["log"] == ["a", "new"]


def test_an_answer_from_inside_the_async_stream_loop_works(saver, thread):
    async def slow(state):
        await asyncio.sleep(0.05)
        return {"log": ["slow"]}

    async def main():
        graph = side_by_side(ask=asks("?"), slow=slow).compile(saver)
        return [
            await graph.ainvoke(Command(resume="yes"), thread)
            async for chunk in graph.astream({}, thread)
            if "__interrupt__" in chunk
        ]

    assert asyncio.run(main()) == [{"log": ["yes", "slow"]}]


def test_a_call_that_would_block_the_owners_loop_raises_at_once(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)

    async def main():
        async for _ in graph.astream({}, thread):
            graph.update_state(thread, {"note": "x"})

    with pytest.raises(ThreadBusyError, match="block the loop"):
        asyncio.run(main())


def test_an_edit_from_the_runs_own_node_raises(saver, via, thread):
    graph = chain(a=lambda s: graph.update_state(thread, {"note": "lost"})).compile(saver)
    with pytest.raises(ThreadBusyError, match="Return it from the node"):
        via(graph).invoke({}, thread)


def test_cancelling_stops_running_nodes_and_keeps_finished_ones(saver, thread):
    ran, cleaned = [], []

    async def main():
        waiting = asyncio.Event()

        async def slow(state):
            try:
                if not waiting.is_set():
                    waiting.set()
                    await asyncio.sleep(30)
            finally:
                cleaned.append(1)

        async def quick(state):
            return says("quick", ran)(state)

        graph = side_by_side(quick=quick, slow=slow).compile(saver)
        run = asyncio.create_task(graph.ainvoke({}, thread))
        await waiting.wait()
        run.cancel()
        await asyncio.wait([run])
        assert run.cancelled() and cleaned == [1]
        at_once = {"configurable": {**thread["configurable"], "multitask_strategy": "reject"}}
        return await graph.ainvoke(None, at_once)

    assert asyncio.run(main()) == {"log": ["quick"]}
    assert ran == ["quick"]


def test_an_unknown_mode_is_named():
    with pytest.raises(ValueError, match="'value'"):
        list(chain(a=says("a")).compile().stream({}, stream_mode="value"))
