"""Ownership of one thread, shared by a root run and everything inside it."""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from stepwell._engine import turns
from stepwell._engine.configs import owner_in, thread_id_in
from stepwell._engine.driver import BLOCKING, Driver, finish
from stepwell._engine.heads import recent_heads
from stepwell._storage import journal
from stepwell._storage.backend import (
    Backend,
    Busy,
    Claim,
    Commit,
    Lease,
    Row,
    Summary,
    ThreadFilter,
)
from stepwell._storage.records import Answer, Checkpoint
from stepwell._values import Config
from stepwell.errors import StorageError, ThreadConflictError

if TYPE_CHECKING:
    from stepwell._engine.pump import Pump
    from stepwell._engine.scope import Scope

T = TypeVar("T")

_MOST_HELD_ROWS = 512
_UUID_EPOCH = 0x01B21DD213814000


class Session:
    lease: Lease | None = None
    failure: Exception | None = None
    """The commit that failed. Nothing is written after it, whoever catches the error."""
    metadata: dict[str, Any] | None = None
    """To go with the next commit."""
    pump: Pump | None = None
    seen_on_arrival: Busy | None = None
    """How the thread stood when the call came, if it then had to wait."""
    busy: Busy | None = None
    cuts: Sequence[Sequence[str]] = ()
    _answer: Any = None
    _known: Checkpoint | None = None
    _writing: threading.Event | None = None
    _held_summary: Summary | None = None

    def __init__(self, saver: Any, configurable: Config, driver: Driver) -> None:
        self.backend: Backend = saver.backend
        self.thread_id = thread_id_in(configurable, saver.limits)
        self.key = (self.backend.identity, self.thread_id)
        self.owner = owner_in(configurable)
        self.answers: dict[str, Answer] = {}
        self.deadlines: dict[str, tuple[float, bool]] = {}
        """By question id: when it expires, and whether it is a sleep."""
        self.namespace_users: dict[str, object] = {}
        """The run that is using each state-keeping subgraph's namespace."""
        self._configurable, self.driver = configurable, driver
        self.os_thread = threading.get_ident()
        self._held: list[Row] = []
        self._holding = threading.RLock()

    def is_on(self, saver: Any) -> bool:
        return bool(saver.backend.identity == self.backend.identity)

    # Taking the lease

    async def claim(
        self, caller: Scope | None, *, edit: bool = False, recovering: bool = False
    ) -> Checkpoint | None:
        """Become the thread's owner, and load its head."""
        turns.refuse_own_task(self, caller)
        self._recovering = recovering
        await turns.take_turn(self, self._configurable, edit)
        assert self.lease
        now = time.time_ns() // 100 + _UUID_EPOCH
        self._ticks = itertools.count(max(self.lease.clock + 1, now))
        node = os.urandom(8).hex()
        self._id_suffix = f"8{node[:3]}-{node[4:]}"
        rows = self._answer.rows
        return self._known if rows is None else journal.unpack(rows, "")

    async def ask(self) -> None:
        """Try once for the lease."""
        token, self._known = recent_heads.take(self.backend, self.thread_id)
        force = self._configurable.get("multitask_strategy") == "interrupt"
        request = Claim(self.thread_id, self.owner, token, force, self._recovering)
        await self.driver.storage(self.backend, request, self._claimed)
        if isinstance(self._answer, Exception):
            raise self._answer

    def _claimed(self, answer: Any, error: Exception | None) -> None:
        self._answer = error or answer
        if isinstance(answer, Busy):
            self.busy = answer
        elif error is None:
            self.lease = answer.lease
            turns.owners[self.key] = self

    async def look(self) -> Busy:
        """How the thread stands, for a call that waits behind others and so has not asked."""
        where = ThreadFilter(thread_id=self.thread_id, owner=self.owner)
        found = await self.driver.read(self.backend, lambda: self.backend.thread_page(where, 1))
        return Busy(found[0].summary if found else None)

    # Reading and writing

    async def read(self, driver: Driver, look_up: Callable[[Backend, str], T]) -> T:
        """`look_up(backend, thread_id)`, once all that has been kept back is there to be read."""
        await self.flush(driver)
        return await driver.read(self.backend, lambda: look_up(self.backend, self.thread_id))

    async def flush(self, driver: Driver) -> None:
        await self._catch_up(driver)
        if self._held:
            await self.commit(driver, ())

    def tick(self) -> int:
        return next(self._ticks)

    def new_id(self) -> str:
        """A UUID of version 6, later than every id in the thread whatever the machine's clock."""
        digits = f"{next(self._ticks):015x}"
        return f"{digits[:8]}-{digits[8:12]}-6{digits[12:]}-{self._id_suffix}"

    def request(
        self, rows: Sequence[Row], summary: Summary | None = None, release: bool = False
    ) -> Commit:
        if self.lease is None:
            raise ThreadConflictError(
                f"The run on thread {self.thread_id!r} has ended, so this can no longer be saved."
            )
        if self._held or self._held_summary:
            with self._holding:
                rows, self._held = [*self._held, *rows], []
                summary, self._held_summary = summary or self._held_summary, None
        metadata, self.metadata = self.metadata, None
        return Commit(self.lease, rows, next(self._ticks), summary, metadata, release)

    async def commit(
        self,
        driver: Driver,
        rows: Sequence[Row],
        summary: Summary | None = None,
        release: bool = False,
    ) -> None:
        if self._writing:
            if driver.is_async:
                commit = self.commit(BLOCKING, rows, summary, release)
                return await driver.offload(finish, commit, steadfast=True)
            await self._catch_up(driver)
        if self.failure is None:
            request = self.request(rows, summary, release)
            await driver.storage(
                self.backend, request, self._released if release else self._committed
            )
        if self.failure is not None:
            raise self.failure

    def _committed(self, _result: Any, error: Exception | None) -> None:
        if error is not None and self.failure is None:
            self.failure = error

    def _released(self, result: Any, error: Exception | None) -> None:
        self.lease = None
        self._committed(result, error)

    def cut_short(self, error: BaseException) -> None:
        """Saving was interrupted, say by Ctrl-C. Later rows might build on one that is lost."""
        if self.failure is None:
            self.failure = StorageError(f"Saving the thread was interrupted by {error!r}.")

    def hold(self, rows: Sequence[Row], summary: Summary | None = None) -> None:
        """Keep rows back for whichever commit comes next."""
        with self._holding:
            self._held += rows
            self._held_summary = summary or self._held_summary

    async def commit_soon(
        self, driver: Driver, rows: Sequence[Row], summary: Summary | None
    ) -> None:
        """Commit in the background. Rows that come meanwhile go together in the next commit."""
        if self.failure is not None:
            raise self.failure
        with self._holding:
            self.hold(rows, summary)
            if not self._writing:
                self._writing = threading.Event()
                self._write_held(None, None)
        if len(self._held) > _MOST_HELD_ROWS:
            await self._catch_up(driver)

    def _write_held(self, result: Any, error: Exception | None) -> None:
        self._committed(result, error)
        with self._holding:
            if self._held and self.lease and self.failure is None:
                self.backend.submit(self.request(()), self._write_held)
            elif writing := self._writing:
                self._writing = None
                writing.set()

    async def _catch_up(self, driver: Driver) -> None:
        while writing := self._writing:
            await driver.offload(writing.wait)

    def drop(self) -> None:
        """Release the lease without waiting, which is all that a finalizer may do."""
        if lease := self.lease:
            self.lease = None
            self.backend.submit(Commit(lease, (), lease.clock, None, None, True), self._committed)

    async def give_up(self, driver: Driver, summary: Summary | None) -> None:
        """Release the lease and write no row. Never raises: an earlier error matters more."""
        if lease := self.lease:
            self.lease = None
            request = Commit(lease, (), lease.clock, summary, None, True)
            await driver.storage(self.backend, request, self._committed)
