import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, ValidationError
from shapes import asked, asks, chain, fails, says, side_by_side

from stepwell.errors import UnknownInterruptError, is_invalid_resume
from stepwell.types import Command, interrupt


@pytest.mark.parametrize("answer", [None, False, {"plain": "dict"}])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_any_value_is_an_answer(answer, durability, saver, via, thread):
    graph = via(chain(ask=asks("ok?")).compile(saver))
    assert asked(graph.invoke({}, thread, durability=durability)) == ["ok?"]
    assert graph.invoke(Command(resume=answer), thread, durability=durability) == {"log": [answer]}


def test_an_answer_settles_only_its_own_question(saver, via, thread):
    graph = via(
        chain(ask=lambda s: {"log": [interrupt("back up?"), interrupt("wipe?")]}).compile(saver)
    )
    (first,) = graph.invoke({}, thread)["__interrupt__"]
    assert asked(graph.invoke(Command(resume={first.id: "yes"}), thread)) == ["wipe?"]
    with pytest.raises(UnknownInterruptError, match=first.id):
        graph.invoke(Command(resume={first.id: "yes"}), thread)
    assert asked(graph.invoke(None, thread)) == ["wipe?"]
    assert graph.invoke(Command(resume="no"), thread) == {"log": ["yes", "no"]}


def test_parallel_questions_are_answered_by_id_and_finished_siblings_stay_finished(
    saver, via, thread
):
    ran = []
    graph = via(side_by_side(a=asks("a?"), b=asks("b?"), c=says("c", ran)).compile(saver))
    a, b = graph.invoke({}, thread)["__interrupt__"]
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        graph.invoke(Command(resume="which?"), thread)
    assert graph.invoke(Command(resume={b.id: "B"}), thread) == {
        "log": ["B", "c"],
        "__interrupt__": [a],
    }
    assert graph.get_state(thread).next == ("a",)
    assert graph.invoke(Command(resume="A"), thread) == {"log": ["A", "B", "c"]}
    assert ran == ["c"]


def test_an_answer_with_no_question_changes_nothing(saver, via, thread):
    graph = via(chain(a=says("a")).compile(saver))
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume="yes"), thread)
    assert graph.get_state_history(thread) == []
    graph.invoke({}, thread)
    history = graph.get_state_history(thread)
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume="yes", update={"note": "x"}), thread)
    assert graph.get_state_history(thread) == history


@pytest.mark.parametrize(
    ("retry", "expected"), [(None, "first"), (Command(resume="second"), "second")]
)
def test_after_a_failure_the_answer_is_reused_or_replaced(retry, expected, saver, via, thread):
    flaky = fails(1)
    graph = via(chain(ask=lambda s: {"log": [interrupt("?"), flaky(s)][:1]}).compile(saver))
    graph.invoke({}, thread)
    with pytest.raises(ConnectionError):
        graph.invoke(Command(resume="first"), thread)
    assert graph.invoke(retry, thread) == {"log": [expected]}


def test_a_bare_answer_that_had_to_wait_does_not_settle_the_next_question(saver, thread):
    started, proceed = threading.Event(), threading.Event()

    def first(state):
        interrupt("back up?")
        started.set()
        proceed.wait(10)

    graph = chain(first=first, second=asks("wipe?")).compile(saver)
    graph.invoke({}, thread)
    with ThreadPoolExecutor(2) as pool:
        winner = pool.submit(graph.invoke, Command(resume="yes"), thread)
        started.wait(10)
        repeat = pool.submit(graph.invoke, Command(resume="yes"), thread)
        threading.Timer(0.3, proceed.set).start()
        assert asked(winner.result()) == ["wipe?"]
        with pytest.raises(UnknownInterruptError):
            repeat.result()
    assert [question.value for question in graph.get_state(thread).interrupts] == ["wipe?"]


class Verdict(BaseModel):
    stars: int


def test_a_response_schema_converts_good_answers_and_refuses_bad_ones(saver, via, thread):
    def rate(state):
        return {"log": [interrupt("rate it", response_schema=Verdict)]}

    graph = via(side_by_side(rate=rate, other=asks("other?")).compile(saver))
    rating, other = graph.invoke({}, thread)["__interrupt__"]
    assert rating.response_schema == Verdict.model_json_schema()
    with pytest.raises(ValidationError) as caught:
        graph.invoke(Command(resume={rating.id: {"stars": "many"}, other.id: "fine"}), thread)
    assert is_invalid_resume(caught.value)
    assert graph.get_state(thread).interrupts == (rating,)
    assert graph.invoke(Command(resume={"stars": "4"}), thread) == {
        "log": ["fine", Verdict(stars=4)]
    }


@pytest.mark.parametrize("go_on", [None, Command(resume="ignored")])
def test_static_breakpoints(go_on, saver, via, thread):
    builder = chain(a=says("a"), b=says("b"), c=says("c"))
    graph = via(builder.compile(saver, interrupt_before=["b"], interrupt_after=["b"]))
    assert graph.stream({}, thread) == [{"a": {"log": ["a"]}}, {"__interrupt__": ()}]
    assert graph.invoke(go_on, thread) == {"log": ["a", "b"]}
    assert graph.invoke(go_on, thread) == {"log": ["a", "b", "c"]}


def test_new_input_abandons_the_question_but_keeps_finished_siblings(saver, via, thread):
    ask_once = lambda s: None if s.get("note") else interrupt("?")  # noqa: E731
    graph = via(side_by_side(ask=ask_once, b=says("b")).compile(saver))
    graph.invoke({}, thread)
    assert graph.invoke({"note": "never mind"}, thread)["log"] == ["b", "b"]


def test_a_question_on_another_branch_is_answered_once(saver, via, thread):
    graph = via(chain(a=says("a"), ask=asks("?")).compile(saver))
    graph.invoke({}, thread)
    left = graph.get_state(thread)
    graph.invoke(None, graph.update_state(left.parent_config, {"note": "right"}))
    assert graph.invoke(Command(resume="left"), left.config) == {"log": ["a", "left"]}
    with pytest.raises(UnknownInterruptError):
        graph.invoke(Command(resume="again"), left.config)


def test_pausing_needs_no_saver_but_resuming_does():
    graph = chain(ask=asks("?")).compile()
    assert asked(graph.invoke({})) == ["?"]
    with pytest.raises(RuntimeError, match="without checkpointer"):
        graph.invoke(Command(resume=1))
