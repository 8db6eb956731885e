"""A rerun task finds its own results and answers, though its calls come in another order."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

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


def flaky_fetch(*down):
    """A task that fails the first time that it is given each of `down`."""
    down = set(down)

    @task
    def fetch(item):
        if item in down:
            down.remove(item)
            raise ConnectionError
        return item

    return fetch


@pytest.mark.parametrize("is_async", [False, True])
def test_a_caught_failure_that_now_succeeds_leaves_the_other_results_alone(saver, thread, is_async):
    fetch, ran, clock = flaky_fetch("a"), [], itertools.count()

    @task
    def shout(item, moment=None):
        ran.append(item)
        return item.upper()

    def plain(items):
        results = []
        for item in items:
            with suppress(ConnectionError):
                results.append(shout(fetch(item).result()).result())
        results.append(shout("end", next(clock)).result())
        return [*results, interrupt("one?"), interrupt("two?")]

    async def awaiting(items):
        results = []
        for item in items:
            with suppress(ConnectionError):
                results.append(await shout(await fetch(item)))
        results.append(await shout("end", next(clock)))
        return [*results, interrupt("one?"), interrupt("two?")]

    flow = entrypoint(saver)(awaiting if is_async else plain)
    for given in ("ab", Command(resume=1), Command(resume=2)):
        result = (
            asyncio.run(flow.ainvoke(given, thread)) if is_async else flow.invoke(given, thread)
        )
    assert result == ["A", "B", "END", 1, 2]
    assert ran == ["b", "end", "a"]


def test_an_answer_about_a_failure_does_not_settle_the_next_question(saver, thread, via):
    fetch = flaky_fetch("a")

    @entrypoint(saver)
    def flow(item):
        try:
            value = fetch(item).result()
        except ConnectionError:
            value = interrupt("enter it by hand")
        return [value, interrupt("approve?")]

    assert asked(via(flow).invoke("a", thread)) == ["enter it by hand"]
    assert asked(via(flow).invoke(Command(resume="typed"), thread)) == ["approve?"]
    assert via(flow).invoke(Command(resume="yes"), thread) == ["a", "yes"]


def test_the_same_question_after_a_caught_failure_is_asked_once(saver, thread):
    fetch = flaky_fetch("a")

    @entrypoint(saver)
    def flow(item):
        for _ in range(2):
            with suppress(ConnectionError):
                return [fetch(item).result(), interrupt("approve?")]

    flow.invoke("a", thread)
    assert flow.invoke(Command(resume="yes"), thread) == ["a", "yes"]


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_result_made_from_a_fallback_is_not_given_for_the_real_value(saver, thread, is_saved):
    fetch, flaky = flaky_fetch("a"), fails(1)

    @entrypoint(saver if is_saved else None, retry_policy=RetryPolicy(0, jitter=False))
    def flow(item):
        with suppress(ConnectionError):
            value = "fallback"
            value = fetch(item).result()
        return [value, task(lambda text: text.upper())(value).result(), flaky(None)]

    assert flow.invoke("a", thread) == ["a", "A", None]


def test_a_call_taken_for_one_that_had_failed_does_not_leave_it_its_result(saver, thread):
    fetch, orders = flaky_fetch("a"), iter(["a", "ba", "ba"])
    flow = entrypoint(saver)(lambda _: {item: fetch(item).result() for item in next(orders)})
    for given, error in (("go", ConnectionError), (None, GraphChangedError)):
        with pytest.raises(error):
            flow.invoke(given, thread)
    assert flow.invoke(None, thread) == {"a": "a", "b": "b"}


def test_a_call_taken_for_one_that_had_asked_does_not_keep_its_answer(saver, thread):
    ask, orders = task(lambda item: interrupt(item)), iter(["a", "ba", "ba", "ba", "ba"])
    flow = entrypoint(saver)(lambda _: {item: ask(item).result() for item in next(orders)})
    flow.invoke("go", thread)
    with pytest.raises(GraphChangedError):
        flow.invoke(Command(resume="for a"), thread)
    assert asked(flow.invoke(None, thread)) == ["b"]
    assert asked(flow.invoke(Command(resume="for b"), thread)) == ["a"]
    assert flow.invoke(Command(resume="for a"), thread) == {"a": "for a", "b": "for b"}
