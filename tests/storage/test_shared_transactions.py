"""A task's SQL and its result commit together or not at all."""

import asyncio
import sqlite3

import pytest
from storage_kit import child, config, open_saver, pay_then_die, sql

from stepwell._storage.backend import Claim, Commit, Row
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import StorageError, ThreadConflictError
from stepwell.func import entrypoint, task

PAID = Row("", "1", 0, "", "", b"paid")


@pytest.fixture
def backend(target):
    sql(target, "CREATE TABLE payments (amount integer)")
    with open_saver(target) as saver:
        yield saver.backend


def pay(backend, lease, then=lambda connection: None):
    with backend.transaction(lease) as transaction:
        transaction.connection.execute("INSERT INTO payments VALUES (5)")
        then(transaction.connection)
        transaction.append(Commit(lease, [PAID], 1))


def counts(target, backend):
    return len(sql(target, "SELECT * FROM payments")), len(backend.rows("t"))


@pytest.mark.parametrize(("moment", "expected"), [("before", (0, 0)), ("after", (1, 1))])
def test_a_process_that_dies_around_the_commit(target, backend, moment, expected):
    with child(pay_then_die, target, moment) as (process, _):
        process.join()
        assert process.exitcode == 0
    assert counts(target, backend) == expected


def test_a_failed_task_is_rolled_back_and_can_be_tried_again(target, backend):
    lease = backend.perform(Claim("t")).lease
    with pytest.raises(Exception, match="absent") as raised:
        pay(backend, lease, lambda connection: connection.execute("SELECT * FROM absent"))
    assert not isinstance(raised.value, StorageError)
    assert counts(target, backend) == (0, 0)
    pay(backend, lease)
    backend.perform(Commit(lease, [PAID._replace(checkpoint_id="2")], 2, release=True))
    assert counts(target, backend) == (1, 2)


def test_a_replaced_owner_pays_nothing(target, backend):
    lease = backend.perform(Claim("t")).lease
    backend.perform(Claim("t", force=True))
    with pytest.raises(ThreadConflictError):
        pay(backend, lease)
    assert counts(target, backend) == (0, 0)


def test_the_task_cannot_commit_early(target, backend):
    lease = backend.perform(Claim("t")).lease
    with pytest.raises(Exception, match=r"not authorized|forbidden"):
        pay(backend, lease, lambda connection: connection.commit())
    assert counts(target, backend) == (0, 0)


def test_another_object_on_the_same_database_joins(target, backend):
    def pay_again_then_fail(_):
        other.backend.database.execute("INSERT INTO payments VALUES (6)")
        assert len(other.backend.database.query("SELECT * FROM payments")) == 2
        raise sqlite3.IntegrityError

    lease = backend.perform(Claim("t")).lease
    with open_saver(target) as other, pytest.raises(sqlite3.IntegrityError):
        pay(backend, lease, pay_again_then_fail)
    assert counts(target, backend) == (0, 0)


def test_memory_has_no_transactions():
    backend = InMemorySaver().backend
    with pytest.raises(StorageError, match="SqliteSaver"):
        pay(backend, backend.perform(Claim("t")).lease)


@pytest.mark.parametrize("place", ["memory", "target"])
def test_parallel_async_tasks_each_pay_once(target, place):
    @task(transactional=True)
    async def pay_amount(connection, amount):
        connection.execute(f"INSERT INTO payments VALUES ({amount:d})")
        await asyncio.sleep(0.001)
        return amount

    async def main():
        runs = (pay_all.ainvoke([1, 2, 3], config(thread)) for thread in range(8))
        return await asyncio.gather(*runs)

    with SqliteSaver(":memory:") if place == "memory" else open_saver(target) as saver:
        database = saver.backend.database
        database.execute("CREATE TABLE payments (amount integer)")

        @entrypoint(checkpointer=saver)
        async def pay_all(amounts):
            return sum(await asyncio.gather(*map(pay_amount, amounts)))

        assert asyncio.run(main()) == [6] * 8
        assert database.query("SELECT count(*), sum(amount) FROM payments") == [(24, 48)]
