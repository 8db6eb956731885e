"""Telling from a thread alone which of its checkpoints are a submitted run's.

Holding the thread's lease, a run notes the thread's clock in its own row as `since`, and puts the
same value in the thread's metadata with its first commit. So the two are equal exactly if its input
has been committed, whoever has called the thread since: only the next submitted run changes the
mark. The run's work then reaches up to the first input or fork that somebody else made.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from stepwell._storage import history
from stepwell._storage.backend import Backend, encode_metadata
from stepwell._storage.leases import Standing
from stepwell._storage.records import Checkpoint, TaskRecord

MARK: Final = "__run__"
"""No caller can set it, since `config["metadata"]` is saved without such keys."""

_LEASE_PART: Final = slice(-17, None)
"""The end of an id is random, and the same for all that are made under one lease."""


class Link(NamedTuple):
    """A checkpoint without its state."""

    id: str
    has_tasks: bool
    results: Sequence[TaskRecord]
    """Of the step that it ends, if any."""


class Lineage(NamedTuple):
    links: list[Link]
    """Oldest first."""
    is_cut: bool
    """Somebody else has started the thread on something new."""


def has_begun(standing: Standing, since: str | None) -> bool:
    if since is None:
        return False
    return standing.metadata.get(MARK) == encode_metadata({MARK: since})[MARK]


def trace(backend: Backend, thread_id: str, since: str, after: str, up_to: str) -> Lineage:
    """The checkpoints of the run that began at `since`, from one of them to `up_to`."""
    links: list[Link] = []
    is_cut = False
    child: Checkpoint | None = None
    for checkpoint in history.walk(backend, thread_id, "", before=f"{up_to}+"):
        if child and child.source == "loop" and child.parent_id == checkpoint.id:
            done = [record for record in checkpoint.records.values() if record.status == "done"]
            links[-1] = links[-1]._replace(results=done)
        if checkpoint.id <= after:
            break
        child = checkpoint
        links.append(Link(child.id, bool(child.tasks), ()))
        if child.source in ("input", "fork") and child.id[_LEASE_PART] != since[_LEASE_PART]:
            links, child, is_cut = [], None, True
    return Lineage(links[::-1], is_cut)
