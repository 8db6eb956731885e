"""Graphs whose nodes do next to nothing, so that the time is the engine's. No langchain-core."""

import asyncio
import operator
from typing import Annotated, TypedDict

from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from bench.workloads.shapes import cycle, line


class Count(TypedDict):
    count: int


def increment(state):
    return {"count": state["count"] + 1}


def counter(rig, size, step=increment):
    builder = cycle(rig, Count, step, lambda state: state["count"] >= size)
    return builder.compile(checkpointer=rig.saver)


async def steps(rig, size, **options):
    graph = counter(rig, size)
    with rig.timed():
        result = await rig.call(graph, "invoke", {"count": 0}, rig.thread(), **options)
    assert result == {"count": size}
    return result


async def reopen_steps(rig, size):
    graph = counter(rig, size)
    with rig.timed("open"):
        snapshot = await rig.call(graph, "get_state", rig.thread())
    assert snapshot.values == {"count": size}


async def stream(rig, size, **options):
    def report(state):
        get_stream_writer()({"progress": state["count"]})
        return increment(state)

    mode = options["stream_mode"]
    graph = counter(rig, size, report if "custom" in mode else increment)
    with rig.timed():
        chunks = await rig.call(graph, "stream", {"count": 0}, rig.thread(), **options)
    has_random_ids = mode in ("tasks", "checkpoints", "debug")
    return [sorted(chunk) for chunk in chunks] if has_random_ids else chunks


async def commands(rig, size):
    def hop(state, config, runtime):
        count = state["count"] + runtime.context["stride"] * config["configurable"]["pace"]
        return Command(update={"count": count}, goto="hop" if count < size else ())

    graph = StateGraph(Count).add_node(hop).add_edge(START, "hop").compile(checkpointer=rig.saver)
    config = rig.thread()
    config["configurable"]["pace"] = 1
    with rig.timed():
        return graph.invoke({"count": 0}, config, context={"stride": 1})


def chain(rig, size):
    nodes = {f"node{n}": increment for n in range(size)}
    return line(rig, Count, **nodes).compile(checkpointer=rig.saver)


