import time
from typing import TypedDict

import pytest
from shapes import Log, asked, asks, chain, fails, says

from stepwell.graph import START, StateGraph
from stepwell.types import Command, Send


def wrapped(child):
    """Calls `child` with a fresh log, and reports the child's whole log."""
    return lambda state: {"log": [child.invoke({"log": []})["log"]]}


def inner_state(graph, thread):
    state = graph.get_state(thread, subgraphs=True)
    while state.tasks and state.tasks[0].state:
        state = state.tasks[0].state
    return state


def test_a_question_bubbles_up_from_any_depth_and_nothing_reruns(saver, via, thread):
    ran = []
    inner = chain(email=says("email", ran), ask=asks("publish?")).compile()
    middle = chain(inner=inner).compile()
    graph = via(chain(outer=wrapped(middle)).compile(saver))
    assert asked(graph.invoke({}, thread)) == ["publish?"]
    assert inner_state(graph, thread).values == {"log": ["email"]}
    graph.update_state(thread, {"note": "edited"})
    graph.update_state(inner_state(graph, thread).config, {"log": ["inner edit"]})
    assert graph.invoke(Command(resume="yes"), thread)["log"] == [["email", "inner edit", "yes"]]
    assert ran == ["email"]


def test_parallel_subgraphs_get_their_own_answers(saver, via, thread):
    child = chain(ask=lambda s: asks(s["note"])(s)).compile()
    builder = StateGraph(Log).add_node("child", lambda s: {"log": child.invoke(s)["log"]})
    builder.add_conditional_edges(START, lambda s: [Send("child", {"note": n}) for n in "abc"])
    graph = via(builder.compile(saver))
    questions = graph.invoke({}, thread)["__interrupt__"]
    answers = {question.id: question.value.upper() for question in questions}
    assert graph.invoke(Command(resume=answers), thread) == {"log": ["A", "B", "C"]}


def test_a_failed_subgraph_continues_where_it_stopped(saver, via, thread):
    ran = []
    graph = via(chain(child=chain(a=says("a", ran), b=fails(1)).compile()).compile(saver))
    with pytest.raises(ConnectionError):
        graph.invoke({}, thread)
    assert graph.invoke(None, thread) == {"log": ["a"]}
    assert ran == ["a"]


@pytest.mark.parametrize(("setting", "second"), [(None, ["x"]), (False, ["x"]), (True, ["x", "x"])])
def test_only_checkpointer_true_remembers_between_calls(setting, second, saver, via, thread):
    graph = via(chain(call=wrapped(chain(a=says("x")).compile(setting))).compile(saver))
    graph.invoke({}, thread)
    assert graph.invoke({}, thread)["log"] == [["x"], second]


def test_an_unsaved_subgraph_can_still_be_answered(saver, via, thread):
    graph = via(chain(child=chain(ask=asks("?")).compile(False)).compile(saver))
    graph.invoke({}, thread)
    assert graph.invoke(Command(resume="yes"), thread) == {"log": ["yes"]}


def test_a_remembering_subgraph_is_rewound_with_its_parent(saver, via, thread):
    graph = via(chain(call=wrapped(chain(a=says("x")).compile(True))).compile(saver))
    for _ in range(3):
        graph.invoke({}, thread)
    second_call = [s for s in graph.get_state_history(thread) if s.next == ("call",)][1]
    assert graph.invoke(None, second_call.config)["log"][-1] == ["x"] * 2
    assert graph.invoke({}, thread)["log"][-1] == ["x"] * 3


def test_a_remembering_subgraph_cannot_run_twice_at_once(saver, thread):
    builder = StateGraph(Log).add_node("child", chain(a=lambda s: time.sleep(0.2)).compile(True))
    builder.add_conditional_edges(START, lambda s: [Send("child", {}), Send("child", {})])
    with pytest.raises(RuntimeError, match="cannot run twice at once"):
        builder.compile(saver).invoke({}, thread)


@pytest.mark.parametrize("setting", [None, True])
def test_a_replay_from_inside_a_subgraph_starts_there(setting, saver, via, thread):
    ran = []
    inner = chain(a=says("a", ran), ask=asks("?"), b=says("b", ran)).compile(setting)
    graph = via(chain(middle=chain(inner=inner).compile(), z=says("z", ran)).compile(saver))
    graph.invoke({}, thread)
    at_question = inner_state(graph, thread).config
    graph.invoke(Command(resume="old"), thread)
    assert asked(graph.invoke(None, at_question)) == ["?"]
    assert graph.invoke(Command(resume="new"), thread)["log"] == ["a", "new", "b", "z"]
    assert ran == ["a", "b", "z", "b", "z"]


def test_a_command_for_the_parent_carries_only_its_own_update(saver, via, thread):
    leave = Command(graph=Command.PARENT, update={"log": ["up"]}, goto="target")
    child = chain(a=says("dropped"), b=lambda s: leave).compile()
    builder = chain(call=wrapped(child)).add_node("target", says("target"))
    assert via(builder.compile(saver)).invoke({}, thread) == {"log": ["up", "target"]}


def test_a_graph_given_the_callers_thread_shares_its_lease(saver, via, thread):
    child = chain(a=says("child")).compile(saver)
    graph = chain(call=lambda s: child.invoke({}, thread)).compile(saver)
    assert via(graph).invoke({}, thread) == {"log": ["child"]}


def test_a_graph_on_a_thread_of_its_own_is_a_run_of_its_own(saver, thread):
    own = {"configurable": {"thread_id": thread["configurable"]["thread_id"] + "-child"}}
    child = chain(ask=asks("?")).compile(saver)
    graph = chain(call=lambda s: {"log": asked(child.invoke({}, own))}).compile(saver)
    assert graph.invoke({}, thread) == {"log": ["?"]}
    assert child.invoke(Command(resume="yes"), own) == {"log": ["yes"]}


def test_passing_a_large_state_down_does_not_store_it_again(saver, thread):
    state = TypedDict("state", {"document": str, "n": int})
    child = chain(state, count=lambda s: {"n": s["n"] + 1}).compile()
    graph = chain(state, **{f"call{n}": child for n in range(10)}).compile(saver)
    document = "".join(map(str, range(20_000)))
    assert graph.invoke({"document": document, "n": 0}, thread) == {"document": document, "n": 10}
    stored = sum(len(row.data) for row in saver.backend.rows(thread["configurable"]["thread_id"]))
    assert stored < 2 * len(document)
