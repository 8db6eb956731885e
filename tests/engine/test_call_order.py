"""A rerun task finds its own results and answers, though its calls come in another order."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from shapes import asked, chain, fails

from stepwell.config import get_config
from stepwell.errors import GraphChangedError
from stepwell.func import entrypoint, task
from stepwell.runtime import get_runtime
from stepwell.types import Command, RetryPolicy, interrupt


@task
async def fetch(item):
    """The first item comes last, except when its result is recalled."""
    await asyncio.sleep(0.05 if item == "a" else 0)
    return item


def shouting(ran):
    def shout(state):
        ran.append(state["note"])
        return {"note": state["note"].upper()}

    return chain(shout=shout).compile()


def test_gathered_pipelines_keep_their_own_results(saver, thread):
    ran = []

    @task
    async def shout(item):
        ran.append(item)
        return item.upper()

    async def pipeline(item):
        return await shout(await fetch(item))

    @entrypoint(saver)
    async def flow(items):
        results = await asyncio.gather(*map(pipeline, items))
        return [*results, await shout("c"), interrupt("done?")]

    asyncio.run(flow.ainvoke("ab", thread))
    assert asyncio.run(flow.ainvoke(Command(resume="yes"), thread)) == ["A", "B", "C", "yes"]
    assert ran == ["b", "a", "c"]


def test_gathered_pipelines_keep_their_own_idempotency_keys(saver, thread):
    keys = []

    @task
    async def pay(item):
        keys.append((item, get_runtime().idempotency_key))
        raise ConnectionError

    async def pipeline(item):
        return await pay(await fetch(item))

    @entrypoint(saver)
    async def flow(items):
        raise (await asyncio.gather(*map(pipeline, items), return_exceptions=True))[0]

    for given in ("ab", None):
        with pytest.raises(ConnectionError):
            asyncio.run(flow.ainvoke(given, thread))
    assert len(keys) == 4
    assert len(set(keys)) == len({key for _, key in keys}) == 2


def test_an_answer_goes_to_the_pipeline_that_asked(saver, thread):
    async def pipeline(item):
        return interrupt(await fetch(item))

    @entrypoint(saver)
    async def flow(items):
        return await asyncio.gather(*map(pipeline, items))

    assert asked(asyncio.run(flow.ainvoke("ab", thread))) == ["b"]
    assert asked(asyncio.run(flow.ainvoke(Command(resume="for b"), thread))) == ["a"]
    assert asyncio.run(flow.ainvoke(Command(resume="for a"), thread)) == ["for a", "for b"]


def test_a_pool_of_coroutines_may_share_its_items_out_differently(saver, thread):
    @entrypoint(saver)
    async def flow(items):
        queue, results = iter(items), {}

        async def worker():
            for item in queue:
                results[item] = await fetch(item)

        await asyncio.gather(worker(), worker())
        interrupt("done?")
        return results

    asyncio.run(flow.ainvoke("abcde", thread))
    assert asyncio.run(flow.ainvoke(Command(resume=1), thread)) == {item: item for item in "abcde"}


def test_calls_in_a_fixed_order_may_have_arguments_that_vary(saver, thread):
    ran, clock = [], itertools.count()
    inner = shouting(ran)

    @task
    async def stamp(moment):
        ran.append(moment)

    async def once():
        await stamp(next(clock))

    async def twice():
        await once()
        await once()

    @entrypoint(saver)
    async def flow(_):
        await asyncio.create_task(twice())
        await asyncio.gather(once(), once())
        await asyncio.gather(*(inner.ainvoke({"note": f"at {next(clock)}"}) for _ in "ab"))
        await twice()
        return interrupt(next(clock))

    asyncio.run(flow.ainvoke("go", thread))
    assert asyncio.run(flow.ainvoke(Command(resume="yes"), thread)) == "yes"
    assert len(ran) == 8


def test_subgraphs_called_from_threads_keep_their_own_progress(saver, thread):
    ran, first = [], iter("ab")
    inner = shouting(ran)

    def both(state):
        config, leader, led = get_config(), next(first), threading.Event()

        def call(item):
            assert item == leader or led.wait(5)
            result = inner.invoke({"note": item}, config)
            led.set()
            return result["note"]

        with ThreadPoolExecutor() as pool:
            return {"log": [*pool.map(call, "ab"), interrupt("done?")]}

    graph = chain(both=both).compile(saver)
    graph.invoke({}, thread)
    assert graph.invoke(Command(resume="yes"), thread) == {"log": ["A", "B", "yes"]}
    assert ran == ["a", "b"]


def test_different_subgraphs_are_told_apart_though_their_input_varies(saver, thread, via):
    clock = itertools.count()
    inners = [chain(**{name: lambda _, name=name: {"log": [name]}}).compile() for name in "ab"]

    def both(state):
        inners.reverse()
        said = [inner.invoke({"note": str(next(clock))})["log"][0] for inner in inners]
        return {"log": [*said, interrupt("done?")]}

    graph = via(chain(both=both).compile(saver))
    graph.invoke({}, thread)
    assert graph.invoke(Command(resume="yes"), thread) == {"log": ["a", "b", "yes"]}


def test_a_subgraph_that_had_not_started_takes_nobodys_progress(saver, thread):
    ran = []
    inner, is_down = shouting(ran), [True]

    async def pipeline(item):
        await fetch(item)
        if item == "a" and is_down and is_down.pop():
            raise ConnectionError
        return (await inner.ainvoke({"note": item}))["note"]

    @entrypoint(saver)
    async def flow(items):
        results = await asyncio.gather(*map(pipeline, items), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    with pytest.raises(ConnectionError):
        asyncio.run(flow.ainvoke("ab", thread))
    assert asyncio.run(flow.ainvoke(None, thread)) == ["A", "B"]
    assert ran == ["b", "a"]


def shouts_in_turn(saver, orders, ran):
    """A flow that goes through the next of `orders` each time it runs, as it might a set."""

    @task
    def shout(item):
        ran.append(item)
        return item.upper()

    @entrypoint(saver)
    def flow(_):
        results = {item: shout(item).result() for item in next(orders)}
        interrupt("done?")
        return results

    return flow


def test_direct_calls_in_another_order_keep_their_own_results(saver, thread):
    ran = []
    flow = shouts_in_turn(saver, iter(["abc", "cbad"]), ran)
    flow.invoke("go", thread)
    assert flow.invoke(Command(resume=1), thread) == {item: item.upper() for item in "abcd"}
    assert ran == list("abcd")


def test_a_new_call_taken_for_a_saved_one_is_an_error_that_a_retry_mends(saver, thread):
    ran = []
    flow = shouts_in_turn(saver, iter(["c", "abc", "abc"]), ran)
    flow.invoke("go", thread)
    with pytest.raises(GraphChangedError, match="another order"):
        flow.invoke(Command(resume=1), thread)
    assert flow.invoke(None, thread) == {item: item.upper() for item in "abc"}
    assert ran == list("cba")


def test_a_retry_without_a_saver_keeps_each_pipelines_results():
    flaky = fails(1)

    @task
    async def shout(item):
        return item.upper()

    async def pipeline(item):
        return await shout(await fetch(item))

    @entrypoint(retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    async def flow(items):
        return [await asyncio.gather(*map(pipeline, items)), flaky(None)]

    assert asyncio.run(flow.ainvoke("ab")) == [["A", "B"], None]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_answers_find_their_pipeline_after_an_edit_in_an_unsaved_subgraph(
    saver, thread, durability
):
    delays = iter([0.02, 0, 0, 0.02, 0, 0])

    async def ask(item):
        await asyncio.sleep(next(delays))
        return interrupt(item)

    async def both(state):
        return {"log": await asyncio.gather(ask("a"), ask("b"))}

    graph = chain(inner=chain(both=both).compile(checkpointer=False)).compile(saver)

    def invoke(given):
        return asyncio.run(graph.ainvoke(given, thread, durability=durability))

    assert asked(invoke({})) == ["b"]
    graph.update_state(thread, {"note": "edited"})
    assert asked(invoke(Command(resume="for b"))) == ["a"]
    assert invoke(Command(resume="for a"))["log"] == ["for a", "for b"]


def test_a_question_that_varies_is_found_again_through_wrappers(saver, thread):
    clock = itertools.count()

    async def ask():
        return interrupt(next(clock))

    async def node(state):
        first = await asyncio.create_task(ask())
        return {"log": [first, await asyncio.to_thread(interrupt, next(clock))]}

    graph = chain(node=node).compile(saver)
    for given in ({}, Command(resume="one")):
        assert asked(asyncio.run(graph.ainvoke(given, thread)))
    assert asyncio.run(graph.ainvoke(Command(resume="two"), thread)) == {"log": ["one", "two"]}
