import threading
import time
import traceback
from typing import Literal

import pytest
from shapes import Log, asks, chain, says, side_by_side

from stepwell.errors import GraphRecursionError, InvalidUpdateError
from stepwell.graph import END, START, StateGraph
from stepwell.types import Command, Send


def test_writes_apply_by_name_then_in_the_order_sent(saver, via, thread):
    def slow(state):
        time.sleep(0.02)
        return {"log": ["a"]}

    builder = side_by_side(z=says("z"), a=slow).add_node("sent", lambda n: {"log": [n]})
    builder.add_conditional_edges(START, lambda s: [Send("sent", 2), Send("sent", 1)])
    assert via(builder.compile(saver)).invoke({}, thread) == {"log": ["a", "z", 2, 1]}


def test_parallel_nodes_really_run_at_once(via):
    everyone = threading.Barrier(8, timeout=10)
    builder = side_by_side(**{f"n{n}": lambda s: {"log": [everyone.wait()]} for n in range(8)})
    assert sorted(via(builder.compile()).invoke({})["log"]) == list(range(8))


def test_max_concurrency_bounds_a_step(via):
    running, most = [], []

    def node(state):
        running.append(1)
        time.sleep(0.005)
        most.append(len(running))
        running.pop()

    graph = side_by_side(**{f"n{n}": node for n in range(9)}).compile()
    via(graph).invoke({}, {"max_concurrency": 2})
    assert len(most) == 9 and max(most) <= 2


def test_a_join_and_a_deferred_node_keep_waiting_across_a_pause(saver, via, thread):
    builder = side_by_side(short=says("short"), long=says("long"))
    builder.add_node("ask", asks("?")).add_node("both", says("both"))
    builder.add_node("last", says("last"), defer=True).add_edge("short", "last")
    builder.add_edge("long", "ask").add_edge(["short", "ask"], "both")
    graph = via(builder.compile(saver))
    graph.invoke({}, thread)
    assert graph.invoke(Command(resume="yes"), thread)["log"] == [
        "long",
        "short",
        "yes",
        "both",
        "last",
    ]


def test_a_goto_adds_to_the_static_edges():
    builder = chain(a=lambda s: Command(update={"log": ["a"]}, goto="c"), b=says("b"))
    assert builder.add_node("c", says("c")).compile().invoke({})["log"] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("node", "router", "error", "names"),
    [
        (lambda s: Command(goto="nowhere"), lambda s: END, InvalidUpdateError, "nowhere"),
        (says("a"), lambda s: "nowhere", InvalidUpdateError, "nowhere"),
        (says("a"), lambda s: [Send("nowhere", 1)], InvalidUpdateError, "nowhere"),
        (says("a"), lambda s: None, ValueError, "valid destination"),
        (says("a"), lambda s: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_bad_route_is_an_error_and_never_looks_finished(
    node, router, error, names, saver, via, thread
):
    graph = via(chain(a=node).add_conditional_edges("a", router).compile(saver))
    with pytest.raises(error, match=names):
        graph.invoke({}, thread)
    state = graph.get_state(thread)
    assert (state.values, state.next) == ({"log": []}, ("a",))


def test_a_chain_needs_a_limit_of_one_more_than_its_length(via):
    graph = via(chain(a=says("a"), b=says("b")).compile())
    assert graph.invoke({}, {"recursion_limit": 3})["log"] == ["a", "b"]
    with pytest.raises(GraphRecursionError, match="limit of 2"):
        graph.invoke({}, {"recursion_limit": 2})


def to_nowhere(state) -> Literal["nowhere"]:
    return "nowhere"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: StateGraph(Log).add_node("a", says("a")), "must have an entrypoint"),
        (lambda: chain(a=says("a")).add_edge("a", "b"), "ending at unknown node `b`"),
        (lambda: chain(a=says("a")).add_edge("b", "a"), "starting at unknown node 'b'"),
        (lambda: chain(a=says("a")).add_conditional_edges("a", to_nowhere), "unknown target"),
        (lambda: chain(a=says("a")).add_node("a", says("a")), "already present"),
        (lambda: chain(a=says("a")).add_node("b|c", says("a")), "reserved character"),
        (lambda: chain(a=says("a")).add_node("b", says("b"), aliases=["a"]), "already present"),
        (
            lambda: chain(a=says("a")).add_node("b", says("b"), timeout=1),
            "only supported for async",
        ),
    ],
)
def test_mistakes_are_reported_before_any_run(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake().compile()


def test_a_nodes_traceback_has_no_engine_frames(via):
    def broken(state):
        raise KeyError("missing")

    with pytest.raises(KeyError) as caught:
        via(side_by_side(broken=broken, other=says("b")).compile()).invoke({})
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert frames[-1].name == "broken"
    assert sum("stepwell" in frame.filename.split("/src/")[-1].split("/") for frame in frames) <= 1
    assert "task with name 'broken'" in caught.value.__notes__[0]


def test_batch_keeps_the_order_of_its_inputs(via):
    graph = via(chain(a=lambda s: {"log": [1 / len(s["note"])]}).compile())
    results = graph.batch([{"note": "ab"}, {"note": ""}, {"note": "a"}], return_exceptions=True)
    assert results[0]["log"] == [0.5] and results[2]["log"] == [1]
    assert isinstance(results[1], ZeroDivisionError)


def test_a_sibling_that_finishes_after_a_failure_is_saved_without_waiting_for_the_rest(
    saver, thread
):
    def broken(state):
        raise KeyError

    def slowest(state):
        deadline = time.monotonic() + 10
        while not graph.get_state(thread).values["log"] and time.monotonic() < deadline:
            time.sleep(0.01)
        return {"note": str(graph.get_state(thread).values["log"])}

    later = lambda s: time.sleep(0.05) or {"log": ["later"]}  # noqa: E731
    graph = side_by_side(broken=broken, later=later, slowest=slowest).compile(saver)
    with pytest.raises(KeyError):
        graph.invoke({}, thread)
    assert graph.get_state(thread).values["note"] == "['later']"


def test_a_generator_node_gives_its_last_update(via):
    def node(state, config):
        yield {"note": "first"}
        yield {"note": config["configurable"]["word"]}

    assert via(chain(node=node).compile()).invoke({}, {"word": "last"})["note"] == "last"


def test_one_node_can_be_run_by_itself(via):
    node = lambda s, runtime: {"log": [s["note"], runtime.context]}  # noqa: E731
    handle = chain(a=node, b=says("b")).compile().nodes["a"]
    assert via(handle).invoke({"note": "hi"}, context=1) == {"log": ["hi", 1]}
