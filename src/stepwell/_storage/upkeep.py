"""Pruning, copying and expiring threads, on any backend and beside live runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from stepwell._storage import pruning
from stepwell._storage.backend import (
    ANYONE,
    Backend,
    Busy,
    Claim,
    Commit,
    Lease,
    Row,
    ThreadFilter,
)
from stepwell.errors import StorageError, ThreadConflictError

_DELETED_AT_ONCE = 200
"""Small enough that runs waiting for SQLite's one writer hardly notice."""


@contextmanager
def _leased(backend: Backend, claim: Claim) -> Iterator[Lease | None]:
    answer = backend.perform(claim)
    if isinstance(answer, Busy):
        yield None
        return
    try:
        yield answer.lease
    finally:
        # A lease that cannot be released lapses by itself.
        with suppress(StorageError, ThreadConflictError):
            backend.perform(Commit(answer.lease, (), answer.lease.clock, release=True))


def rewrite(backend: Backend, thread_id: str, change: Callable[[list[Row]], list[Row]]) -> bool:
    """Replace a thread's rows under its lease. False if a run has the thread."""
    with _leased(backend, Claim(thread_id, ANYONE)) as lease:
        if lease is None:
            return False
        try:
            if rows := backend.rows(thread_id):
                backend.replace(Commit(lease, change(rows), lease.clock))
        except ThreadConflictError:
            return False
        return True


def prune(backend: Backend, thread_id: str, keep_last: int) -> bool:
    def kept(rows: list[Row]) -> list[Row]:
        plan = pruning.plan(rows, keep_last)
        dropped, rebased = set(plan.drop), {row[:3]: row for row in plan.rewrite}
        return [rebased.get(row[:3], row) for row in rows if row[:2] not in dropped]

    return rewrite(backend, thread_id, kept)


def copy(backend: Backend, source: str, target: str, decode: Callable[[bytes], Any]) -> bool:
    """Copy a thread under its lease. False if a run has the source."""
    with _leased(backend, Claim(source, ANYONE)) as original:
        if original is None:
            return False
        found = next(backend.threads(ThreadFilter(thread_id=source)), None)
        if found is None:
            raise ValueError(f"Cannot copy thread {source!r}: it does not exist.")
        with _leased(backend, Claim(target, found.owner)) as lease:
            if lease is None or lease.summary is not None:
                raise ValueError(f"Cannot copy to thread {target!r}: it already exists.")
            metadata = {key: decode(data) for key, data in found.metadata.items()}
            rows = backend.rows(source)
            backend.replace(Commit(lease, rows, original.clock, found.summary, metadata))
        return True


def expire(backend: Backend, where: ThreadFilter) -> int:
    """Erase the listed threads, but for those in use since `updated_before`."""
    listed = (thread.thread_id for thread in backend.threads(where))
    return delete(backend, listed, where.updated_before)


def delete(backend: Backend, thread_ids: Iterable[str], idle_since: float | None = None) -> int:
    """Like `Backend.delete`, for any number of threads."""
    ids, count = iter(thread_ids), 0
    while some := list(islice(ids, _DELETED_AT_ONCE)):
        count += backend.delete(some, idle_since=idle_since)
    return count
