import asyncio
import contextvars
from dataclasses import dataclass

import pytest
from shapes import Log, chain, fails, says

from stepwell.cache.memory import InMemoryCache
from stepwell.errors import GraphDrained, NodeCancelledError, NodeTimeoutError
from stepwell.graph import START, StateGraph
from stepwell.runtime import RunControl
from stepwell.types import CachePolicy, Command, RetryPolicy, TimeoutPolicy

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def one(node, **options):
    return StateGraph(Log).add_node("n", node, **options).add_edge(START, "n")


def test_a_failed_task_keeps_its_attempts_duration_and_traceback(saver, via, thread):
    graph = via(one(fails(4, then={"log": ["ok"]}), retry_policy=AT_ONCE).compile(saver))
    with pytest.raises(ConnectionError):
        graph.invoke({}, thread)
    (task,) = graph.get_state(thread).tasks
    assert (task.error, task.attempts) == ("ConnectionError('not yet')", 3)
    assert task.duration > 0 and 'raise error("not yet")' in task.traceback
    graph.invoke(None, thread)
    assert graph.get_state_history(thread)[1].tasks[0].attempts == 2


def test_the_first_matching_policy_applies_and_likely_bugs_are_not_retried():
    with pytest.raises(ValueError, match="not yet"):
        one(fails(1, ValueError), retry_policy=AT_ONCE).compile().invoke({})
    policies = [
        AT_ONCE._replace(retry_on=KeyError, max_attempts=1),
        AT_ONCE._replace(retry_on=ValueError),
    ]
    graph = one(fails(2, ValueError, {"log": ["ok"]}), retry_policy=policies).compile()
    assert graph.invoke({}) == {"log": ["ok"]}


def test_a_handler_takes_over_and_is_what_reruns_after_its_own_failure(saver, via, thread):
    ran, flaky = [], fails(1, RuntimeError)

    def node(state):
        ran.append(1)
        raise ValueError("no stock")

    def handler(state, error):
        flaky(state)
        return Command(update={"log": [error.node, "no stock" in str(error.error)]}, goto="undo")

    builder = one(node, error_handler=handler).add_node("undo", says("undo"))
    graph = via(builder.add_node("ship", says("ship")).add_edge("n", "ship").compile(saver))
    with pytest.raises(RuntimeError):
        graph.invoke({}, thread)
    assert graph.invoke(None, thread) == {"log": ["n", True, "undo"]}
    assert ran == [1]


def test_timeouts():
    async def beats(state, runtime):
        for _ in range(10):
            await asyncio.sleep(0.03)
            runtime.heartbeat()
        return {"log": ["done"]}

    def run(timeout):
        return asyncio.run(one(beats, timeout=timeout).compile().ainvoke({}))

    assert run(TimeoutPolicy(idle_timeout=0.25)) == {"log": ["done"]}
    for timeout, kind in ((0.1, "run"), (TimeoutPolicy(idle_timeout=0.005), "idle")):
        with pytest.raises(NodeTimeoutError) as caught:
            run(timeout)
        assert (caught.value.node, caught.value.kind) == ("n", kind)


def test_a_node_that_raises_cancelled_error_has_failed():
    async def node(state):
        raise asyncio.CancelledError

    with pytest.raises(NodeCancelledError):
        asyncio.run(one(node).compile().ainvoke({}))


def test_a_cached_result_is_reused_for_the_same_input(via):
    ran = []
    compiled = one(says("a", ran), cache_policy=CachePolicy()).compile(cache=InMemoryCache())
    graph = via(compiled)
    graph.invoke({"note": "x"})["log"].append("tampered")
    assert graph.stream({"note": "x"}) == [{"n": {"log": ["a"]}, "__metadata__": {"cached": True}}]
    graph.invoke({"note": "y"})
    graph.clear_cache()
    graph.invoke({"note": "x"})
    assert len(ran) == 3


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_drain_stops_between_steps_and_nothing_runs_twice(durability, saver, via, thread):
    ran = []
    stop = lambda s, runtime: ran.append("stop") or runtime.control.request_drain("deploy")  # noqa: E731
    child = chain(stop=stop, b=says("b", ran)).compile()
    graph = via(chain(child=child, c=says("c", ran)).compile(saver))
    with pytest.raises(GraphDrained, match="deploy"):
        graph.invoke({}, thread, control=RunControl(), durability=durability)
    assert graph.invoke(None, thread) == {"log": ["b", "c"]}
    assert ran == ["stop", "b", "c"]


@dataclass
class Context:
    user: str


def test_parameters_are_injected_by_name_and_context_reaches_subgraphs(via):
    def node(state, config, runtime, *, store=None):
        return {"log": [runtime.context, config["configurable"]["model"], config["tags"], store]}

    builder = (
        StateGraph(Log, Context).add_node("child", one(node).compile()).add_edge(START, "child")
    )
    graph = builder.compile(store="a store").with_config(tags=["t"], configurable={"model": "m"})
    assert via(graph).invoke({}, context={"user": "u"})["log"] == [
        Context("u"),
        "m",
        ["t"],
        "a store",
    ]


def test_context_variables_reach_nodes_but_do_not_leak_out_of_them():
    variable = contextvars.ContextVar("variable")

    async def node(state):
        seen = variable.get()
        variable.set("node")
        await asyncio.sleep(0)
        return {"log": [seen, variable.get()]}

    async def main():
        variable.set("caller")
        return (await chain(a=node, b=node).compile().ainvoke({}))["log"], variable.get()

    assert asyncio.run(main()) == (["caller", "node"] * 2, "caller")
