import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stepwell.errors import StorageError
from stepwell.store import _turns
from stepwell.store.memory import InMemoryStore

NS = ("users", "ada")
COUNTING = """
import sys
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore

kind = {"sqlite": SqliteStore, "postgres": PostgresStore}[sys.argv[1]]
print(flush=True)
input()
with kind.from_conn_string(sys.argv[2]) as store:
    for _ in range(60):
        store.update(("users", "ada"), "k", lambda old: {"n": old["n"] + 1 if old else 1})
"""


def count(value):
    return {"n": value["n"] + 1 if value else 1}


def test_update_creates_changes_and_deletes(open_store):
    store = open_store()
    assert store.update(NS, "k", lambda value: None) is None
    assert store.update(NS, "k", count) == {"n": 1}
    created = store.get(NS, "k").created_at
    assert store.update(NS, "k", count) == {"n": 2}
    assert store.search(NS, filter={"n": 2})[0].created_at == created
    assert store.update(NS, "k", lambda value: None) is None
    assert store.get(NS, "k") is None


def test_a_failing_function_changes_nothing(store):
    def spoil(value):
        value["n"] = "spoiled"
        raise KeyError

    store.put(NS, "k", {"n": 1})
    with pytest.raises(KeyError):
        store.update(NS, "k", spoil)
    assert store.get(NS, "k").value == {"n": 1}


@pytest.mark.parametrize("before", [None, {"n": 1}])
@pytest.mark.parametrize("first_answer", [None, {"n": -1}])
def test_a_write_that_gets_in_first_is_seen(store, before, first_answer):
    def edit(value):
        if value == before:
            store.put(NS, "k", {"n": 10})
            return first_answer
        return count(value)

    store.put(NS, "k", before)
    store.update(NS, "k", edit)
    nothing_to_write = before is None and first_answer is None
    assert store.get(NS, "k").value == {"n": 10 if nothing_to_write else 11}


def test_a_function_that_always_spoils_its_own_update_is_an_error(monkeypatch):
    monkeypatch.setattr(_turns, "_MOST_TRIES", 3)
    store = InMemoryStore()
    with pytest.raises(StorageError, match="write to the same item"):
        store.update(NS, "k", lambda value: store.update(NS, "k", count))


def test_threads_and_tasks_lose_nothing(store):
    async def slowly(value):
        await asyncio.sleep(0)
        return count(value)

    async def main():
        await asyncio.gather(*(store.aupdate(NS, "k", fn) for fn in [count, slowly] * 20))

    with ThreadPoolExecutor(6) as pool:
        updates = [pool.submit(store.update, NS, "k", count) for _ in range(100)]
        asyncio.run(main())
    assert len({update.result()["n"] for update in updates}) == 100
    assert store.get(NS, "k").value == {"n": 140}


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_processes_lose_nothing_from_an_empty_database_on(backend, open_on, tmp_path, request):
    place = tmp_path / backend if backend == "sqlite" else request.getfixturevalue("postgres_dsn")
    command = [sys.executable, "-c", COUNTING, backend, str(place)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    workers = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.write(b"\n")
    for worker in workers:
        worker.communicate()
    assert [worker.returncode for worker in workers] == [0, 0, 0]
    assert open_on(backend).get(NS, "k").value == {"n": 180}
