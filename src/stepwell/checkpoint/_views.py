"""Stored checkpoints and threads as a saver shows them to its caller."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypedDict

from stepwell._codec import Codec
from stepwell._storage import records
from stepwell._storage.backend import Status, ThreadRecord, shown_metadata
from stepwell._values import ROOT, Config, Interrupt
from stepwell.constants import INTERRUPT, START

ChannelVersions = dict[str, str | int | float]
PendingWrite = tuple[str, str, Any]
"""A task's id, a key, and what the task wrote to it."""


class Checkpoint(TypedDict):
    """The state at one step. stepwell keeps no versions, so those entries are empty."""

    v: int
    id: str
    ts: str
    channel_values: dict[str, Any]
    channel_versions: ChannelVersions
    versions_seen: dict[str, ChannelVersions]
    updated_channels: list[str] | None


class CheckpointMetadata(TypedDict, total=False):
    """How a checkpoint came about. It also holds the caller's `config["metadata"]`."""

    source: Literal["input", "loop", "update", "fork"]
    step: int
    parents: dict[str, str]


class CheckpointTuple(NamedTuple):
    config: Config
    checkpoint: Checkpoint
    metadata: dict[str, Any]
    parent_config: Config | None = None
    pending_writes: list[PendingWrite] | None = None


class ThreadInfo(NamedTuple):
    """Where a thread stands."""

    thread_id: str
    status: Status
    next: tuple[str, ...]
    interrupts: tuple[Interrupt[Any], ...]
    error: str | None
    metadata: dict[str, Any]
    updated_at: datetime
    """When a run last started or ended on the thread, or it was edited."""
    owner: str | None
    graph: str
    wake_at: datetime | None
    cursor: tuple[float, str]
    """Pass as `threads(after=)` for the page that follows this thread."""


def show_thread(thread: ThreadRecord, codec: Codec) -> ThreadInfo:
    summary = thread.summary
    return ThreadInfo(
        thread.thread_id,
        thread.status,
        tuple(summary.next),
        tuple(_interrupt(q, codec) for q in summary.questions if not q.is_sleep),
        summary.error,
        {key: codec.decode(data) for key, data in shown_metadata(thread).items()},
        datetime.fromtimestamp(thread.updated_at, UTC),
        thread.owner,
        summary.graph,
        None if summary.wake_at is None else datetime.fromtimestamp(summary.wake_at, UTC),
        (thread.updated_at, thread.thread_id),
    )


def show_metadata(stored: records.Checkpoint, codec: Codec) -> dict[str, Any]:
    given, parents = stored.values.get(records.METADATA), stored.values.get(records.PARENTS)
    return {
        **(codec.decode(given) if given else {}),
        "source": stored.source,
        "step": stored.step,
        "parents": codec.decode(parents) if parents else {},
    }


def show_checkpoint(thread_id: str, stored: records.Checkpoint, codec: Codec) -> CheckpointTuple:
    def config(checkpoint_id: str) -> Config:
        place = {"thread_id": thread_id, "checkpoint_ns": stored.ns, "checkpoint_id": checkpoint_id}
        return {"configurable": place}

    values = {key: codec.decode(data) for key, data in stored.state().items()}
    for task in stored.tasks:
        if task.name == START and task.payload is not None:
            given = {key: codec.decode(data) for key, data in task.payload}
            values[START] = given.get(ROOT, given)
    checkpoint = Checkpoint(
        v=4,
        id=stored.id,
        ts=datetime.fromtimestamp(stored.created, UTC).isoformat(),
        channel_values=values,
        channel_versions={},
        versions_seen={},
        updated_channels=None,
    )
    return CheckpointTuple(
        config(stored.id),
        checkpoint,
        show_metadata(stored, codec),
        config(stored.parent_id) if stored.parent_id else None,
        list(_pending_writes(stored, codec)),
    )


def _pending_writes(stored: records.Checkpoint, codec: Codec) -> Iterator[PendingWrite]:
    for key, record in stored.records.items():
        index, _, call = key.partition("/")
        task_id = stored.task_id(int(index))
        if call:
            task_id = records.derive_task_id(task_id + "/" + call, 0)
        if record.status == "done":
            yield from ((task_id, name, codec.decode(data)) for name, data in record.writes)
        elif record.status == "failed":
            yield task_id, "__error__", record.error
        elif record.questions:
            yield task_id, INTERRUPT, [_interrupt(q, codec) for q in record.questions]


def _interrupt(question: records.Question, codec: Codec) -> Interrupt[Any]:
    schema = None if question.schema is None else codec.decode(question.schema)
    return Interrupt(codec.decode(question.value), question.id, response_schema=schema)
