"""Time LangChain workloads on stepwell and on LangGraph: python bench/langchain_bridge.py

Each library runs in a process of its own. "core alone" does the same model, tool and callback
calls with no graph, and so is the least that any library could take.
"""

import asyncio
import json
import subprocess
import sys
import time
import uuid
import warnings

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool

STEPS, TOKENS, CALLS, TURNS = 100, 200, 5, 5


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def tool_calls(count):
    call = {"name": "add", "args": {"a": 1, "b": 2}, "type": "tool_call"}
    return [{**call, "id": uuid.uuid4().hex} for _ in range(count)]


class Model(BaseChatModel):
    @property
    def _llm_type(self):
        return "instant"

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        reply = AIMessage("ok", tool_calls=tool_calls(len(messages) < 2 * TURNS))
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for _ in range(TOKENS):
            yield ChatGenerationChunk(message=AIMessageChunk("word "))


class Listener(BaseCallbackHandler):
    run_inline = True


def graph_workloads():
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    def alone(node):
        return StateGraph(MessagesState).add_node("n", node).add_edge(START, "n").compile()

    async def speak(state):
        return {"messages": await model.ainvoke(state["messages"])}

    async def tokens():
        async for _ in speaker.astream({"messages": ["hi"]}, stream_mode="messages"):
            pass

    model = Model()
    speaker, tools = alone(speak), alone(ToolNode([add]))
    builder = StateGraph(dict).add_node("n", lambda s: {"n": s["n"] + 1}).add_edge(START, "n")
    loop = builder.add_conditional_edges("n", lambda s: "n" if s["n"] < STEPS else END).compile()
    agent = create_agent(model, [add])
    saved = create_agent(model, [add], checkpointer=InMemorySaver())
    return [
        tokens,
        lambda: loop.invoke({"n": 0}),
        lambda: loop.invoke({"n": 0}, {"callbacks": [Listener()]}),
        lambda: tools.invoke({"messages": [AIMessage("", tool_calls=tool_calls(CALLS))]}),
        lambda: agent.invoke({"messages": ["hi"]}),
        lambda: saved.invoke({"messages": ["hi"]}, {"configurable": {"thread_id": uuid.uuid4()}}),
    ]


def core_workloads():
    async def tokens():
        await model.ainvoke("hi", {"callbacks": [Listener()]}, stream=True)

    def chain_runs():
        manager = CallbackManager.configure([Listener()])
        for _ in range(2 * STEPS + 1):
            manager.on_chain_start(None, {}).on_chain_end({})

    def converse():
        messages = [HumanMessage("hi")]
        while (reply := model.invoke(messages)).tool_calls:
            messages += [reply, add.invoke(reply.tool_calls[0])]

    def use_tools():
        return [add.invoke(call) for call in tool_calls(CALLS)]

    model = Model()
    return [tokens, None, chain_runs, use_tools, converse, converse]


NAMES = [
    f"Stream {TOKENS} tokens",
    f"{STEPS} steps, no handler",
    f"{STEPS} steps, one callback handler",
    f"ToolNode, {CALLS} calls",
    f"create_agent, {TURNS} tool turns",
    "The same with InMemorySaver",
]


def best_ms(work, runner):
    times = []
    for _ in range(40):
        started = time.perf_counter()
        if asyncio.iscoroutine(result := work()):
            runner.run(result)
        times.append(time.perf_counter() - started)
    return min(times) * 1000


def measure(library):
    warnings.simplefilter("ignore")
    if library == "stepwell":
        import stepwell

        stepwell.replace_langgraph()
    with asyncio.Runner() as runner:
        workloads = core_workloads() if library == "core" else graph_workloads()
        print(json.dumps([best_ms(work, runner) if work else 0 for work in workloads]))


def main():
    columns = [
        json.loads(subprocess.check_output([sys.executable, __file__, library]))
        for library in ("langgraph", "stepwell", "core")
    ]
    print(
        "| Workload | LangGraph, ms | stepwell, ms | Ratio | Core alone, ms |\n" + "|---" * 5 + "|"
    )
    for name, theirs, ours, core in zip(NAMES, *columns, strict=True):
        print(f"| {name} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f}x | {core:.2f} |")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
