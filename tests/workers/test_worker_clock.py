"""What workers do because of the time: waking, schedules and retention."""

from unittest.mock import patch

import pytest
from worker_kit import chain, wait_until

from stepwell.types import interrupt, sleep
from stepwell.workers import RunCancelledError, RunNotFoundError, Schedule, Worker
from stepwell.workers._runs import Runs


def napping(saver):
    def nap(state):
        sleep(state["log"][-1])

    return chain({"nap": nap, "after": lambda state, runtime: {"log": [runtime.context]}}, saver)


def nobody_wakes():
    """So that a slow machine cannot miss the time that a run spends asleep."""
    return patch.object(Runs, "wake")


def statuses(saver):
    return [thread.status for thread in saver.threads()]


def test_a_sleeping_run_frees_its_slot_and_wakes_with_its_context(saver):
    graph = napping(saver)
    with Worker(graph, concurrency=1, takeover_after=1):
        with nobody_wakes():
            run = graph.submit({"log": [1]}, {"thread_id": "slow"}, context="mine")
            graph.submit({"log": [0]}, {"thread_id": "quick"}).result(10)
            assert run.status() == "sleeping"
        assert run.result(10) == {"log": [1, "mine"]}
    assert [event.data for event in run.stream()] == [{"nap": None}, {"after": {"log": ["mine"]}}]


def test_a_later_run_ends_a_sleeping_one(saver, thread):
    graph = napping(saver)
    with Worker(graph):
        sleeper = graph.submit({"log": [1000]}, thread)
        assert graph.submit({"log": [0]}, thread).result(10) == {"log": [1000, 0, None]}
    assert sleeper.status() == "interrupted"
    assert "sleep_until" in sleeper.result()["__interrupt__"][0].value


def test_a_sleeper_whose_thread_was_given_new_input_does_not_start_again(saver, thread):
    graph = napping(saver)
    with Worker(graph, takeover_after=1):
        with nobody_wakes():
            sleeper = graph.submit({"log": [0.7]}, thread)
            wait_until(lambda: sleeper.status() == "sleeping")
            graph.invoke({"log": [0]}, thread, context="direct")
        assert sleeper.result(10)["log"] == [0.7]
    assert graph.get_state(thread).values == {"log": [0.7, 0, "direct"]}


def test_a_cancelled_sleeper_is_never_woken(saver, thread):
    graph = napping(saver)
    with Worker(graph, takeover_after=1):
        run = graph.submit({"log": [1000]}, thread)
        wait_until(lambda: run.status() == "sleeping")
        assert run.cancel()
        with pytest.raises(RunCancelledError):
            run.result(10)
    (info,) = saver.threads()
    assert (info.status, info.wake_at) == ("interrupted", None)


def test_deadlines_of_direct_calls_are_met_once_with_the_workers_context(saver):
    def ask(state, runtime):
        return {"log": [interrupt("well?", timeout=0.2, default="no reply"), runtime.context]}

    asking, sleeping = chain({"ask": ask}, saver, name="asking"), napping(saver)
    asking.invoke({"log": []}, {"thread_id": "a", "thread_owner": "ann"})
    sleeping.invoke({"log": [0.2]}, {"thread_id": "s"})
    options = {"context": str.upper, "takeover_after": 1}
    with Worker(asking, sleeping, **options), Worker(asking, sleeping, **options):
        wait_until(lambda: statuses(saver) == ["idle", "idle"])
    answered = asking.get_state({"thread_id": "a", "thread_owner": "ann"})
    assert answered.values == {"log": ["no reply", "A"]}
    assert sleeping.get_state({"thread_id": "s"}).values == {"log": [0.2, "S"]}


def test_each_tick_of_a_schedule_gives_one_run_however_many_workers(saver, thread):
    graph = chain({"a": lambda state: None}, saver)
    schedules = [
        Schedule("shared", graph, "* * * * * *", lambda due: {"log": [due]}, config=thread),
        Schedule("fresh", graph, "* * * * * *", {"log": ["tick"]}),
    ]
    with Worker(schedules=schedules), Worker(schedules=schedules):
        wait_until(lambda: len(graph.get_state(thread).values.get("log", ())) >= 3)
    ticks = sorted(due.timestamp() for due in graph.get_state(thread).values["log"])
    assert ticks == [ticks[0] + second for second in range(len(ticks))]
    first = min(info.thread_id for info in saver.threads(search="fresh/"))
    assert graph.get_state({"thread_id": first}).values == {"log": ["tick"]}
    with pytest.raises(ValueError, match="cannot use 'at noon'"):
        Schedule("bad", graph, "at noon", {})


def test_retention_deletes_only_the_served_graphs_idle_threads(saver):
    graph, other = napping(saver), chain({"a": lambda state: None}, saver, name="other")
    with Worker(graph):
        run = graph.submit({"log": [0]}, {"thread_id": "done"})
        run.result(10)
    graph.invoke({"log": [1000]}, {"thread_id": "asleep"})
    other.invoke({"log": []}, {"thread_id": "foreign"})
    with Worker(graph, retention=0.001):
        wait_until(lambda: len(statuses(saver)) == 2)
    assert {info.thread_id for info in saver.threads()} == {"asleep", "foreign"}
    with pytest.raises(RunNotFoundError):
        run.status()
