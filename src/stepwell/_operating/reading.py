"""Threads and checkpoints as plain JSON, read without the application's classes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from ormsgpack import Ext

from stepwell._codec import describe, pack
from stepwell._codec.wire import parse, read_array_header
from stepwell._engine.run import without_task_ids
from stepwell._storage import history
from stepwell._storage.backend import (
    Backend,
    ThreadFilter,
    ThreadRecord,
    check_name,
    shown_metadata,
)
from stepwell._storage.records import METADATA, PARENTS, Checkpoint, Question, TaskRecord
from stepwell._values import ROOT

Json = dict[str, Any]
Subgraphs = dict[str, list[str]]
"""A thread's namespaces, under each path that leads to them."""


class NotFoundError(ValueError):
    """There is no such thread, namespace or checkpoint."""


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()


def find_thread(backend: Backend, thread_id: str) -> ThreadRecord:
    check_name(thread_id, "thread id")
    for thread in backend.thread_page(ThreadFilter(thread_id=thread_id), 1):
        return thread
    backend.read(thread_id, "")  # Says so if only LangGraph's tables have it.
    raise NotFoundError(f"There is no thread {thread_id!r}.")


def find_checkpoint(
    backend: Backend, thread_id: str, ns: str = "", checkpoint_id: str | None = None
) -> Checkpoint:
    if found := history.load(backend, thread_id, ns, checkpoint_id):
        return found
    what = f"checkpoint {checkpoint_id!r}" if checkpoint_id else "checkpoint"
    where = f" in namespace {ns!r}" if ns else ""
    raise NotFoundError(f"Thread {thread_id!r} has no {what}{where}.")


def parent_of(backend: Backend, thread_id: str, checkpoint: Checkpoint) -> Checkpoint | None:
    """None for the first checkpoint, and for one whose parent was pruned."""
    if checkpoint.parent_id is None:
        return None
    return history.load(backend, thread_id, checkpoint.ns, checkpoint.parent_id)


def show_thread(thread: ThreadRecord) -> Json:
    summary = thread.summary
    return {
        "thread_id": thread.thread_id,
        "status": thread.status,
        "graph": summary.graph,
        "owner": thread.owner,
        "next": list(summary.next),
        "interrupts": [_question(asked) for asked in summary.questions if not asked.is_sleep],
        "error": summary.error,
        "metadata": show_values(shown_metadata(thread)),
        "updated_at": iso(thread.updated_at),
        "wake_at": iso(summary.wake_at),
    }


def show_values(values: dict[str, bytes]) -> Json:
    return {key: describe(values[key]) for key in sorted(values)}


def split(data: bytes) -> list[bytes] | None:
    """The encoded items of a plain list, so that a long one need not be described whole."""
    if not read_array_header(data)[1]:
        return None
    items = parse(data, Ext)
    return None if items and type(items[0]) is Ext else list(map(pack, items))


def show_checkpoint(checkpoint: Checkpoint, subgraphs: Subgraphs) -> Json:
    """All but the state."""
    return {
        "checkpoint_ns": checkpoint.ns,
        "checkpoint_id": checkpoint.id,
        "parent_id": checkpoint.parent_id,
        "parents": _entry(checkpoint, PARENTS),
        "step": checkpoint.step,
        "source": checkpoint.source,
        "created_at": iso(checkpoint.created),
        "metadata": _entry(checkpoint, METADATA),
        "written_by": list(checkpoint.writers) if checkpoint.source == "loop" else [],
        "tasks": list(show_tasks(checkpoint, subgraphs)),
    }


def _entry(checkpoint: Checkpoint, key: str) -> Any:
    return describe(checkpoint.values[key]) if key in checkpoint.values else {}


def show_tasks(checkpoint: Checkpoint, subgraphs: Subgraphs) -> Iterator[Json]:
    """The tasks that run from a checkpoint, as far as each got."""
    calls: dict[str, list[Json]] = {}
    for key, record in checkpoint.records.items():
        if "/" in key:
            calls.setdefault(key.partition("/")[0], []).append(_record(checkpoint, record))
    for index, task in enumerate(checkpoint.tasks):
        task_id = checkpoint.task_id(index)
        inner = f"{checkpoint.ns}|{task.name}:{task_id}".removeprefix("|")
        given = None if task.payload is None else show_values(dict(task.payload))
        yield {
            "id": task_id,
            "name": task.name,
            "status": "pending",
            "input": given and given.get(ROOT, given),
            **_record(checkpoint, checkpoint.records.get(str(index))),
            "calls": calls.get(str(index), []),
            # A subgraph that keeps its state between calls is saved without the task ids.
            "subgraphs": subgraphs.get(inner) or subgraphs.get(without_task_ids(inner), []),
        }


def subgraphs_in(namespaces: Iterable[str]) -> Subgraphs:
    found: Subgraphs = {}
    for ns in filter(None, namespaces):
        parts = ns.split("|")
        for depth in range(1, len(parts) + 1):
            found.setdefault("|".join(parts[:depth]), []).append(ns)
    return found


def _record(checkpoint: Checkpoint, record: TaskRecord | None) -> Json:
    if record is None:
        return {}
    return {
        "name": record.name,
        "status": record.status,
        "duration": record.duration,
        "attempts": record.attempts,
        "writes": [[key, describe(data)] for key, data in record.writes],
        "interrupts": [_question(asked) | _answer(checkpoint, asked) for asked in record.questions],
        "error": record.error,
        "traceback": record.traceback,
        "handler": record.handler,
    }


def _question(question: Question) -> Json:
    return {
        "id": question.id,
        "value": describe(question.value),
        "response_schema": None if question.schema is None else describe(question.schema),
        "deadline": iso(question.deadline),
    }


def _answer(checkpoint: Checkpoint, question: Question) -> Json:
    answer = checkpoint.answers.get(question.id)
    if answer and answer.status == "expired":
        return {"expired": True}
    # A question that moved to another checkpoint is closed here with no value.
    is_given = answer and answer.status == "given" and answer.value
    return {"answer": describe(answer.value)} if answer and is_given else {}
