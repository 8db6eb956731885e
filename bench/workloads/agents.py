"""Graphs that call into langchain-core. `core_alone` makes the same calls with no graph."""

from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent

from bench.workloads.fakes import Recorder, Talker, ToolUser, contents, stock, stock_call
from bench.workloads.graphs import counter, steps  # noqa: F401 (steps, with langchain-core loaded)
from bench.workloads.shapes import line


async def callbacks(rig, size):
    graph, recorder = counter(rig, size), Recorder()
    with rig.timed():
        await rig.call(graph, "invoke", {"count": 0}, {**rig.thread(), "callbacks": [recorder]})
    return recorder.runs


async def events(rig, size):
    graph = counter(rig, size)
    with rig.timed():
        seen = await rig.call(graph, "stream_events", {"count": 0}, rig.thread(), version="v2")
    return [event["event"] for event in seen if event["name"] == "step"]


async def tokens(rig, size):
    model = Talker(tokens=size)

    def speak(state):
        return {"messages": [model.invoke(state["messages"])]}

    async def aspeak(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_node("speak", aspeak if rig.is_async else speak)
    graph = builder.add_edge(START, "speak").compile(checkpointer=rig.saver)
    question = {"messages": ["Hello"]}
    with rig.timed():
        chunks = await rig.call(graph, "stream", question, rig.thread(), stream_mode="messages")
    return [chunk.content for chunk, _ in chunks if chunk.content]


async def tool_node(rig, size, calls):
    graph = line(rig, MessagesState, tools=ToolNode([stock])).compile(checkpointer=rig.saver)
    with rig.timed():
        for n in range(size):
            request = AIMessage("", tool_calls=[stock_call(item) for item in range(calls)])
            state = await rig.call(graph, "invoke", {"messages": [request]}, rig.thread(n))
    return contents(state["messages"][1:])


async def agent(rig, size, turns, prebuilt=False):
    create = create_react_agent if prebuilt else create_agent
    graph = create(ToolUser(turns=turns), [stock], checkpointer=rig.saver)
    with rig.timed():
        for n in range(size):
            state = await rig.call(graph, "invoke", {"messages": ["Hello"]}, rig.thread(n))
    return contents(state["messages"])
