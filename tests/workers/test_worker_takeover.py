"""A run whose worker stops at each awkward moment, and what others do to its thread meanwhile."""

import multiprocessing
import os
import signal
import threading

import pytest
from servers import PostgresCluster, PostgresServer
from worker_kit import STEPS, Fleet, chain, entries, ledger, says, starts, submit, wait_until

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.func import task
from stepwell.types import Command, interrupt
from stepwell.workers import RunCancelledError, RunFailedError, Worker
from stepwell.workers._runs import Runs

QUICKLY = {"takeover_after": 0.3}


def die(*args, **kwargs):
    os.kill(os.getpid(), signal.SIGKILL)


def serve_until_death(graph, before=None, after=None):
    """In a child process, which dies before or after the named change to a run's row."""

    def serve():
        os.environ["DOOMED"] = "1"
        if before:
            setattr(Runs, before, die)
        if after:
            change = getattr(Runs, after)
            setattr(Runs, after, lambda *args: die(change(*args)))
        Worker(graph, **QUICKLY).run()

    child = multiprocessing.get_context("fork").Process(target=serve)
    child.start()
    child.join(20)
    exit_code = child.exitcode
    child.kill()
    assert exit_code == -signal.SIGKILL


def fatal(state):
    if "DOOMED" in os.environ:
        die()
    return {"log": ["fatal"]}


def updated_nodes(run):
    return [name for event in run.stream() for name in event.data]


@pytest.mark.parametrize("moment", [{"after": "start"}, {"after": "begin"}, {"before": "end"}])
def test_input_counts_once_wherever_the_worker_dies(saver, thread, moment):
    graph = chain({"a": says("a")}, saver)
    run = graph.submit({"log": ["run"]}, thread)
    serve_until_death(graph, **moment)
    graph.invoke({"log": ["direct"]}, thread)
    with Worker(graph, **QUICKLY):
        result = run.result(10)
    if "before" in moment:
        assert result == {"log": ["run", "a"]}
        assert graph.get_state(thread).values == {"log": ["run", "a", "direct", "a"]}
    else:
        assert result == graph.get_state(thread).values == {"log": ["direct", "a", "run", "a"]}
    assert updated_nodes(run) == ["a"]


@pytest.mark.parametrize(
    ("meanwhile", "log"),
    [
        (lambda graph, thread: None, ["run", "a", "fatal"]),
        (lambda graph, thread: graph.recover(), ["run", "a", "fatal"]),
        (lambda graph, thread: graph.checkpointer.prune(["t"]), ["run", "a", "fatal"]),
        (lambda graph, thread: graph.update_state(thread, {"log": [1]}), ["run", "a", 1, "fatal"]),
    ],
    ids=["nothing", "recovered", "pruned", "edited"],
)
def test_a_run_goes_on_from_where_its_thread_is(saver, meanwhile, log):
    graph, thread = chain({"a": says("a"), "fatal": fatal}, saver), {"thread_id": "t"}
    run = graph.submit({"log": ["run"]}, thread)
    serve_until_death(graph)
    meanwhile(graph, thread)
    with Worker(graph, **QUICKLY):
        assert run.result(10) == {"log": log}


def test_a_run_does_not_adopt_the_work_of_a_direct_call(saver, thread):
    graph = chain({"a": says("a"), "fatal": fatal}, saver)
    run = graph.submit({"log": ["run"]}, thread)
    serve_until_death(graph)
    graph.invoke({"log": ["direct"]}, thread, interrupt_before=["fatal"])
    stream = run.stream()
    assert next(stream).data == {"a": {"log": ["a"]}}
    with Worker(graph, **QUICKLY), pytest.raises(RunFailedError, match="new input"):
        next(stream)
    assert graph.get_state(thread).values == {"log": ["run", "a", "direct", "a"]}


