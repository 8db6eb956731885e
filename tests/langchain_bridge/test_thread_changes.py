"""What may run on the event loop, and how soon a blocking stream hands its chunks over."""

import subprocess
import sys
import threading
from functools import wraps
from pathlib import Path

from stepwell._engine.actions import Action
from stepwell._internal._runnable import RunnableCallable
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import tools_condition

AGENT_ROUTERS = """
import stepwell; stepwell.replace_langgraph()
from langchain.agents import create_agent, factory, middleware
from scripted_model import Scripted

def report():
    limit = middleware.ModelCallLimitMiddleware(run_limit=1)
    agent = create_agent(Scripted(), [report], middleware=[limit])
    print([b.action.never_blocks for node in agent.plan.nodes.values() for b in node.branches])

report.__doc__ = "A tool."
report()
exec("def _resolve_jump(*args, **kwargs): time.sleep(1)", vars(factory))
report()
"""


def test_the_routers_of_create_agent_run_on_the_loop_until_they_use_an_unknown_name():
    command = [sys.executable, "-c", AGENT_ROUTERS]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parent)
    assert done.stdout.splitlines() == ["[True, True, True]", "[True, False, False]"], done.stderr


def test_a_wrapper_around_our_own_router_goes_to_a_thread():
    @wraps(tools_condition)
    def wrapper(state):
        return tools_condition(state)

    assert Action(tools_condition, "own").never_blocks
    assert not Action(wrapper, "wrapped").never_blocks
    assert not Action(RunnableCallable(lambda state: state.get("n")), "theirs").never_blocks


def test_the_end_of_a_burst_arrives_while_the_node_still_runs():
    read = threading.Semaphore(0)

    def talk(state, writer):
        for length in (1, 1, 1, 1, 1, 1, 3000, 1):
            for left in reversed(range(length)):
                writer(left)
            assert read.acquire(timeout=10)

    graph = StateGraph(MessagesState).add_node(talk).add_edge(START, "talk").compile()
    chunks = []
    for chunk in graph.stream({"messages": []}, stream_mode="custom"):
        chunks.append(chunk)
        if chunk == 0:
            read.release()
    assert chunks == [0] * 6 + list(reversed(range(3000))) + [0]
