import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel, ValidationError
from shapes import Log, asks, chain, fails, says, side_by_side

from stepwell.channels import DeltaChannel, EphemeralValue, Topic, UntrackedValue
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.errors import InvalidUpdateError, UnsavableValueError
from stepwell.graph import END, START, StateGraph
from stepwell.managed import IsLastStep, RemainingSteps
from stepwell.types import Command, Overwrite, RetryPolicy, Send

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


@dataclass
class LogData:
    log: Annotated[list, operator.add] = field(default_factory=list)
    score: int = 0


class LogModel(BaseModel):
    log: Annotated[list, operator.add] = []
    score: int = 0


@pytest.mark.parametrize("schema", [LogData, LogModel])
def test_nodes_get_the_states_class_and_callers_a_dict(schema, saver, via, thread):
    graph = via(
        chain(schema, a=lambda s: {"log": [type(s).__name__], "score": s.score + 1}).compile(saver)
    )
    assert graph.invoke({"score": 1}, thread) == {"log": [schema.__name__], "score": 2}


def test_input_and_output_schemas_hide_the_other_keys(via):
    question = TypedDict("question", {"note": str})
    answer = TypedDict("answer", {"log": Annotated[list, operator.add]})
    builder = StateGraph(Log, input_schema=question, output_schema=answer)
    graph = builder.add_node("a", lambda s: {"log": [s["note"]]}).add_edge(START, "a").compile()
    assert via(graph).invoke({"note": "hi", "log": ["smuggled"]}) == {"log": ["hi"]}


def test_a_state_may_be_one_value(saver, via, thread):
    graph = via(chain(Annotated[list, operator.add], a=lambda s: [len(s)]).compile(saver))
    graph.invoke(["x"], thread)
    assert graph.invoke(["y"], thread) == ["x", 1, "y", 3]


def test_two_writes_to_a_plain_key_fail_their_tasks_and_leave_the_thread_usable(saver, via, thread):
    notes = iter([{"note": "b"}, {}])
    ran = []
    builder = side_by_side(a=lambda s: {"note": "a"}, b=lambda s: next(notes), c=says("c", ran))
    graph = via(builder.compile(saver))
    with pytest.raises(InvalidUpdateError, match="At key 'note'") as caught:
        graph.invoke({}, thread)
    assert "'a', 'b'" in caught.value.__notes__[-1]
    assert graph.get_state(thread).next == ("a", "b")
    assert graph.invoke(None, thread) == {"log": ["c"], "note": "a"}
    assert ran == ["c"]


def test_an_overwrite_beats_the_other_writes_of_its_step():
    graph = side_by_side(a=says("a"), b=lambda s: {"log": Overwrite(["b"])}, c=says("c")).compile()
    assert graph.invoke({"log": ["old"]}) == {"log": ["b"]}
    twice = side_by_side(
        a=lambda s: {"log": Overwrite([])}, b=lambda s: {"log": {"__overwrite__": []}}
    )
    with pytest.raises(InvalidUpdateError, match="only one Overwrite"):
        twice.compile().invoke({})


def test_channel_annotations(saver, via, thread):
    class State(TypedDict, total=False):
        flash: Annotated[str, EphemeralValue]
        news: Annotated[list, Topic(str)]
        handle: Annotated[object, UntrackedValue]
        sizes: Annotated[list, DeltaChannel(lambda value, writes: [*value, len(writes)])]

    handle, seen = object(), []
    first = {"flash": "!", "news": "n", "handle": handle, "sizes": 0}
    graph = via(chain(State, a=lambda s: first, b=seen.append, c=seen.append).compile(saver))
    assert graph.invoke({}, thread) == {"handle": handle, "sizes": [1]}
    assert seen == [{**first, "news": ["n"], "sizes": [1]}, {"handle": handle, "sizes": [1]}]
    assert graph.get_state(thread).values == {"sizes": [1]}


def test_an_untracked_value_reaches_a_send_but_not_the_database(saver, thread):
    state = TypedDict("state", {"handle": Annotated[object, UntrackedValue], "n": int})
    handle, seen = object(), []
    builder = StateGraph(state).add_node("a", seen.append)
    builder.add_conditional_edges(START, lambda s: [Send("a", s)])
    builder.compile(saver).invoke({"handle": handle, "n": 1}, thread)
    assert seen == [{"handle": handle, "n": 1}]


def test_managed_keys_count_down_to_the_recursion_limit():
    state = TypedDict("state", {"left": RemainingSteps, "last": IsLastStep, "n": int})
    seen = []
    look = lambda s: seen.append((s["left"], s["last"]))  # noqa: E731
    chain(state, a=look, b=look).compile().invoke({"n": 0}, {"recursion_limit": 3})
    assert seen == [(2, False), (1, True)]


