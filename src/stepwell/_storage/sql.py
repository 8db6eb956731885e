"""Threads kept in SQLite or PostgreSQL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from stepwell._storage import postgres_writes, run_blobs, schema, upkeep, writes
from stepwell._storage.backend import (
    ANYONE,
    Backend,
    Claim,
    Commit,
    Done,
    Lease,
    Row,
    ThreadFilter,
    ThreadRecord,
    Transaction,
    lease_lost,
)
from stepwell._storage.batching import Batcher
from stepwell._storage.committer import Committer, Planned, was_applied
from stepwell._storage.database import Database, Session, Unreachable
from stepwell._storage.leases import HeldLease, is_live
from stepwell._storage.listing import Listing
from stepwell._storage.reads import Reads
from stepwell._storage.sealing import Sealer
from stepwell.errors import FormatVersionError, StorageError


class SqlBackend(Backend):
    def __init__(self, database: Database, sealer: Sealer) -> None:
        self.database, self.sealer = database, sealer
        self.blocks = database.blocks
        self._is_set_up = False
        self._reads = Reads(database, sealer)
        self._listing = Listing(database, sealer)
        self._committer = Committer(database, sealer, self._reads)
        self._batcher = Batcher(self._run, 1 if database.dialect == "sqlite" else 4)

    @property
    def identity(self) -> object:
        return self.database.location

    def setup(self) -> None:
        database = self.database
        database.migrate(schema.COMPONENT, schema.migrations(database.dialect), self.sealer)
        self._reads.beside_langgraph = database.has_langgraph()
        self._is_set_up = True

    def _set_up_once(self) -> None:
        if not self._is_set_up:
            self.setup()

    def close(self) -> None:
        self._batcher.drain()
        self._committer.heartbeat.stop()
        if held := self._committer.heartbeat.leases():
            with suppress(StorageError):  # They lapse by themselves.
                self._committer.update_leases(held, "holder = NULL")
            for lease in held:
                lease.drop()
        self.database.close()

    def now(self) -> float:
        return self.database.run(self.database.readers, self._clock)

    def _clock(self, session: Session) -> float:
        return writes.clock(self.database, session)

    # Runs

    def _run(self, requests: list[Claim | Commit]) -> list[Any]:
        self._set_up_once()
        self.database.check_writable()
        return self._committer.run(requests)

    def perform(self, request: Claim | Commit) -> Any:
        if self.database.joined:
            raise StorageError("A graph cannot save to this database inside a transactional task.")
        return self._batcher.perform(request)

    def submit(self, request: Claim | Commit, done: Done) -> None:
        self._batcher.submit(request, done)

    @contextmanager
    def transaction(self, lease: Lease) -> Iterator[Transaction]:
        assert isinstance(lease, HeldLease)
        database = self.database
        planned: list[Planned] = []

        def append(commit: Commit) -> None:
            if database.dialect == "postgres":
                turn.enter_context(self._batcher.exclusive(lease.thread_id))
            plan = self._committer.plan(lease, [commit])
            database.run(database.writers, self._limit_idling)
            database.run(database.writers, lambda session: self._append(session, plan))
            planned.append(plan)

        with ExitStack() as turn:
            if database.joined:
                raise StorageError("A transactional task cannot start another one.")
            if database.dialect == "sqlite":
                # A batch that took this thread later would wait for us, and we for it.
                turn.enter_context(self._batcher.exclusive(lease.thread_id))
            try:
                with database.shared_transaction() as session:
                    yield Transaction(session.connection, append)
                    if len(planned) != 1:
                        raise StorageError("A transaction must append exactly one commit.")
            except Unreachable:
                if not planned or not self._was_applied(planned[0]):
                    raise
            planned[0].settle()
            if planned[0].append.release:
                lease.drop()

    def _limit_idling(self, session: Session) -> None:
        """Before locking a thread's row, which a frozen process must not keep locked."""
        if self.database.dialect == "postgres":
            session.execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")

    def _append(self, session: Session, plan: Planned) -> None:
        if self.database.dialect == "postgres":
            refused = postgres_writes.apply(session, [plan.append], [])
        else:
            refused = writes.apply(session, self._clock(session), [plan.append], [])
        if refused:
            raise lease_lost(plan.lease.thread_id)

    def _was_applied(self, plan: Planned) -> bool:
        database = self.database
        return database.run(database.writers, lambda session: was_applied(session, plan.append))

    # Reading

    def read(
        self,
        thread_id: str,
        ns: str,
        checkpoint_id: str | None = None,
        *,
        up_to: str | None = None,
        owner: str | None = ANYONE,
    ) -> list[Row]:
        self._set_up_once()
        return self._reads.read(thread_id, ns, checkpoint_id, up_to, owner)

    def is_unclaimed_since(self, thread_id: str, token: int, owner: str | None) -> bool:
        sql = "SELECT token, owner FROM @threads WHERE thread_id = ?"
        return self.database.query(sql, (thread_id,)) == [(token, owner)]

    def page(
        self, thread_id: str, ns: str, before: str | None, limit: int, *, owner: str | None = ANYONE
    ) -> list[Row]:
        self._set_up_once()
        return self._reads.page(thread_id, ns, before, limit, owner)

    def namespaces(self, thread_id: str) -> list[str]:
        self._set_up_once()
        return self._reads.namespaces(thread_id)

    def rows(self, thread_id: str) -> list[Row]:
        self._set_up_once()
        return self._reads.rows(thread_id)

    def thread_page(self, where: ThreadFilter, limit: int) -> list[ThreadRecord]:
        self._set_up_once()
        return self._listing.page(where, limit)

    def owned_by(self, owner: str) -> list[str]:
        self._set_up_once()
        found = self.database.query("SELECT thread_id FROM @threads WHERE owner = ?", (owner,))
        return [thread_id for (thread_id,) in found]

    def check_imported(self) -> None:
        self._set_up_once()
        sql = "SELECT 1 FROM checkpoints WHERE NOT EXISTS (SELECT 1 FROM @threads) LIMIT 1"
        if self._reads.beside_langgraph and self.database.query(sql):
            raise FormatVersionError(
                "This database has threads only in LangGraph's tables. Copy them with "
                "`stepwell import`."
            )

    # Upkeep

    def _locked(self, session: Session, thread_id: str) -> Any:
        """A thread's row, kept from changing until the transaction ends."""
        found = session.query(
            f"SELECT holder, token, lease_until < {self.database.now}, updated_at FROM @threads"
            f" WHERE thread_id = ? {'FOR UPDATE' * (self.database.dialect == 'postgres')}",
            (thread_id,),
        )
        return found[0] if found else None

    def replace(self, commit: Commit) -> None:
        thread_id = commit.lease.thread_id

        def swap(session: Session) -> None:
            self._limit_idling(session)
            self._locked(session, thread_id)
            session.execute("DELETE FROM @rows WHERE thread_id = ?", (thread_id,))
            self._append(session, plan)

        with self._batcher.exclusive(thread_id):
            plan = self._committer.plan(commit.lease, [commit], afresh=True)
            self.database.transact(swap)
            plan.settle()
        if commit.release:
            plan.lease.drop()

    def delete(self, thread_ids: Sequence[str], *, idle_since: float | None = None) -> int:
        def erase(session: Session) -> int:
            self._limit_idling(session)
            count = 0
            for thread_id in sorted(thread_ids):
                found = self._locked(session, thread_id)
                if idle_since is not None and (
                    not found or is_live(*found[:3]) or (found[3] or 0) >= idle_since
                ):
                    continue
                count += found is not None
                for table in ("@threads", "@rows", "@tags"):
                    session.execute(f"DELETE FROM {table} WHERE thread_id = ?", (thread_id,))
            return count

        self._set_up_once()
        count = self.database.transact(erase, repeatable=True)
        if idle_since is None:
            ended = "thread_id = ANY (?) AND ended_at IS NOT NULL"
            run_blobs.erase(self.database, ended, list(thread_ids))
        self.database.scrub()
        return count

    def delete_runs(self, owner: str) -> None:
        run_blobs.erase(self.database, "owner = ?", owner)

    def reseal(self) -> list[str]:
        """Seal every thread with the first key. Returns those that a run had, left as they were."""
        self.setup()
        busy: list[str] = []
        sql = "SELECT thread_id FROM @threads WHERE thread_id > ? ORDER BY thread_id LIMIT 1000"
        last = ""
        while page := [thread_id for (thread_id,) in self.database.query(sql, (last,))]:
            busy += [each for each in page if not upkeep.rewrite(self, each, list)]
            last = page[-1]
        run_blobs.reseal(self.database, self.sealer)
        if not busy:
            self.database.mark_key(schema.COMPONENT, self.sealer)
        self.database.scrub()
        return busy
