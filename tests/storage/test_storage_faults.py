"""Runs that meet failing writes, dead or frozen owners, forks and full disks."""

import itertools
import multiprocessing
import os
import signal
import time

import pytest
from storage_kit import (
    State,
    bulky,
    chain,
    child,
    config,
    log_of,
    open_saver,
    run_with_pause,
    run_with_small_disk,
    sql,
    statuses,
    wait_until,
)

from stepwell._storage import leases
from stepwell._storage.backend import Claim, Commit, Row
from stepwell._storage.committer import Committer
from stepwell._storage.database import Unreachable
from stepwell.errors import StorageError, ThreadBusyError, ThreadConflictError
from stepwell.graph import START, StateGraph

REJECT = config(multitask_strategy="reject")


def branching(saver, ran):
    """One node, two in parallel, a subgraph, and a last node."""
    actions = {name: lambda name=name: ran.append(name) for name in "apqstz"}
    inner = chain(None, "st", **actions)
    builder = StateGraph(State)
    for name in "apqz":
        builder.add_node(name, lambda _, name=name: {"log": [actions[name]() or name]})
    builder.add_node("inner", lambda _: inner.invoke({"log": []}))
    for source, target in [(START, "a"), ("a", "p"), ("a", "q"), (["p", "q"], "inner")]:
        builder.add_edge(source, target)
    return builder.add_edge("inner", "z").compile(checkpointer=saver)


@pytest.mark.parametrize("stored", [False, True], ids=["refused", "unacknowledged"])
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
def test_a_failure_at_each_write_leaves_the_thread_resumable(target, monkeypatch, stored, lasting):
    real = Committer._apply

    def failing(self, appends, takes):
        count = next(writes)
        if count < fail_at or (count > fail_at and not lasting):
            return real(self, appends, takes)
        if stored and count == fail_at:
            real(self, appends, takes)
        raise Unreachable("injected")

    with open_saver(target) as saver:
        for fail_at in itertools.count():
            ran, writes, thread = [], itertools.count(), config(f"t{fail_at}")
            graph = branching(saver, ran)
            with monkeypatch.context() as patch:
                patch.setattr(Committer, "_apply", failing)
                try:
                    graph.invoke({"log": []}, thread)
                except StorageError:
                    pass
                else:
                    if next(writes) <= fail_at:
                        break
            before = list(ran)
            started = graph.get_state(thread).created_at is not None
            assert graph.invoke(None if started else {"log": []}, thread) == {"log": [*"apqstz"]}
            # Only the step whose write failed may run again.
            repeated = {name for name in before if ran.count(name) > 1}
            assert repeated <= ({"p", "q"} if before and before[-1] in "pq" else set(before[-1:]))
    assert fail_at >= 7


def test_a_killed_owner_is_listed_and_replaced_at_once(target):
    with open_saver(target) as saver, child(run_with_pause, target, 3600) as (process, pipe):
        graph = chain(saver, "abc")
        assert pipe.recv() == "in b"
        assert statuses(saver) == {"t": "busy"}
        with pytest.raises(ThreadBusyError):
            graph.invoke(None, REJECT)
        process.kill()
        wait_until(lambda: statuses(saver) == {"t": "crashed"})  # Not yet reaped: a zombie.
        assert graph.invoke(None, REJECT) == {"log": [*"abc"]}
        assert statuses(saver) == {"t": "idle"}


def test_a_dead_owner_elsewhere_is_replaced_when_its_lease_ends(target):
    with open_saver(target) as saver:
        with child(run_with_pause, target, 3600) as (_, pipe):
            pipe.recv()
            sql(target, "UPDATE stepwell_threads SET holder = 'elsewhere' || holder")
        graph = chain(saver, "abc")
        with pytest.raises(ThreadBusyError):
            graph.invoke(None, REJECT)
        sql(target, "UPDATE stepwell_threads SET lease_until = lease_until - 3600")
        assert statuses(saver) == {"t": "crashed"}
        assert graph.invoke(None, REJECT) == {"log": [*"abc"]}


