"""The workloads of `graphs` that are plain sequences of durable steps, written for DBOS."""

import functools

from dbos import DBOS, SetWorkflowID
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL


@DBOS.step()
def increment(state):
    return {"count": state["count"] + 1}


@DBOS.step()
def double(number):
    return 2 * number


@DBOS.workflow()
def count_on(state, times):
    for _ in range(times):
        state = increment(state)
    return state


@DBOS.workflow()
def double_all(count):
    return [double(number) for number in range(count)]


@functools.cache
def launch(backend, place):
    if backend == "sqlite":
        url = f"sqlite:///{place}"
    else:
        parts = conninfo_to_dict(place)
        names = ("user", "password", "host", "port", "dbname")
        url = URL.create("postgresql", *map(parts.get, names)).render_as_string(False)
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


def run(rig, number, workflow, *args):
    with SetWorkflowID(f"{rig.phase}-{number}"):
        return workflow(*args)


def on_dbos(body):
    async def workload(rig, size):
        launch(rig.backend, rig.place)
        with rig.timed():
            result = body(rig, size)
        if rig.phase == "timed":
            DBOS.destroy()
        return result

    return workload


@on_dbos
def steps(rig, size):
    return run(rig, 0, count_on, {"count": 0}, size)


@on_dbos
def tasks(rig, size):
    return run(rig, 0, double_all, size)


@on_dbos
def short_runs(rig, size):
    return [run(rig, n, count_on, {"count": n}, 2) for n in range(size)]