async def long_chain(rig, size, total_steps):
    graph = chain(rig, size)
    runs = max(1, total_steps // size) if rig.phase == "timed" else 1
    with rig.timed():
        for run in range(runs):
            result = await rig.call(graph, "invoke", {"count": 0}, rig.thread(run))
    rig.figures["each"] = rig.figures["time"] / (runs * size)
    assert result == {"count": size}
    return result


async def compiling(rig, size, nodes):
    with rig.timed():
        graphs = [chain(rig, nodes) for _ in range(size)]
    return sorted(graphs[-1].nodes)


async def short_runs(rig, size):
    graph = chain(rig, 2)
    with rig.timed():
        return [await rig.call(graph, "invoke", {"count": n}, rig.thread(n)) for n in range(size)]


async def concurrent_runs(rig, size):
    graph = counter(rig, 5)
    with rig.timed():
        runs = [graph.ainvoke({"count": 0}, rig.thread(n)) for n in range(size)]
        return await asyncio.gather(*runs)


async def sends(rig, size):
    class Squares(TypedDict):
        numbers: list[int]
        squares: Annotated[list[int], operator.add]

    builder = StateGraph(Squares).add_node("square", rig.node(lambda n: {"squares": [n * n]}))
    spread = rig.node(lambda state: [Send("square", n) for n in state["numbers"]])
    graph = builder.add_conditional_edges(START, spread).compile(checkpointer=rig.saver)
    with rig.timed():
        result = await rig.call(graph, "invoke", {"numbers": list(range(size))}, rig.thread())
    rig.figures["each"] = rig.figures["time"] / size
    assert result["squares"] == [n * n for n in range(size)]
    return result


async def branches(rig, size):
    class Tally(TypedDict):
        count: Annotated[int, operator.add]

    names, vote = ["a", "b", "c", "d"], rig.node(lambda state: {"count": 1})
    builder = StateGraph(Tally).add_node("join", vote).add_edge(START, "join")
    for name in names:
        builder.add_node(name, vote)
    router = rig.node(lambda state: names if state["count"] <= 5 * size else [])
    builder.add_edge(names, "join").add_conditional_edges("join", router, names)
    graph = builder.compile(checkpointer=rig.saver)
    with rig.timed():
        return await rig.call(graph, "invoke", {"count": 0}, rig.thread())


async def subgraphs(rig, size):
    inner = line(rig, Count, first=increment, second=increment).compile()
    builder = line(rig, Count, middle=line(rig, Count, inner=inner).compile())
    router = rig.node(lambda state: "middle" if state["count"] < 2 * size else [])
    graph = builder.add_conditional_edges("middle", router).compile(checkpointer=rig.saver)
    with rig.timed():
        return await rig.call(graph, "invoke", {"count": 0}, rig.thread())


async def tasks(rig, size, together=False):
    @task
    @rig.node
    def double(number):
        return 2 * number

    def start(count):
        futures = map(double, range(count))
        return list(futures) if together else futures

    def blocking(count):
        return [future.result() for future in start(count)]

    async def awaiting(count):
        return [await future for future in start(count)]

    workflow = entrypoint(checkpointer=rig.saver)(awaiting if rig.is_async else blocking)
    with rig.timed():
        return await rig.call(workflow, "invoke", size, rig.thread())


def approval(rig):
    def review(state):
        return {"count": interrupt({"approve": state["count"]})}

    builder = line(rig, Count, draft=increment, review=review, send=increment)
    return builder.compile(checkpointer=rig.saver)


async def approvals(rig, size):
    graph, results = approval(rig), []
    with rig.timed():
        for n in range(size):
            paused = await rig.call(graph, "invoke", {"count": n}, rig.thread(n))
            results.append(paused["__interrupt__"][0].value)
        for n in range(size):
            results.append(await rig.call(graph, "invoke", Command(resume=-n), rig.thread(n)))
    return results


async def edits(rig, size):
    graph, thread = chain(rig, 2), rig.thread()
    await rig.call(graph, "invoke", {"count": 0}, thread)
    with rig.timed():
        for n in range(size):
            await rig.call(graph, "update_state", thread, {"count": n}, as_node="node0")
    snapshot = await rig.call(graph, "get_state", thread)
    return snapshot.values, snapshot.next


async def reads(rig, size):
    graph = approval(rig)
    for n in range(10):
        await rig.call(graph, "invoke", {"count": n}, rig.thread(n))
    return await reads_alone(rig, size, graph)


async def reads_alone(rig, size, graph=None):
    graph, threads = graph or approval(rig), [rig.thread(n) for n in range(10)]
    with rig.timed():
        snapshots = [await rig.call(graph, "get_state", threads[n % 10]) for n in range(size)]
    return [(snapshot.values, snapshot.next) for snapshot in snapshots]


async def history(rig, size):
    graph = counter(rig, size)
    await rig.call(graph, "invoke", {"count": 0}, rig.thread())
    with rig.timed():
        snapshots = await rig.call(graph, "get_state_history", rig.thread())
    return [(snapshot.values, snapshot.next) for snapshot in snapshots]


WAITING = 100


def desk(rig):
    def review(state):
        return {"count": interrupt("Approve?")} if state["count"] < WAITING else increment(state)

    return line(rig, Count, review=review).compile(checkpointer=rig.saver)


async def many_threads(rig, size):
    """Only the oldest threads wait, so listing the newest first must not scan to find them."""
    graph = desk(rig)
    with rig.timed():
        for n in range(size):
            graph.invoke({"count": n}, rig.thread(n))


async def reopen_threads(rig, size):
    graph = desk(rig)
    with rig.timed("open"):
        snapshot = graph.get_state(rig.thread(1))
    assert snapshot.values == {"count": 1}
    with rig.timed("page"):
        pages = [list(rig.saver.threads(status="interrupted", limit=50)) for _ in range(20)]
    rig.figures["page"] /= len(pages)
    assert len(pages[-1]) >= min(size, 50)


async def threads_in_memory(rig, size):
    await many_threads(rig, size)
    await reopen_threads(rig, size)
