"""Submitting runs and getting their results, with a worker in this process."""

import asyncio
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psycopg
import pytest
from procrastinate.schema import SchemaManager
from worker_kit import Log, chain, says, wait_until

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.errors import StorageError, ThreadAccessError, UnsavableValueError
from stepwell.func import entrypoint, task
from stepwell.graph import START, StateGraph
from stepwell.types import Command, interrupt
from stepwell.workers import RunCancelledError, RunFailedError, RunNotFoundError, Worker


def asks(state):
    return {"log": [interrupt("well?")]}


@dataclass
class Tenant:
    name: str


def test_a_run_waits_for_a_worker_and_is_found_by_its_id(saver, thread, shared_postgres_dsn):
    graph = chain({"a": says("a"), "b": says("b")}, saver)
    run = graph.submit({"log": ["in"]}, thread)
    assert run.status() == "queued"
    with pytest.raises(TimeoutError, match="Is a worker serving"):
        run.result(timeout=0.01)
    with PostgresSaver(shared_postgres_dsn, schema=saver.backend.database.schema) as other:
        found = graph.copy({"checkpointer": other}).get_run(run.id)
        with Worker(graph):
            assert found.result(10) == {"log": ["in", "a", "b"]}
        assert (found.status(), found.thread_id) == ("finished", run.thread_id)
    assert not run.cancel()


def test_async_nodes_and_async_callers(saver, thread):
    async def node(state, config, runtime):
        await asyncio.sleep(0)
        seen = runtime.context, config["configurable"]["model"], runtime.execution_info.run_id
        return {"log": [seen]}

    graph = chain({"node": node}, saver).with_config(model="large")

    async def main():
        serving = asyncio.create_task(Worker(chain({"node": node}, saver)).arun())
        run = await graph.asubmit({"log": []}, thread, context=Tenant("acme"))
        expected = {"log": [(Tenant("acme"), "large", run.id)]}
        assert [event.data async for event in run.astream()] == [{"node": expected}]
        assert await (await graph.aget_run(run.id)).aresult(10) == expected
        assert (await run.astatus(), await run.acancel()) == ("finished", False)
        serving.cancel()
        await asyncio.wait([serving])

    asyncio.run(main())


def test_runs_of_a_thread_go_in_order_and_each_keeps_its_result(saver, thread):
    graph = chain({"a": says("a")}, saver)
    with Worker(graph), Worker(graph):
        runs = [graph.submit({"log": [number]}, thread) for number in range(20)]
        runs[-1].result(20)
    for count, run in enumerate(runs, 1):
        assert run.result() == {"log": [word for n in range(count) for word in (n, "a")]}


def test_concurrency_bounds_the_runs_under_way(saver):
    together, inside, most = threading.Barrier(3, timeout=10), [], []

    def node(state):
        inside.append(None)
        together.wait()
        time.sleep(0.05)
        most.append(len(inside))
        inside.pop()

    graph = chain({"node": node}, saver)
    runs = [graph.submit({"log": []}, {"thread_id": number}) for number in range(9)]
    with Worker(graph, concurrency=3):
        assert [run.result(10) for run in runs] == [{"log": []}] * 9
    assert max(most) == 3


def test_one_key_gives_one_run_for_each_owner(saver):
    graph = chain({"a": says("a")}, saver)

    def submit(thread_id, owner=None):
        config = {"thread_id": thread_id, "thread_owner": owner}
        return graph.submit({"log": []}, config, idempotency_key="order 7")

    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(submit, range(8)))
    assert len({(run.id, run.thread_id) for run in runs}) == 1
    with Worker(graph):
        runs[0].result(10)
        assert submit("later").id == runs[0].id
        owned = submit("owned", "ann")
        assert owned.result(10) == {"log": ["a"]}
    assert len(list(saver.threads())) == 2
    assert graph.get_run(owned.id, thread_owner="ann").status() == "finished"
    with pytest.raises(ThreadAccessError):
        graph.get_run(owned.id, thread_owner="bob")


