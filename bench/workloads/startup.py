"""Importing the library, building a graph and running it once, in a new interpreter."""

import subprocess
import sys

PROGRAM = """
import time
from typing import TypedDict
started = time.perf_counter()
from {library}.graph import START, StateGraph
class State(TypedDict):
    count: int
builder = StateGraph(State).add_node("add", lambda state: dict(count=state["count"] + 1))
result = builder.add_edge(START, "add").compile().invoke(dict(count=1))
print(time.perf_counter() - started, result)
"""


async def first_run(rig, size):
    command = [sys.executable, "-c", PROGRAM.format(library=rig.contender.library)]
    seconds, result = subprocess.check_output(command, text=True).split(maxsplit=1)
    rig.figures["time"] = float(seconds)
    return result