@pytest.mark.parametrize("editor", ["reducer", "router"])
def test_a_change_in_place_while_the_input_is_taken_is_saved(editor, thread):
    def stamp(notes):
        notes[0]["seen"] += 1
        return notes

    reducer = (lambda old, new: stamp(old + new)) if editor == "reducer" else operator.add
    builder = StateGraph(TypedDict("state", {"notes": Annotated[list, reducer]}))
    builder.add_node("idle", lambda state: None)
    if editor == "router":
        builder.add_conditional_edges(START, lambda state: stamp(state["notes"]) and END)
    else:
        builder.add_edge(START, END)
    graph = builder.compile(InMemorySaver())
    for turn in range(1, 5):
        graph.invoke({"notes": [{"seen": 0, "text": "x" * 2000}]}, thread)
        assert graph.get_state(thread).values["notes"][0]["seen"] == turn


def test_a_change_in_place_is_saved_with_its_step(saver, via, thread):
    state = TypedDict("state", {"tree": dict, "log": list})
    graph = via(
        chain(state, a=lambda s: s["tree"]["leaves"].append(True), b=asks("?")).compile(saver)
    )
    graph.invoke({"tree": {"leaves": [1]}}, thread)
    trees = [snapshot.values.get("tree") for snapshot in graph.get_state_history(thread)]
    assert trees == [{"leaves": [1, True]}, {"leaves": [1]}, None]


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_reducer_that_works_in_place_takes_each_write_once(is_saved, saver, thread):
    def add(value, write):
        value.setdefault("items", []).extend(write)
        return value

    state = TypedDict("state", {"bag": Annotated[dict, add]})
    builder = side_by_side(state, a=lambda s: {"bag": ["a"]}, b=lambda s: {"bag": ["b"]})
    builder.add_conditional_edges("a", lambda s: END).add_conditional_edges("b", lambda s: END)
    result = builder.compile(saver if is_saved else None).invoke({"bag": ["in"]}, thread)
    assert result == {"bag": {"items": ["in", "a", "b"]}}


def test_each_retry_starts_from_the_committed_state(saver, via, thread):
    flaky = fails(2)

    def node(state):
        state["log"].append("tried")
        flaky(state)

    graph = StateGraph(Log).add_node("a", node, retry_policy=AT_ONCE).add_edge(START, "a")
    assert via(graph.compile(saver)).invoke({"log": []}, thread) == {"log": ["tried"]}


def test_changing_what_a_call_took_or_gave_changes_nothing_later(saver, thread):
    state = TypedDict("state", {"rows": list})
    graph = chain(state, a=lambda s: s, b=lambda s: None).compile(saver)
    rows = [{"n": n} for n in range(500)]
    for chunk in graph.stream({"rows": rows}, thread, stream_mode="values"):
        chunk["rows"][0]["n"] = rows[1]["n"] = "changed"
    for _ in range(3):
        graph.invoke({}, thread)["rows"][2]["n"] = "changed"
        graph.get_state(thread).values["rows"][3]["n"] = "changed"
    assert graph.invoke({"rows": graph.get_state(thread).values["rows"]}, thread) == {
        "rows": [{"n": n} for n in range(500)]
    }


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"log": "not a list"}, TypeError),
        ({"score": "high"}, ValidationError),
        ({"log": [object()]}, UnsavableValueError),
    ],
)
def test_a_rejected_write_leaves_a_paused_thread_as_it_was(bad, error, saver, via, thread):
    graph = via(chain(LogModel, ask=asks("go on?")).compile(saver))
    graph.invoke({"log": ["start"]}, thread)
    before = graph.get_state_history(thread)
    for attempt in (
        lambda: graph.invoke(bad, thread),
        lambda: graph.invoke(Command(resume="no", update=bad), thread),
        lambda: graph.update_state(thread, bad),
    ):
        with pytest.raises(error):
            attempt()
        assert graph.get_state_history(thread) == before
    assert graph.invoke(Command(resume="yes"), thread)["log"] == ["start", "yes"]


def test_a_node_whose_result_the_schema_rejects_is_marked_failed(saver, via, thread):
    scores = iter(["high", 3])
    graph = via(chain(LogModel, a=lambda s: {"score": next(scores)}).compile(saver))
    with pytest.raises(ValidationError):
        graph.invoke({}, thread)
    assert "score" in graph.get_state(thread).tasks[0].error
    assert graph.invoke(None, thread)["score"] == 3


def test_metadata_is_stored_and_other_settings_are_not(saver, thread):
    graph = chain(a=says("a")).compile(saver)
    config = {
        "configurable": {**thread["configurable"], "key": "s3cret"},
        "metadata": {"plan": "pro"},
    }
    graph.invoke({}, config, context={"token": "s3cret"})
    assert graph.get_state(thread).metadata == {
        "plan": "pro",
        "source": "loop",
        "step": 1,
        "parents": {},
    }
    rows = saver.backend.rows(thread["configurable"]["thread_id"])
    assert rows and not any(b"s3cret" in row.data for row in rows)


@pytest.mark.parametrize("thread_id", [None, "", "x" * 1025])
def test_a_thread_id_that_is_empty_or_too_long_is_refused(thread_id, saver):
    with pytest.raises(ValueError, match="thread_id"):
        chain(a=says("a")).compile(saver).invoke({}, {"configurable": {"thread_id": thread_id}})