def test_a_paused_run_gives_what_invoke_gives_even_after_the_answer(saver, thread):
    builder = StateGraph(Log).add_node("ask", asks).add_node("side", says("side"))
    graph = builder.add_edge(START, "ask").add_edge(START, "side").compile(saver)
    with Worker(graph):
        first = graph.submit({"log": []}, thread)
        paused = first.result(10)
        assert paused == {"log": ["side"], "__interrupt__": [*graph.get_state(thread).interrupts]}
        assert graph.submit(Command(resume=None), thread).result(10) == {"log": [None, "side"]}
    assert (first.status(), first.result()) == ("interrupted", paused)


def test_a_bare_answer_is_for_the_question_open_when_it_was_submitted(saver, thread):
    graph = chain({"first": asks, "second": asks}, saver)
    graph.invoke({"log": []}, thread)
    runs = [graph.submit(Command(resume=answer), thread) for answer in ("yes", "double click")]
    with Worker(graph), pytest.raises(RunFailedError, match="UnknownInterruptError"):
        runs[1].result(10)
    state = graph.get_state(thread)
    assert (state.values, state.next) == ({"log": ["yes"]}, ("second",))


def test_breakpoints_stop_a_run_and_the_next_passes_them(saver, thread):
    graph = chain({"a": says("a"), "b": says("b")}, saver, interrupt_before=["b"])
    with Worker(graph):
        first = graph.submit({"log": []}, thread)
        assert (first.result(10), first.status()) == ({"log": ["a"]}, "interrupted")
        assert graph.submit(Command(resume=True), thread).result(10) == {"log": ["a", "b"]}


def test_an_entrypoint_and_a_replay(saver, thread):
    @task
    def double(number):
        return 2 * number

    @entrypoint(checkpointer=saver)
    def flow(numbers):
        return [future.result() for future in map(double, numbers)]

    graph = chain({"a": says("a"), "b": says("b")}, saver)
    graph.invoke({"log": []}, {"thread_id": "old"})
    before_b = next(s for s in graph.get_state_history({"thread_id": "old"}) if s.next == ("b",))
    with Worker(flow, graph):
        run, replay = flow.submit([1, 2], thread), graph.submit(None, before_b.config)
        assert (run.result(10), replay.result(10)) == ([2, 4], {"log": ["a", "b"]})
    assert [e.data for e in run.stream()] == [{"double": 2}, {"double": 4}, {"flow": [2, 4]}]
    assert [e.data for e in replay.stream()] == [{"b": {"log": ["b"]}}]


def test_a_failed_run_is_not_retried_and_does_not_hold_up_the_next(saver, thread, caplog):
    caplog.set_level("CRITICAL", "stepwell.workers")  # pytest-xdist cannot report a surrogate.
    calls = []

    def flaky(state):
        calls.append(None)
        if len(calls) == 1:
            raise ValueError("no \0 luck \ud800")
        return {"log": ["flaky"]}

    graph = chain({"a": says("a"), "flaky": flaky}, saver)
    rejected = graph.submit({"log": 5}, thread)
    failed, resumed = graph.submit({"log": []}, thread), graph.submit(None, thread)
    with Worker(graph):
        assert resumed.result(10) == {"log": ["a", "flaky"]}
    with pytest.raises(RunFailedError, match=r"ValueError.*luck"):
        failed.result()
    assert (rejected.status(), failed.status(), len(calls)) == ("error", "error", 2)


@pytest.mark.parametrize("error", [SystemExit(3), KeyboardInterrupt()], ids=repr)
def test_a_node_that_exits_fails_its_run_once_and_spares_the_worker(saver, thread, error):
    calls = []

    def leave(state):
        calls.append(None)
        if len(calls) == 1:
            raise error

    graph = chain({"a": says("a"), "leave": leave}, saver)
    with Worker(graph):
        run = graph.submit({"log": []}, thread)
        with pytest.raises(RunFailedError, match=type(error).__name__):
            run.result(10)
        assert [(info.status, info.next) for info in saver.threads()] == [("error", ("leave",))]
        assert next(run.stream()).data == {"a": {"log": ["a"]}}
        assert graph.submit(None, thread).result(10) == {"log": ["a"]}


