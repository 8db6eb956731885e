"""A graph whose process dies on cue. Usage: crashing_app.py DATABASE FOLDER CRASH_AT ACTION"""

import asyncio
import operator
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, TypedDict

from stepwell.func import task
from stepwell.graph import START, StateGraph

THREAD = {"configurable": {"thread_id": "order"}}


def open_saver(database):
    if database.endswith(".db"):
        from stepwell.checkpoint.sqlite import SqliteSaver as Saver
    else:
        from stepwell.checkpoint.postgres import PostgresSaver as Saver
    return Saver.from_conn_string(database)


def build(saver, folder, crash_at=""):
    def reach(place, key=""):
        with Path(folder, "trail").open("a") as trail:
            print(place, key, file=trail)
        if place == crash_at:
            os.kill(os.getpid(), signal.SIGKILL)

    def step(name):
        def node(state, runtime):
            while name == "slow" and "quick" not in graph.get_state(THREAD).values["log"]:
                time.sleep(0.01)
            reach(name, runtime.idempotency_key)
            return {"log": [name]}

        return node

    @task(transactional=True)
    def book(connection):
        connection.execute("CREATE TABLE IF NOT EXISTS ledger (cents INTEGER)")
        connection.execute("INSERT INTO ledger VALUES (500)")
        reach("before commit")
        return "booked"

    def pay(state):
        receipt = book().result()
        reach("after commit")
        return {"log": [receipt]}

    state = TypedDict("state", {"log": Annotated[list, operator.add]})
    child = StateGraph(state).add_sequence([("pack", step("pack")), ("send", step("send"))])
    shipping = child.add_edge(START, "pack").compile()
    builder = StateGraph(state).add_node("quick", step("quick")).add_node("slow", step("slow"))
    builder.add_sequence([pay, ("ship", lambda s: shipping.invoke({"log": []}))])
    builder.add_edge(START, "quick").add_edge(START, "slow").add_edge(["quick", "slow"], "pay")
    graph = builder.compile(saver, name="orders")
    return graph


if __name__ == "__main__":
    database, folder, crash_at, action = sys.argv[1:]
    with open_saver(database) as saver:
        graph = build(saver, folder, crash_at)
        if action == "recover":
            print(*(report.outcome for report in graph.recover()))
        elif action == "async":
            asyncio.run(graph.ainvoke({}, THREAD))
        else:
            graph.invoke({}, THREAD)
