"""The heads of recently used threads, so that the next call on one need not read it back."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from weakref import ref

from stepwell._storage.backend import Backend
from stepwell._storage.records import Checkpoint

_MOST_BYTES = 32 * 2**20
_BYTES_PER_HEAD = 16 * 2**10
"""Charged on top of the state, which bounds the number of heads too."""


class RecentHeads:
    """Holds only encoded values. The backend says, by the lease's token, if a head is current."""

    def __init__(self) -> None:
        self._forget_all()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_all)

    def _forget_all(self) -> None:
        self._heads: OrderedDict[tuple[ref[Backend], str], tuple[int, Checkpoint, int]]
        self._heads = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def take(self, backend: Backend, thread_id: str) -> tuple[int | None, Checkpoint | None]:
        with self._lock:
            token, head, size = self._heads.pop((ref(backend), thread_id), (None, None, 0))
            self._bytes -= size
        return token, head

    def read(self, backend: Backend, thread_id: str, owner: str | None) -> Checkpoint | None:
        """A copy of the head for a reader, if it is here and still current."""
        with self._lock:
            if (kept := self._heads.get((ref(backend), thread_id))) is None:
                return None
            token, head = kept[0], kept[1].copy()
        if backend.is_unclaimed_since(thread_id, token, owner):
            return head
        self.take(backend, thread_id)
        return None

    def keep(self, backend: Backend, thread_id: str, token: int, head: Checkpoint) -> None:
        size = _BYTES_PER_HEAD + sum(map(len, head.values.values()))
        size += 256 * len(head.marks)
        for record in head.records.values():
            size += 256 + sum(len(data) for _, data in record.writes)
        for task in head.tasks:
            size += 256 + sum(len(data) for _, data in task.payload or ())
        self.take(backend, thread_id)
        with self._lock:
            self._heads[ref(backend), thread_id] = (token, head, size)
            self._bytes += size
            while self._heads and self._bytes > _MOST_BYTES:
                self._bytes -= self._heads.popitem(last=False)[1][2]


recent_heads = RecentHeads()