def test_cancelling_a_queued_run_leaves_no_trace(saver, thread):
    graph = chain({"a": says("a")}, saver)
    dropped, kept = (graph.submit({"log": [name]}, thread) for name in ("dropped", "kept"))
    assert dropped.cancel()
    assert dropped.status() == "cancelled"
    with Worker(graph):
        assert kept.result(10) == {"log": ["kept", "a"]}


def test_cancelling_a_running_run_keeps_its_finished_steps(saver, thread):
    entered = threading.Event()

    async def endless(state):
        entered.set()
        await asyncio.sleep(100)

    graph = chain({"a": says("a"), "endless": endless}, saver)
    with Worker(graph):
        run = graph.submit({"log": []}, thread)
        assert entered.wait(10)
        assert (run.status(), run.cancel()) == ("running", True)
        with pytest.raises(RunCancelledError):
            run.result(10)
    assert graph.get_state(thread).values == {"log": ["a"]}
    assert [info.status for info in saver.threads()] == ["interrupted"]


def test_a_run_submitted_by_a_transactional_task_shares_its_fate(saver, thread):
    child = chain({"a": says("a")}, saver, name="child")
    submitted = []

    @task(transactional=True)
    def start(connection, fails):
        submitted.append(child.submit({"log": []}, {"thread_id": f"child {fails}"}))
        if fails:
            raise ValueError

    parent = entrypoint(checkpointer=saver)(lambda fails: start(fails).result())
    with pytest.raises(ValueError):
        parent.invoke(True, thread)
    parent.invoke(False, thread)
    with pytest.raises(RunNotFoundError):
        submitted[0].status()
    assert submitted[1].status() == "queued"


def test_settings_are_encrypted_survive_a_new_key_and_go_with_the_end(postgres_dsn, thread):
    def stored():
        with psycopg.connect(postgres_dsn) as connection:
            requests = connection.execute("SELECT request FROM stepwell_runs").fetchall()
            jobs = connection.execute("SELECT j::text FROM procrastinate_jobs j").fetchall()
        return [request for (request,) in requests if request], jobs

    def graph_with(*keys):
        saver = PostgresSaver(postgres_dsn, encryption_key=keys)
        return chain({"a": lambda state, runtime: {"log": [len(runtime.context)]}}, saver)

    old, new = secrets.token_bytes(32), secrets.token_bytes(32)
    run = graph_with(old).submit({"log": []}, {**thread, "token": "hunter2"}, context="hunter2")
    (request,), jobs = stored()
    assert b"hunter2" not in request
    assert "hunter2" not in repr(jobs)
    graph_with(new, old).checkpointer.rotate_key()
    with Worker(graph := graph_with(new)):
        assert graph.get_run(run.id).result(10) == {"log": [7]}
    assert stored() == ([], [])


def test_deleting_a_thread_deletes_its_runs_but_not_those_still_to_come(saver, thread):
    entered, go = threading.Event(), threading.Event()

    def slow(state):
        entered.set()
        assert go.wait(10)

    graph = chain({"slow": slow, "a": says("a")}, saver)
    with Worker(graph):
        running, queued = (graph.submit({"log": [name]}, thread) for name in ("old", "new"))
        assert entered.wait(10)
        saver.delete_thread(running.thread_id)
        go.set()
        assert queued.result(10) == {"log": ["new", "a"]}
    with pytest.raises(RunNotFoundError):
        running.status()


