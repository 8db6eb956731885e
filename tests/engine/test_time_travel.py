import pytest
from shapes import asked, asks, chain, fails, says, side_by_side

from stepwell.errors import InvalidUpdateError
from stepwell.graph import END, START
from stepwell.types import Command, StateUpdate


def outline(history):
    return [(s.metadata["source"], s.metadata["step"], s.next) for s in reversed(history)]


def before(node, graph, thread):
    return next(s for s in graph.get_state_history(thread) if s.next == (node,)).config


def test_history_shows_each_step_and_what_its_tasks_wrote(saver, via, thread):
    graph = via(chain(a=says("a"), b=says("b")).compile(saver))
    graph.invoke({"note": "hi"}, thread)
    history = graph.get_state_history(thread)
    assert outline(history) == [
        ("input", -1, (START,)),
        ("loop", 0, ("a",)),
        ("loop", 1, ("b",)),
        ("loop", 2, ()),
    ]
    results = [task.result for snapshot in history for task in snapshot.tasks]
    assert results == [{"log": ["b"]}, {"log": ["a"]}, {"note": "hi"}]
    assert [s.parent_config for s in history] == [*(s.config for s in history[1:]), None]
    assert graph.get_state(history[2].config) == history[2]
    assert graph.get_state_history(thread, before=history[0].config, limit=2) == history[1:3]
    assert graph.get_state_history(thread, filter={"source": "input"}) == history[3:]


def test_exit_durability_saves_one_entry_for_each_call(saver, via, thread):
    graph = via(chain(a=says("a"), ask=asks("?"), b=says("b")).compile(saver))
    graph.invoke({}, thread, durability="exit")
    graph.invoke(Command(resume="yes"), thread, durability="exit")
    last, first = graph.get_state_history(thread)
    assert outline([last, first]) == [("loop", 1, ("ask",)), ("loop", 3, ())]
    assert (last.parent_config, first.parent_config) == (first.config, None)


def test_a_replay_forks_asks_again_and_takes_its_answer_by_the_same_config(saver, via, thread):
    graph = via(chain(a=says("a"), ask=asks("?")).compile(saver))
    graph.invoke({}, thread)
    graph.invoke(Command(resume="old"), thread)
    original = graph.get_state_history(thread)
    past = before("ask", graph, thread)
    assert asked(graph.invoke(None, past)) == ["?"]
    assert graph.invoke(Command(resume="new"), past) == {"log": ["a", "new"]}
    history = graph.get_state_history(thread)
    assert history[2:] == original
    assert outline(history[:2]) == [("fork", 2, ("ask",)), ("loop", 3, ())]


def test_an_edit_goes_through_reducers_and_follows_its_nodes_edges(saver, via, thread):
    graph = via(chain(a=says("a"), b=says("b"), c=says("c")).compile(saver))
    graph.invoke({}, thread)
    fork = graph.update_state(before("b", graph, thread), {"log": ["edit"]}, as_node="b")
    assert graph.invoke(None, fork) == {"log": ["a", "edit", "c"]}


def test_editing_a_waiting_thread_keeps_its_place_its_question_and_the_edit(saver, via, thread):
    ran = []
    builder = side_by_side(ask=asks("?"), b=lambda s: ran.append(1) or {"note": "from b"})
    graph = via(builder.compile(saver))
    (question,) = graph.invoke({}, thread)["__interrupt__"]
    graph.update_state(thread, {"note": "edited"})
    state = graph.get_state(thread)
    assert (state.next, state.interrupts, state.values["note"]) == (("ask",), (question,), "edited")
    assert graph.invoke(Command(resume={question.id: "yes"}), thread) == {
        "log": ["yes"],
        "note": "edited",
    }
    assert ran == [1]


def test_an_edit_at_a_breakpoint_routes_again_and_keeps_goto_targets(saver, via, thread):
    builder = chain(a=lambda s: Command(goto="jumped"))
    for name in ("jumped", "left", "right"):
        builder.add_node(name, says(name))
    builder.add_conditional_edges("a", lambda s: s["note"])
    graph = via(builder.compile(saver, interrupt_after=["a"]))
    graph.invoke({"note": "left"}, thread)
    graph.update_state(thread, {"note": "right"})
    assert graph.invoke(None, thread)["log"] == ["jumped", "right"]


def test_an_edit_after_a_failure_does_not_rerun_finished_siblings(saver, via, thread):
    ran = []
    graph = via(side_by_side(a=says("a", ran), b=fails(1)).compile(saver))
    with pytest.raises(ConnectionError):
        graph.invoke({}, thread)
    graph.update_state(thread, {"note": "fixed"})
    assert graph.invoke(None, thread) == {"log": ["a"], "note": "fixed"}
    assert ran == ["a"]


def test_an_edit_between_a_join_and_its_target_keeps_the_target(saver, thread):
    builder = (
        side_by_side(a=says("a"), b=says("b")).add_node("c", says("c")).add_edge(["a", "b"], "c")
    )
    graph = builder.compile(saver, interrupt_before=["c"])
    graph.invoke({}, thread)
    with pytest.raises(InvalidUpdateError, match="specify as_node"):
        graph.update_state(thread, {"note": "x"})
    graph.update_state(thread, {"note": "x"}, as_node="a")
    assert graph.invoke(None, thread)["log"] == ["a", "b", "c"]


def test_bulk_updates_rebuild_a_history_or_write_nothing(saver, via, thread):
    graph = via(chain(a=says("a"), b=says("b")).compile(saver))
    steps = [[StateUpdate({"note": "hi"}, name)] for name in ("__input__", START)]
    with pytest.raises(InvalidUpdateError, match="Node nobody does not exist"):
        graph.bulk_update_state(thread, [*steps, [StateUpdate({}, "nobody")]])
    assert graph.get_state_history(thread) == []
    graph.bulk_update_state(thread, [*steps, [StateUpdate({"log": ["made up"]}, "a")]])
    assert graph.get_state_history(thread)[1].tasks[0].result == {"log": ["made up"]}
    graph.update_state(thread, None, END)
    assert graph.get_state(thread).next == ()


def test_a_copy_is_a_sibling_of_its_source(saver, thread):
    graph = chain(a=says("a"), b=says("b")).compile(saver)
    graph.invoke({}, thread)
    source = graph.get_state(before("b", graph, thread))
    copy = graph.get_state(graph.update_state(source.config, None, "__copy__"))
    assert (copy.parent_config, copy.values, copy.next) == (
        source.parent_config,
        source.values,
        ("b",),
    )


def test_an_unknown_checkpoint_is_an_error(saver, thread):
    graph = chain(a=says("a")).compile(saver)
    graph.invoke({}, thread)
    with pytest.raises(ValueError, match="no checkpoint 'nope'"):
        graph.invoke(None, {"configurable": {**thread["configurable"], "checkpoint_id": "nope"}})
