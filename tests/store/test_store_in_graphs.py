import asyncio
import subprocess
import sys
from typing import TypedDict

import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.graph import START, StateGraph
from stepwell.runtime import Runtime

NS = ("users", "ada")
PAYING = """
import os, signal, sys
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.config import get_store
from stepwell.func import entrypoint, task
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore

backend, place, die_at = sys.argv[1:]
kinds = (SqliteSaver, SqliteStore) if backend == "sqlite" else (PostgresSaver, PostgresStore)

def reach(point):
    if point == die_at:
        os.kill(os.getpid(), signal.SIGKILL)

@task(transactional=True)
def pay(connection):
    get_store().update(("users", "ada"), "paid", lambda old: {"n": old["n"] + 1 if old else 1})
    reach("before the commit")

with kinds[0].from_conn_string(place) as saver, kinds[1].from_conn_string(place) as store:
    @entrypoint(checkpointer=saver, store=store)
    def settle(_):
        pay().result()
        reach("after the commit")

    settle.invoke(None if die_at == "never" else "go", {"configurable": {"thread_id": "t"}})
"""


class State(TypedDict):
    found: list


def test_threads_share_a_store_and_may_keep_its_items_in_their_state(store):
    def remember(state, runtime: Runtime):
        runtime.store.update(NS, "visits", lambda old: {"n": old["n"] + 1 if old else 1})
        return {"found": runtime.store.search(NS)}

    builder = StateGraph(State).add_node(remember).add_edge(START, "remember")
    graph = builder.compile(checkpointer=InMemorySaver(), store=store)
    one, two = ({"configurable": {"thread_id": name}} for name in "12")
    graph.invoke({"found": []}, one)
    asyncio.run(graph.ainvoke({"found": []}, two))
    assert graph.get_state(one).values["found"][0].value == {"n": 1}
    assert graph.get_state(two).values["found"] == [store.get(NS, "visits")]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.parametrize("die_at", ["before the commit", "after the commit"])
def test_a_transactional_task_writes_to_the_store_once(backend, die_at, open_on, tmp_path, request):
    place = tmp_path / backend if backend == "sqlite" else request.getfixturevalue("postgres_dsn")
    command, store = [sys.executable, "-c", PAYING, backend, str(place)], open_on(backend)
    assert subprocess.run([*command, die_at]).returncode == -9
    assert bool(store.get(NS, "paid")) == (die_at == "after the commit")
    subprocess.run([*command, "never"], check=True)
    assert store.get(NS, "paid").value == {"n": 1}
