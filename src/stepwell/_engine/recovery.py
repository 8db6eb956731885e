"""Finding the threads that need a process, and those that this code could not resume."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

from stepwell._engine import routing
from stepwell._engine.branching import finished_records
from stepwell._engine.configs import merge_configs
from stepwell._engine.discovery import subgraph_of
from stepwell._engine.driver import Driver
from stepwell._engine.lifecycle import run_graph
from stepwell._engine.opening import NothingToRecover
from stepwell._engine.plan import Graph
from stepwell._engine.run import Options, Run
from stepwell._engine.snapshots import stored_namespace
from stepwell._engine.state import current_encoding, decode_payload, decode_state, load_writes
from stepwell._storage import history
from stepwell._storage.backend import ThreadFilter, ThreadRecord
from stepwell._storage.records import WAITING, Checkpoint
from stepwell._values import Config
from stepwell.errors import GraphChangedError, ThreadBusyError


class Recovery(NamedTuple):
    """What became of one thread. A `skipped` one is as it was, and `error` says why."""

    thread_id: str
    outcome: Literal["finished", "interrupted", "sleeping", "error", "skipped"]
    error: BaseException | None = None


class ThreadProblem(NamedTuple):
    thread_id: str
    reason: str


def due_threads(graph: Graph, saver: Any) -> list[ThreadRecord]:
    """The graph's crashed threads, and those with a deadline that has passed."""
    crashed = ThreadFilter(["crashed"], graph.name)
    due = ThreadFilter(["sleeping", "interrupted"], graph.name, due_by=time.time())
    return [*saver.backend.threads(crashed), *saver.backend.threads(due)]


async def recover(
    graph: Graph,
    saver: Any,
    driver: Driver,
    config: Config | Callable[[str], Config] | None,
    context: Any,
    max_tries: int,
    max_concurrency: int,
) -> list[Recovery]:
    if max_tries < 1 or max_concurrency < 1:
        raise ValueError("max_tries and max_concurrency must be at least 1")
    threads = await driver.read(saver.backend, lambda: due_threads(graph, saver))

    async def resume(thread: ThreadRecord) -> Recovery | None:
        return await recover_thread(graph, driver, thread, config, context, max_tries)

    return [result for result in await driver.gather(resume, threads, max_concurrency) if result]


async def recover_thread(
    graph: Graph, driver: Driver, thread: ThreadRecord, config: Any, context: Any, max_tries: int
) -> Recovery | None:
    """None if another process got there first."""
    thread_id, run = thread.thread_id, None
    place = {"thread_id": thread_id, "thread_owner": thread.owner, "multitask_strategy": "reject"}
    try:
        for name in thread.summary.next:
            graph.plan.stored_node(name)
        given = config(thread_id) if callable(config) else config
        options = Options(
            context(thread_id) if callable(context) else context, recovery_tries=max_tries
        )
        run = Run(graph, driver, merge_configs(given, {"configurable": place}), options)
        await run_graph(run, None)
    except Exception as error:
        is_untouched = run is None or run.is_opening
        if is_untouched and isinstance(error, NothingToRecover | ThreadBusyError):
            return None
        return Recovery(thread_id, "skipped" if is_untouched else "error", error)
    assert run.recorder and run.recorder.last_summary
    status = run.recorder.last_summary.status
    return Recovery(thread_id, "finished" if status == "idle" else status)  # type: ignore[arg-type]


def check_threads(graph: Graph, saver: Any) -> Iterator[ThreadProblem]:
    unfinished = ThreadFilter(["busy", "crashed", "interrupted", "sleeping", "error"], graph.name)
    saver.backend.check_imported()
    for thread in saver.backend.threads(unfinished):
        try:
            _check(graph, saver, thread.thread_id, "")
        except Exception as error:
            is_own = isinstance(error, GraphChangedError)
            yield ThreadProblem(thread.thread_id, str(error) if is_own else repr(error))


def _check(graph: Graph, saver: Any, thread_id: str, ns: str) -> None:
    """Load all that a resume would, here and in the subgraphs under way."""
    checkpoint: Checkpoint | None = history.load(saver.backend, thread_id, ns)
    if checkpoint is None:
        return
    plan, codec = graph.plan, graph.plan.codec(saver.limits)
    encoded = current_encoding(plan, codec, checkpoint)
    values = decode_state(plan, codec, encoded, {})
    if WAITING in encoded:
        routing.load_waiting(plan, codec.decode(encoded[WAITING]))
    for answer in checkpoint.answers.values():
        if answer.value:
            codec.decode(answer.value)
    finished = dict(finished_records(checkpoint))
    for index, task in enumerate(checkpoint.tasks):
        node = plan.stored_node(task.name)
        if record := finished.get(index):
            load_writes(plan, codec, record.writes, record.name)
            for route in record.routes:
                plan.stored_node(route.name)
            continue
        if task.payload is not None:
            decode_payload(codec, task.payload, None)
        elif node.reader.build and not node.reader.managed and not plan.untracked:
            node.reader.coerce(node.reader.pick(values))
        if child := subgraph_of(node):
            inner = f"{ns}|{task.name}:{checkpoint.task_id(index)}".removeprefix("|")
            _check(child, saver, thread_id, stored_namespace(child, inner))