def test_erasure_reaches_runs_that_have_no_thread(saver):
    graph = chain({"a": says("a")}, saver)
    with Worker(graph):
        refused = graph.submit({"log": "private"}, {"thread_id": "refused"})
        wait_until(lambda: refused.status() == "error")
    erased, kept = (
        graph.submit({"log": []}, {"thread_id": owner, "thread_owner": owner})
        for owner in ("ann", "bob")
    )
    saver.delete_thread("refused")
    saver.delete_owner("ann")
    for run in (refused, erased):
        with pytest.raises(RunNotFoundError):
            run.status()
    with Worker(graph, concurrency=1):
        kept.result(10)
    assert [(info.thread_id, info.metadata) for info in saver.threads()] == [("bob", {})]


def test_a_pruned_result_says_so(saver, thread):
    graph = chain({"a": says("a")}, saver)
    with Worker(graph):
        first, second = (graph.submit({"log": []}, thread) for _ in range(2))
        second.result(10)
    saver.prune([first.thread_id])
    assert second.result() == {"log": ["a", "a"]}
    with pytest.raises(RunNotFoundError, match="pruned"):
        first.result()


def test_any_names_and_a_pooler(pgbouncer_dsn):
    with PostgresSaver(pgbouncer_dsn, schema='it\'s 100% @odd? "x"') as saver:
        graph = chain({"a": says("a")}, saver, name="グラフ %s" * 20)
        with Worker(graph):
            run = graph.submit({"log": []}, {"thread_id": "'; %(id)s @runs"})
            assert [event.data for event in run.stream()] == [{"a": {"log": ["a"]}}]
            wait_until(lambda: run.status() == "finished")


def test_another_applications_queue_is_not_shared(postgres_dsn, thread):
    with psycopg.connect(postgres_dsn) as connection:
        connection.execute(SchemaManager.get_schema())
    with PostgresSaver(postgres_dsn) as beside, pytest.raises(StorageError, match="schema="):
        chain({"a": says("a")}, beside).submit({"log": []}, thread)
    with PostgresSaver(postgres_dsn, schema="apart") as apart:
        graph = chain({"a": says("a")}, apart)
        with Worker(graph):
            assert graph.submit({"log": []}, thread).result(10) == {"log": ["a"]}


def test_another_release_of_procrastinate_makes_no_tables(saver, thread, tmp_path, monkeypatch):
    (installed := tmp_path / "procrastinate-3.120.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: procrastinate\nVersion: 3.120.0\n")
    graph = chain({"a": says("a")}, saver)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        with pytest.raises(ImportError, match=r"not 3\.120\.0: pip install"):
            graph.submit({"log": []}, thread)
        with pytest.raises(ImportError, match=r"not 3\.120\.0: pip install"):
            from stepwell.workers import Worker as _  # noqa: F401
    with Worker(graph):
        assert graph.submit({"log": []}, thread).result(10) == {"log": ["a"]}


def test_what_cannot_work_is_refused_at_once(saver, thread):
    graph = chain({"a": says("a")}, saver)
    for checkpointer in (None, InMemorySaver()):
        with pytest.raises(ValueError, match="need a PostgreSQL checkpointer"):
            graph.copy({"checkpointer": checkpointer}).submit({"log": []}, thread)
    for config, message in [
        ({}, "thread_id"),
        ({"thread_id": "a\0"}, "NUL"),
        ({**thread, "callbacks": [object()]}, "Callbacks"),
        ({**thread, "multitask_strategy": "reject"}, "enqueue"),
    ]:
        with pytest.raises(ValueError, match=message):
            graph.submit({"log": []}, config)
    with pytest.raises(ValueError, match="idempotency_key"):
        graph.submit({"log": []}, thread, idempotency_key="")
    with pytest.raises(UnsavableValueError, match="context"):
        graph.submit({"log": []}, thread, context=threading.Lock())
    other = chain({"a": says("a")}, saver, name="other")
    for run_id in ("nonsense\0", other.submit({"log": []}, thread).id):
        with pytest.raises(RunNotFoundError):
            graph.get_run(run_id)
    with pytest.raises(ValueError, match="Two graphs are named 'chain'"):
        Worker(graph, chain({"b": says("b")}, saver))
    with pytest.raises(ValueError, match="at least 1"):
        Worker(graph, concurrency=0)
