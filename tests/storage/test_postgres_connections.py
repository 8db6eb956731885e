"""Lost connections, restarts, poolers, and the ways of handing PostgreSQL to a saver."""

import asyncio
import itertools
import re
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from servers import PostgresCluster, free_port
from storage_kit import Proxy, chain, config, log_of, sql, statuses

from stepwell._storage import liveness, postgres_writes
from stepwell._storage.backend import Claim, Commit, Row
from stepwell.errors import StorageError

psycopg = pytest.importorskip("psycopg")

from psycopg.rows import dict_row  # noqa: E402
from psycopg_pool import AsyncConnectionPool, ConnectionPool  # noqa: E402

from stepwell.checkpoint.postgres import PostgresSaver  # noqa: E402
from stepwell.checkpoint.postgres.aio import AsyncPostgresSaver  # noqa: E402

TABLES = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename = 'stepwell_rows'"


@pytest.fixture
def proxy(postgres_dsn):
    with closing(Proxy(postgres_dsn)) as started:
        yield started


@pytest.fixture(scope="module")
def cluster(postgres_binaries):
    # A server that does not wait for the disk by default must still keep every step.
    with PostgresCluster(postgres_binaries, synchronous_commit="off", fsync="off") as started:
        yield started


def is_write(request):
    """A claim names this process. No statement but an append binds five parameters or more."""
    binds_many = re.search(rb"B....\0\w*\0\0[\x05-\x40]", request, re.DOTALL)
    return bool(binds_many) or liveness.this_process().encode() in request


@pytest.mark.parametrize("as_batch", [False, True])
def test_each_write_is_applied_once_when_its_answer_is_lost(proxy, monkeypatch, as_batch):
    if as_batch:
        monkeypatch.setattr(postgres_writes, "apply", postgres_writes._apply_batch)
    ran = []
    with PostgresSaver(proxy.dsn) as saver:
        graph = chain(saver, "abc", **{name: lambda n=name: ran.append(n) for name in "abc"})
        graph.invoke({"log": []}, config("undisturbed"))
        steps = len(list(saver.list(config("undisturbed"))))
        writes = itertools.count()
        proxy.cut_after = lambda request: is_write(request) and next(writes) % 2 == 0
        assert graph.invoke({"log": []}, config()) == {"log": [*"abc"]}
        assert proxy.cuts >= 5
        assert ran == [*"abcabc"]
        assert len(list(saver.list(config()))) == steps
        assert statuses(saver)["t"] == "idle"


def test_a_last_commit_stands_if_the_thread_is_taken_before_the_retry(proxy, postgres_dsn):
    with PostgresSaver(proxy.dsn) as saver, PostgresSaver(postgres_dsn) as other:
        lease = saver.backend.perform(Claim("t")).lease
        taken = []
        proxy.cut_after = lambda request: is_write(request) and not proxy.cuts
        proxy.on_cut = lambda: taken.append(other.backend.perform(Claim("t")))
        row = Row("", "1", 0, "", "", b"last")
        saver.backend.perform(Commit(lease, [row], 1, release=True))
        assert taken[0].rows == [row]


def test_a_transaction_whose_commit_was_not_acknowledged_counts_once(proxy, postgres_dsn):
    sql(postgres_dsn, "CREATE TABLE payments (amount integer)")
    with PostgresSaver(proxy.dsn) as saver:
        lease = saver.backend.perform(Claim("t")).lease
        proxy.cut_after = lambda request: b"COMMIT" in request
        with saver.backend.transaction(lease) as transaction:
            transaction.connection.execute("INSERT INTO payments VALUES (5)")
            transaction.append(Commit(lease, [Row("", "1", 0, "", "", b"paid")], 1))
        saver.backend.perform(Commit(lease, [Row("", "2", 0, "", "", b"next")], 2))
        assert (proxy.cuts, len(saver.backend.rows("t"))) == (1, 2)
    assert sql(postgres_dsn, "SELECT * FROM payments") == [(5,)]


def test_a_step_is_one_round_trip(proxy):
    marks = []
    with PostgresSaver(proxy.dsn) as saver:
        actions = {name: lambda: marks.append(len(proxy.requests)) for name in "abcdef"}
        graph = chain(saver, "abcdef", **actions)
        for thread_id in ("prepares", "t"):
            marks.clear()
            graph.invoke({"log": []}, config(thread_id))
    assert [later - earlier for earlier, later in itertools.pairwise(marks)] == [1] * 5