@pytest.mark.parametrize("moment", [{"after": "begin"}, {}, {"before": "end"}])
def test_an_answer_settles_one_question_wherever_the_worker_dies(saver, thread, moment):
    def twice(state):
        first = interrupt("first")
        if not moment:
            fatal(state)
        return {"log": [first, interrupt("second")]}

    graph = chain({"twice": twice}, saver)
    graph.invoke({"log": []}, thread)
    run = graph.submit(Command(resume="yes", update={"log": ["note"]}), thread)
    serve_until_death(graph, **moment)
    with Worker(graph, **QUICKLY):
        assert [asked.value for asked in run.result(10)["__interrupt__"]] == ["second"]
    assert graph.invoke(Command(resume="no"), thread) == {"log": ["note", "yes", "no"]}


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_takeover_does_not_pass_a_breakpoint(saver, thread, is_nested):
    graph = chain({"a": says("a"), "b": says("b")}, interrupt_before=["b"])
    graph = (chain({"inner": graph}) if is_nested else graph).copy({"checkpointer": saver})
    run = graph.submit({"log": []}, thread)
    serve_until_death(graph, before="end")
    with Worker(graph, **QUICKLY):
        assert "b" not in run.result(10)["log"]
    assert run.status() == "interrupted"


def test_a_replay_forks_once(saver, thread):
    graph = chain({"a": says("a"), "fatal": fatal}, saver)
    graph.invoke({"log": []}, thread)
    start = next(state for state in graph.get_state_history(thread) if state.next == ("a",))
    run = graph.submit(None, start.config)
    serve_until_death(graph)
    with Worker(graph, **QUICKLY):
        assert updated_nodes(run) == ["a", "fatal"]
    assert len(list(graph.get_state_history(thread, filter={"source": "fork"}))) == 1


def test_a_worker_that_stalls_before_the_lease_adds_nothing(saver, thread, monkeypatch):
    graph, start = chain({"a": says("a")}, saver), Runs.start
    stalled, go = threading.Event(), threading.Event()

    def stall(runs, turns):
        started = start(runs, turns)
        if not stalled.is_set():
            stalled.set()
            runs.requeue(turns[0].job, turns[0].job_attempts)  # As another worker's patrol would.
            assert go.wait(10)
        return started

    monkeypatch.setattr(Runs, "start", stall)
    with Worker(graph, concurrency=1):
        graph.submit({"log": [1]}, thread)
        assert stalled.wait(10)
        with Worker(graph):
            graph.submit({"log": [2]}, thread).result(10)
        go.set()
        threading.Event().wait(0.3)
    assert graph.get_state(thread).values == {"log": [1, "a", 2, "a"]}


def test_cancelling_a_dead_workers_run(saver, thread):
    graph = chain({"a": says("a"), "fatal": fatal}, saver)
    run = graph.submit({"log": []}, thread)
    serve_until_death(graph)
    assert run.cancel()
    with Worker(graph, **QUICKLY), pytest.raises(RunCancelledError):
        run.result(10)
    assert [(info.status, info.next) for info in saver.threads()] == [("interrupted", ("fatal",))]


def test_a_run_that_keeps_killing_workers_fails_alone(saver, tmp_path):
    graph, diary = ledger.copy({"checkpointer": saver}), tmp_path / "diary"
    bystander = submit(graph, diary, "bystander", "b", waits_at=0)
    killer = submit(graph, diary, "killer", "k", dies_at=1, pause=0.2)
    dsn, schema = saver.conn, saver.backend.database.schema
    options = ("--schema", schema, "--takeover-after", "0.5s", "--max-crashes", "3")
    with Fleet(dsn, "worker_kit:ledger", *options) as fleet:
        for _ in range(2):
            assert fleet.start().wait(20) == -signal.SIGKILL
        third = fleet.start()
        wait_until(lambda: ("bystander/0", third.pid) in starts(diary))
        threading.Event().wait(0.8)  # Long enough for the killer, were it let in.
        diary.with_suffix(".go").touch()
        assert third.wait(20) == -signal.SIGKILL
    with Worker(graph, max_crashes=3, **QUICKLY):
        assert bystander.result(10) == {"log": entries("bystander")}
        with pytest.raises(RunFailedError, match="3 times"):
            killer.result(10)
    assert [entry for entry, _ in starts(diary)].count("killer/1") == 3
    assert [info.thread_id for info in saver.threads(status="error")] == ["k"]


