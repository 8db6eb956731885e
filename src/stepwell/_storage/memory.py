"""Threads kept in this process's memory."""

from __future__ import annotations

import heapq
import itertools
import threading
import time
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NoReturn

from stepwell._storage.backend import (
    ANYONE,
    Backend,
    Busy,
    Claim,
    Commit,
    Done,
    Granted,
    Lease,
    Row,
    Summary,
    ThreadFilter,
    ThreadRecord,
    check_name,
    check_owner,
    encode_metadata,
    lease_lost,
)
from stepwell.errors import StorageError

_tokens = itertools.count(1)


class _Namespace:
    __slots__ = ("checkpoints", "ids", "notes")

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.checkpoints: dict[str, Row] = {}
        self.notes: dict[str, list[Row]] = {}

    def with_notes(self, checkpoint_id: str) -> list[Row]:
        return [self.checkpoints[checkpoint_id], *self.notes.get(checkpoint_id, ())]


class _Thread:
    def __init__(self, thread_id: str, owner: str | None) -> None:
        self.id = thread_id
        self.owner = owner
        self.namespaces: dict[str, _Namespace] = {}
        self.lease: Lease | None = None
        self.token = self.clock = self.recoveries = 0
        self.summary: Summary | None = None
        self.metadata: dict[str, bytes] = {}
        self.updated_at = 0.0

    def append(self, rows: Sequence[Row]) -> None:
        for row in rows:
            ns, checkpoint_id, slot, _, _, _ = row
            space = self.namespaces.get(ns) or self.namespaces.setdefault(ns, _Namespace())
            if slot:
                insort(space.notes.setdefault(checkpoint_id, []), row)
                continue
            space.checkpoints[checkpoint_id] = row
            if space.ids and checkpoint_id < space.ids[-1]:
                insort(space.ids, checkpoint_id)
            else:
                space.ids.append(checkpoint_id)

    def read(self, ns: str, checkpoint_id: str | None, up_to: str | None) -> list[Row]:
        if (space := self.namespaces.get(ns)) is None:
            return []
        ids, bound = space.ids, checkpoint_id or up_to
        end = len(ids) if bound is None else bisect_right(ids, bound)
        if not end or (checkpoint_id and ids[end - 1] != checkpoint_id):
            return []
        row = space.checkpoints[ids[end - 1]]
        rows = []
        while row.base_id:
            row = self.namespaces[row.base_ns].checkpoints[row.base_id]
            rows.append(row)
        rows.reverse()
        rows += space.with_notes(ids[end - 1])
        if checkpoint_id and end < len(ids):
            rows.append(space.checkpoints[ids[end]])
        return rows

    def record(self) -> ThreadRecord:
        summary = self.summary
        assert summary is not None
        status = "crashed" if summary.status == "busy" and not self.lease else summary.status
        return ThreadRecord(self.id, self.owner, status, summary, self.metadata, self.updated_at)

    def matches(self, where: ThreadFilter) -> bool:
        assert self.summary is not None
        wake_at = self.summary.wake_at
        return (
            (where.after is None or (self.updated_at, self.id) < where.after)
            and (where.updated_before is None or self.updated_at < where.updated_before)
            and (where.graph is None or where.graph == self.summary.graph)
            and (where.owner is ANYONE or where.owner == self.owner)
            and (where.due_by is None or (wake_at is not None and wake_at <= where.due_by))
            and (where.search is None or where.search in self.id)
            and (not where.metadata or where.metadata.items() <= self.metadata.items())
        )


