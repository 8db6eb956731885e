"""Conversations of LangChain messages, with canned replies. A turn is one call and adds four."""

from typing import TypedDict

from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.graph import message

from bench.workloads.shapes import line
from bench.workloads.text import prose

TEXTS = [prose(n, 20 + 37 * n % 140) for n in range(997)]


def text(number):
    return f"{number}: {TEXTS[number % len(TEXTS)]}"


def assistant(rig, window=None):
    def following(state):
        number = int(state["messages"][-1].id) + 1
        return {"content": text(number), "id": str(number)}

    def plan(state):
        fields = following(state)
        call = {"name": "search", "args": {"query": fields["content"][:40]}, "id": fields["id"]}
        return {"messages": [AIMessage(**fields, tool_calls=[call])]}

    def search(state):
        return {
            "messages": [ToolMessage(**following(state), tool_call_id=state["messages"][-1].id)]
        }

    def answer(state):
        too_old = state["messages"][: 1 - window] if window else []
        usage = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
        reply = AIMessage(**following(state), usage_metadata=usage)
        return {"messages": [*(RemoveMessage(id=old.id) for old in too_old), reply]}

    batch_reducer = message._messages_delta_reducer if rig.contender.delta else None

    class Chat(TypedDict):
        messages: rig.growing(list, message.add_messages, batch_reducer)

    builder = line(rig, Chat, plan=plan, search=search, answer=answer)
    return builder.compile(checkpointer=rig.saver)


async def converse(rig, graph, size, threads=1):
    for number in range(0, size // threads or 1, 4):
        for thread in range(threads):
            question = HumanMessage(text(number), id=str(number))
            state = await rig.call(graph, "invoke", {"messages": [question]}, rig.thread(thread))
    return state


def transcript(state):
    return [(each.type, each.id, each.content) for each in state.get("messages", [])]


async def chat(rig, size, window=None, threads=1):
    graph = assistant(rig, window)
    with rig.timed():
        state = await converse(rig, graph, size, threads)
    return transcript(state)


async def reopen(rig, size, figure="open"):
    graph = assistant(rig)
    with rig.timed(figure):
        snapshot = await rig.call(graph, "get_state", rig.thread())
    assert len(snapshot.values["messages"]) == size
    return transcript(snapshot.values)


async def first_read(rig, size):
    return await reopen(rig, size, "time")


async def history(rig, size):
    graph = assistant(rig)
    await converse(rig, graph, size)
    with rig.timed():
        snapshots = await rig.call(graph, "get_state_history", rig.thread())
    return [transcript(snapshot.values) for snapshot in snapshots]