def test_sigterm_drains_at_a_step_and_another_worker_continues(saver, tmp_path):
    graph, diary = ledger.copy({"checkpointer": saver}), tmp_path / "diary"
    run = submit(graph, diary, "run", "t", waits_at=3)
    with Fleet(saver.conn, "worker_kit:ledger", "--schema", saver.backend.database.schema) as fleet:
        first = fleet.start()
        wait_until(lambda: len(starts(diary)) == 4)
        first.terminate()
        assert first.wait(10) == 0
    assert run.status() == "queued"
    with Worker(graph):
        assert run.result(5) == {"log": entries("run")}
    assert starts(diary) == [
        (f"run/{step}", first.pid if step <= 3 else os.getpid()) for step in range(STEPS)
    ]


def test_a_drain_inside_a_subgraph_is_not_taken_for_a_pause(saver, thread):
    def stop(state, runtime):
        worker.stop()
        wait_until(lambda: runtime.drain_requested)

    inner = chain({"stop": stop, "b": says("b")})
    graph = chain({"inner": inner}, saver)
    run, worker = graph.submit({"log": []}, thread), Worker(graph)
    worker.run()
    assert run.status() == "queued"
    with Worker(graph):
        assert (run.result(10), run.status()) == ({"log": ["b"]}, "finished")


@pytest.mark.parametrize("losses", [1, 100])
@pytest.mark.parametrize("is_noticed", [True, False], ids=["by the task", "by the commit"])
def test_a_transactional_task_that_loses_its_connection_starts_again(
    postgres_dsn, thread, is_noticed, losses
):
    server, calls = PostgresServer(postgres_dsn), []
    server.execute("CREATE TABLE effects ()")

    @task(transactional=True)
    def book(connection):
        calls.append(None)
        connection.execute("INSERT INTO effects DEFAULT VALUES")
        (count,) = connection.execute("SELECT count(*) FROM effects").fetchone()
        if len(calls) <= losses:
            server.execute(f"SELECT pg_terminate_backend({connection.info.backend_pid}, 10000)")
        if is_noticed:
            connection.execute("SELECT 1")
        return count

    with PostgresSaver(postgres_dsn) as saver:
        graph = chain({"pay": lambda state: {"log": [book().result()]}}, saver)
        with Worker(graph, max_crashes=2):
            run = graph.submit({"log": []}, thread)
            if losses == 1:
                assert run.result(30) == {"log": [1]}
            else:
                with pytest.raises(RunFailedError, match="2 times"):
                    run.result(30)
    assert len(calls) == 2


def test_a_worker_outlasts_an_outage_longer_than_its_savers_patience(postgres_binaries, thread):
    entered, go = threading.Event(), threading.Event()

    def slow(state):
        entered.set()
        assert go.wait(30)
        return {"log": ["slow"]}

    with (
        PostgresCluster(postgres_binaries, fsync="off") as cluster,
        PostgresSaver(cluster.dsn, retry_seconds=0.1) as impatient,
        PostgresSaver(cluster.dsn) as saver,
    ):
        graph = chain({"a": says("a"), "slow": slow}, saver)
        with Worker(graph.copy({"checkpointer": impatient}), **QUICKLY):
            run = graph.submit({"log": []}, thread)
            assert entered.wait(20)
            cluster.stop("immediate")
            go.set()
            threading.Event().wait(1.5)
            cluster.start()
            assert run.result(30) == {"log": ["a", "slow"]}