def test_concurrent_runs_share_commits(proxy):
    async def serve():
        async with AsyncPostgresSaver.from_conn_string(proxy.dsn) as saver:
            graph = chain(saver, "abc")
            await asyncio.gather(*(graph.ainvoke({"log": []}, config(n)) for n in range(100)))

    asyncio.run(serve())
    assert 0 < sum(map(is_write, proxy.requests)) < 400  # Alone, each run makes five writes.


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_a_run_outlasts_a_restart_of_the_server(cluster, mode):
    starter, ran = threading.Thread(target=cluster.start), []

    def stop_the_server():
        ran.append("b")
        cluster.stop(mode)
        starter.start()

    with cluster.database() as dsn, PostgresSaver(dsn) as saver:
        graph = chain(saver, "abc", b=stop_the_server)
        assert graph.invoke({"log": []}, config()) == {"log": [*"abc"]}
        starter.join()
        assert (log_of(graph), ran) == ([*"abc"], ["b"])


def test_a_long_outage_is_a_clear_error_and_the_thread_resumes(cluster):
    with cluster.database() as dsn:
        with PostgresSaver(f"{dsn} password=hunter2", retry_seconds=0.1) as saver:
            with pytest.raises(StorageError, match="cannot be reached") as raised:
                chain(saver, "abc", b=cluster.stop).invoke({"log": []}, config())
            cluster.start()
            assert statuses(saver) == {"t": "crashed"}
            assert chain(saver, "abc").invoke(None, config()) == {"log": [*"abc"]}
        assert "hunter2" not in "".join(traceback.format_exception_only(raised.value))


@pytest.mark.parametrize(
    "dsn", ["postgresql://me:hunter2@127.0.0.1:{}/db", "postgres//me:hunter2@127.0.0.1:{}"]
)
def test_errors_on_opening_hide_the_password(dsn):
    with pytest.raises((StorageError, ValueError)) as raised:
        PostgresSaver(dsn.format(free_port())).setup()
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_behind_pgbouncer(pgbouncer_dsn):
    with PostgresSaver(pgbouncer_dsn, schema="agents") as saver, ThreadPoolExecutor(6) as pool:
        graph = chain(saver, "abc")
        list(pool.map(lambda n: graph.invoke({"log": []}, config(n % 4)), range(24)))
        assert saver.prune(["0"]) == []
        assert [log_of(graph, n) for n in range(4)] == [[*"abc"] * 6] * 4


def test_schemas_keep_savers_apart(postgres_dsn):
    odd = 'my "schema"; %s @rows ?'
    with pytest.raises(ValueError, match="schema name"):
        PostgresSaver(postgres_dsn, schema="$body$")
    with PostgresSaver(postgres_dsn, schema=odd) as one, PostgresSaver(postgres_dsn) as other:
        chain(one).invoke({"log": []}, config())
        assert (statuses(one), statuses(other)) == ({"t": "idle"}, {})
    assert sorted(sql(postgres_dsn, TABLES)) == [(odd,), ("public",)]


def test_the_callers_connection_keeps_its_transaction_and_its_schema(postgres_dsn):
    sql(postgres_dsn, "CREATE SCHEMA app")
    with psycopg.connect(postgres_dsn, row_factory=dict_row) as connection:
        connection.execute("SET search_path = app")
        with PostgresSaver(connection) as saver:
            chain(saver).invoke({"log": []}, config())
            connection.rollback()
            assert log_of(chain(saver)) == [*"ab"]
        assert not connection.closed
    assert sql(postgres_dsn, TABLES) == [("app",)]


def test_the_callers_pool_is_borrowed_only_between_nodes(postgres_dsn):
    def use_the_pool():
        with pool.connection(timeout=10) as connection:
            return f"autocommit {connection.autocommit}"

    options = {"min_size": 1, "max_size": 1, "kwargs": {"row_factory": dict_row}}
    with ConnectionPool(postgres_dsn, **options) as pool, PostgresSaver(pool) as saver:
        result = chain(saver, b=use_the_pool).invoke({"log": []}, config())
    assert result == {"log": ["a", "autocommit False"]}


def test_async_connections_and_pools_serve_both_kinds_of_caller(postgres_dsn):
    async def configure(connection):
        await connection.execute("SET search_path = app")
        await connection.commit()

    async def main():
        async with (
            await psycopg.AsyncConnection.connect(postgres_dsn) as connection,
            AsyncConnectionPool(postgres_dsn, open=False, configure=configure) as pool,
        ):
            for source in (connection, pool):
                async with AsyncPostgresSaver(source) as saver:
                    await saver.setup()
                    await chain(saver).ainvoke({"log": []}, config())
                    assert chain(saver).invoke({"log": []}, config()) == {"log": [*"abab"]}

    sql(postgres_dsn, "CREATE SCHEMA app")
    asyncio.run(main())
    assert sorted(sql(postgres_dsn, TABLES)) == [("app",), ("public",)]