def test_a_frozen_owner_is_replaced_and_writes_nothing_when_woken(target):
    with open_saver(target) as saver, child(run_with_pause, target, 0.8) as (process, pipe):
        pipe.recv()
        # Freeze it just after a renewal: on SQLite, a process frozen mid-write blocks all others.
        renewed = "SELECT lease_until FROM stepwell_threads"
        first = sql(target, renewed)
        wait_until(lambda: sql(target, renewed) != first)
        time.sleep(0.05)
        os.kill(process.pid, signal.SIGSTOP)
        graph = chain(saver, "abc")
        assert graph.invoke(None, config()) == {"log": [*"abc"]}
        history = list(graph.get_state_history(config()))
        os.kill(process.pid, signal.SIGCONT)
        pipe.send("stale")
        assert pipe.recv() == "ThreadConflictError"
        assert list(graph.get_state_history(config())) == history
        assert statuses(saver) == {"t": "idle"}


def test_a_long_node_keeps_its_lease(target):
    with open_saver(target) as saver, child(run_with_pause, target, 1.0) as (_, pipe):
        pipe.recv()
        ends = "SELECT lease_until FROM stepwell_threads"
        first = sql(target, ends)[0][0]
        wait_until(lambda: sql(target, ends)[0][0] > first + 1.0)
        with pytest.raises(ThreadBusyError):
            chain(saver, "abc").invoke(None, REJECT)
        pipe.send("slow")
        assert pipe.recv() == {"log": ["a", "slow", "c"]}


def test_a_lease_ends_within_the_promised_time():
    assert leases.LEASE_SECONDS < 15


def test_a_run_does_not_revive_its_deleted_thread(any_saver):
    graph = chain(any_saver, "abc", b=lambda: any_saver.delete_thread("t"))
    with pytest.raises(ThreadConflictError):
        graph.invoke({"log": []}, config())
    assert statuses(any_saver) == {}
    assert any_saver.backend.rows("t") == []


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    target = str(tmp_path / "threads.db")
    with child(run_with_small_disk, target) as (_, pipe):
        error, ran = pipe.recv()
    assert isinstance(error, StorageError)
    assert "disk" in str(error)
    with open_saver(target) as saver:
        again = []
        graph = bulky(saver, again)
        assert len(log_of(graph)) == ran - 1 > 0
        assert len(graph.invoke(None, config())["log"]) == 12
        assert ran + len(again) == 13


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_saver_opened_before_a_fork_serves_both_sides(target):
    def serve(pipe):
        pipe.send(len(graph.invoke({"log": []}, config())["log"]))
        pipe.recv()  # The parent has closed its saver by now.
        pipe.send(len(graph.invoke({"log": []}, config())["log"]))

    saver = open_saver(target)
    graph = chain(saver, "a")
    graph.invoke({"log": []}, config())
    with child(serve, context=multiprocessing.get_context("fork")) as (_, pipe):
        assert pipe.recv() == 2
        assert len(graph.invoke({"log": []}, config())["log"]) == 3
        saver.close()
        pipe.send(None)
        assert pipe.recv() == 4
    with open_saver(target) as later:
        assert log_of(chain(later, "a")) == ["a"] * 4


def test_a_write_that_the_database_refuses_spares_its_batch(target):
    row = Row("", "1", 0, "", "", b"data")
    with open_saver(target) as saver:
        committer = saver.backend._committer
        good, bad = (saver.backend.perform(Claim(name)).lease for name in ("good", "bad"))
        results = committer.run([Commit(bad, [row, row], 1), Commit(good, [row], 1)])
        assert [type(result) for result in results] == [StorageError, type(None)]
        assert (saver.backend.rows("bad"), saver.backend.rows("good")) == ([], [row])