class MemoryBackend(Backend):
    blocks = False

    def __init__(self) -> None:
        # Reentrant, because collecting an abandoned stream may release a lease at any allocation.
        self._lock = threading.RLock()
        self._threads: dict[str, _Thread] = {}
        self._by_status: defaultdict[str, dict[str, _Thread]] = defaultdict(dict)
        """Each in order of `updated_at`."""
        self._latest = 0.0

    @property
    def identity(self) -> object:
        return self

    def perform(self, request: Claim | Commit) -> Any:
        with self._lock:
            if isinstance(request, Claim):
                return self._claim(request)
            lease, rows, clock, summary, metadata, release = request
            thread = self._leased(lease)
            try:
                if metadata:
                    thread.metadata = thread.metadata | encode_metadata(metadata)
                thread.append(rows)
                if clock > thread.clock:
                    thread.clock = clock
                if summary is not None:
                    previous, thread.summary = thread.summary, summary
                    if release or previous is None or previous.status != summary.status:
                        self._relist(thread, previous, summary)
            finally:
                if release:
                    self._release(thread, lease, summary)
            return None

    def submit(self, request: Claim | Commit, done: Done) -> None:
        try:
            result = self.perform(request)
        except Exception as error:
            done(None, error)
        else:
            done(result, None)

    def _claim(self, claim: Claim) -> Granted | Busy:
        thread = self._threads.get(claim.thread_id)
        if thread is None:
            owner = None if claim.owner is ANYONE else claim.owner
            check_name(claim.thread_id, "thread_id")
            check_name(owner or "", "thread_owner")
            thread = self._threads[claim.thread_id] = _Thread(claim.thread_id, owner)
        check_owner(thread.id, thread.owner, claim.owner)
        if thread.lease and not claim.force:
            return Busy(thread.summary)
        rows = None if claim.known == thread.token else thread.read("", None, None)
        thread.token = next(_tokens)
        lease = Lease(thread.id, thread.token, thread.clock, thread.summary, thread.recoveries)
        thread.recoveries += claim.recovering
        thread.lease = lease
        return Granted(lease, rows)

    def _leased(self, lease: Lease) -> _Thread:
        thread = self._threads.get(lease.thread_id)
        if thread is None or thread.lease is not lease:
            raise lease_lost(lease.thread_id)
        return thread

    def _relist(self, thread: _Thread, previous: Summary | None, summary: Summary) -> None:
        if previous is not None:
            self._by_status[previous.status].pop(thread.id, None)
        self._by_status[summary.status][thread.id] = thread
        thread.updated_at = self._latest = self.now()

    def _release(self, thread: _Thread, lease: Lease, summary: Summary | None) -> None:
        thread.lease = None
        has_ended = summary is not None and summary.status != "busy"
        thread.recoveries = 0 if has_ended else lease.failed_recoveries
        if not thread.namespaces:
            self._forget(thread)

    def _forget(self, thread: _Thread) -> None:
        del self._threads[thread.id]
        if thread.summary is not None:
            del self._by_status[thread.summary.status][thread.id]

    def _readable(self, thread_id: str, owner: str | None) -> _Thread:
        if (thread := self._threads.get(thread_id)) is None:
            return _Thread(thread_id, None)
        check_owner(thread_id, thread.owner, owner)
        return thread

    def read(
        self,
        thread_id: str,
        ns: str,
        checkpoint_id: str | None = None,
        *,
        up_to: str | None = None,
        owner: str | None = ANYONE,
    ) -> list[Row]:
        with self._lock:
            return self._readable(thread_id, owner).read(ns, checkpoint_id, up_to)

    def is_unclaimed_since(self, thread_id: str, token: int, owner: str | None) -> bool:
        thread = self._threads.get(thread_id)
        return thread is not None and (thread.token, thread.owner) == (token, owner)

    def page(
        self, thread_id: str, ns: str, before: str | None, limit: int, *, owner: str | None = ANYONE
    ) -> list[Row]:
        with self._lock:
            if (space := self._readable(thread_id, owner).namespaces.get(ns)) is None:
                return []
            end = len(space.ids) if before is None else bisect_left(space.ids, before)
            ids = space.ids[max(0, end - limit) : end]
            return [row for each in ids for row in space.with_notes(each)][::-1]

    def namespaces(self, thread_id: str) -> list[str]:
        with self._lock:
            return sorted(self._readable(thread_id, ANYONE).namespaces)

    def rows(self, thread_id: str) -> list[Row]:
        with self._lock:
            spaces = sorted(self._readable(thread_id, ANYONE).namespaces.items())
            return [row for _, space in spaces for at in space.ids for row in space.with_notes(at)]

    def transaction(self, lease: Lease) -> NoReturn:
        raise StorageError(
            "A transactional task needs a SQL database, and InMemorySaver has none. "
            "Use SqliteSaver (':memory:' will do) or PostgresSaver."
        )

    def replace(self, commit: Commit) -> None:
        with self._lock:
            self._leased(commit.lease).namespaces = {}
            self.perform(commit)

    def delete(self, thread_ids: Sequence[str], *, idle_since: float | None = None) -> int:
        count = 0
        with self._lock:
            for thread in filter(None, map(self._threads.get, thread_ids)):
                if idle_since is None or (thread.updated_at < idle_since and not thread.lease):
                    self._forget(thread)
                    count += 1
        return count

    def thread_page(self, where: ThreadFilter, limit: int) -> list[ThreadRecord]:
        with self._lock:
            statuses = where.stored_statuses()
            groups = [g for s, g in self._by_status.items() if statuses is None or s in statuses]
            if (only := where.thread_id) is not None:
                groups = [{only: group[only]} for group in groups if only in group]
            newest_first = heapq.merge(
                *(reversed(group.values()) for group in groups), key=lambda t: -t.updated_at
            )
            matching = (thread.record() for thread in newest_first if thread.matches(where))
            return list(itertools.islice(matching, limit))

    def owned_by(self, owner: str) -> list[str]:
        with self._lock:
            return [thread.id for thread in self._threads.values() if thread.owner == owner]

    def now(self) -> float:
        # Strictly increasing, so that the order of listing is the order of updates.
        return max(time.time(), self._latest + 1e-6)
