"""Turning a call into a run's row, and reading the call back."""

from __future__ import annotations

import uuid
from hashlib import sha256
from typing import Any, NamedTuple

from stepwell._engine.configs import merge_configs, owner_in, thread_id_in
from stepwell._engine.questions import is_by_id
from stepwell._storage.backend import check_name, check_owner
from stepwell._storage.leases import Standing
from stepwell._values import Command, Config
from stepwell.workers._handle import Run
from stepwell.workers._runs import no_such_run, runs_of


class Request(NamedTuple):
    """What a worker needs for a run. One that only meets a deadline has just `wake_at`."""

    input: bytes | None = None
    config: bytes | None = None
    context: bytes | None = None
    on_arrival: list[Any] | None = None
    """For a bare answer: what the thread was asking when it was submitted."""
    wake_at: float | None = None


def asking(standing: Standing) -> list[Any]:
    """The thread's head, and the questions that an answer could be for."""
    questions = standing.summary.questions if standing.summary else ()
    return [standing.head, [question.id for question in questions if not question.is_sleep]]


def new_run_id() -> str:
    return str(uuid.uuid4())


def submit(graph: Any, input: Any, config: Config | None, context: Any, key: str | None) -> Run:
    runs, limits = runs_of(graph), graph.checkpointer.limits
    # The worker's graph brings its own callbacks, which could not be saved anyway.
    merged = merge_configs(graph.config and {**graph.config, "callbacks": None}, config)
    place = merged["configurable"]
    thread_id, owner = thread_id_in(place, limits), owner_in(place)
    check_name(thread_id, "thread_id")
    check_name(owner or "", "thread_owner")
    if merged["callbacks"]:
        raise ValueError(
            "Callbacks cannot be sent to a worker. Give them to the graph that it serves, with "
            "graph.with_config(callbacks=...)."
        )
    if place.get("multitask_strategy") not in (None, "enqueue"):
        raise ValueError(
            "Submitted runs of a thread wait their turn, so multitask_strategy can only be "
            "'enqueue'. Stop an earlier run with its cancel()."
        )
    if key is not None and not (isinstance(key, str) and key):
        raise ValueError(f"idempotency_key must be a string that is not empty: {key!r}")
    encode = graph.plan.codec(limits).encode
    is_bare = isinstance(input, Command) and input.has_answer and not is_by_id(input.resume)
    request = Request(
        encode(input, "input"),
        encode(merged, "config"),
        encode(context, "context"),
        asking(runs.standing(thread_id)) if is_bare else None,
    )
    digest = key and sha256(ascii((graph.name, owner, key)).encode()).digest()
    found = runs.add(
        new_run_id(), graph.name, [*request], thread_id=thread_id, owner=owner, key=digest
    )
    return Run(graph, *found)


def get_run(graph: Any, run_id: str, thread_owner: str | None) -> Run:
    runs = runs_of(graph)
    try:
        run_id = str(uuid.UUID(str(run_id)))
    except ValueError:
        raise no_such_run(run_id) from None
    row = runs.read(run_id)
    if row.graph != graph.name:
        raise no_such_run(run_id)
    check_owner(row.thread_id, row.owner, owner_in({"thread_owner": thread_owner}))
    return Run(graph, run_id, row.thread_id)
