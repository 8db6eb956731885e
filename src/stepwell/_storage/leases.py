"""Leases on the threads of a SQL database, and what their holder knows of each thread."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

import ormsgpack

from stepwell._storage import forks, liveness
from stepwell._storage.backend import Lease, Row, Summary
from stepwell._storage.records import Question
from stepwell._storage.sealing import Sealer
from stepwell.errors import CorruptDataError

LEASE_SECONDS = 12.0
RENEWALS_PER_LEASE: Final = 4


class Standing(NamedTuple):
    """The sealed part of a thread's row, rewritten by every commit."""

    token: int = 0
    """Of the lease that wrote it."""
    clock: int = 0
    head: str = ""
    """The newest root checkpoint. With the two counts, it shows up rows that have gone missing."""
    head_notes: int = 0
    row_count: int = 0
    summary: Summary | None = None
    metadata: dict[str, bytes] = {}  # noqa: RUF012 (never changed in place)

    def seal(self, sealer: Sealer, thread_id: str, owner: str | None) -> bytes:
        try:
            packed = ormsgpack.packb(self, default=list)
        except ormsgpack.MsgpackEncodeError:
            # An error message is free text, and may hold a lone surrogate.
            assert self.summary is not None
            error = (self.summary.error or "").encode(errors="backslashreplace").decode()
            clean = self._replace(summary=self.summary._replace(error=error))
            packed = ormsgpack.packb(clean, default=list)
        return sealer.seal(packed, _context(thread_id, owner))

    @classmethod
    def unseal(cls, sealer: Sealer, thread_id: str, owner: str | None, blob: bytes) -> Standing:
        fields = ormsgpack.unpackb(sealer.unseal(blob, _context(thread_id, owner)))
        if fields[5] is not None:
            status, graph, upcoming, questions, error, wake_at = fields[5]
            asked = tuple(Question(*question) for question in questions)
            fields[5] = Summary(status, graph, tuple(upcoming), asked, error, wake_at)
        return cls(*fields)

    def check_head(self, thread_id: str, rows: Sequence[Row]) -> None:
        """`rows` claim to hold the newest root checkpoint and all its notes, and nothing newer."""
        newest = max((row[1] for row in rows if not row[2]), default="")
        notes = sum(1 for row in rows if row[2] and row[1] == newest)
        if newest != self.head or notes != self.head_notes:
            raise rows_missing(thread_id)


def _context(thread_id: str, owner: str | None) -> str:
    return thread_id if owner is None else f"{thread_id}\0{owner}"


def rows_missing(thread_id: str) -> CorruptDataError:
    return CorruptDataError(f"Thread {thread_id!r} is damaged: some of its rows are missing.")


class HeldLease(Lease):
    """A lease of this process. It is renewed for as long as anything refers to it."""

    def __init__(self, thread_id: str, heartbeat: Heartbeat) -> None:
        # Random, so that a thread that is deleted and made again cannot repeat one.
        super().__init__(thread_id, int.from_bytes(os.urandom(8)) >> 1, 0, None)
        self.heartbeat = heartbeat
        self.owner: str | None = None
        self.standing = Standing()
        self.serial = 0
        """Names the last commit known to be stored. The next one applies only on top of it."""
        self.attempts = 0
        _held[self.token] = self

    def is_held(self) -> bool:
        return self.token in _held

    def drop(self) -> None:
        _held.pop(self.token, None)


_held: WeakValueDictionary[int, HeldLease] = WeakValueDictionary()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_held.clear)


def is_live(holder: str | None, token: int, expired: bool) -> bool:
    if holder is None:
        return False
    if holder == liveness.this_process():
        return token in _held
    return not expired and not liveness.has_died(holder)


class Heartbeat:
    """Renews one backend's leases, from a thread that runs only while there are any."""

    def __init__(self, renew: Callable[[list[HeldLease]], None]) -> None:
        self._renew = renew
        self.reset_after_fork()
        forks.reset_after_fork(self)

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._beating = False

    def leases(self) -> list[HeldLease]:
        alive = (reference() for reference in _held.valuerefs())
        return [lease for lease in alive if lease is not None and lease.heartbeat is self]

    def start(self) -> None:
        with self._lock:
            if not self._beating:
                threading.Thread(target=self._beat, name="stepwell-leases", daemon=True).start()
                self._beating = True

    def stop(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        while not self._stopped.wait(LEASE_SECONDS / RENEWALS_PER_LEASE) and self._beat_once():
            pass

    def _beat_once(self) -> bool:
        with self._lock:
            leases = self.leases()
            self._beating = bool(leases)
        try:
            if leases:
                self._renew(leases)
        except Exception as error:
            # Safe to carry on: if a lease lapses and is taken, its next commit is refused.
            logging.getLogger("stepwell").warning("Could not renew thread leases: %s", error)
        return bool(leases)
