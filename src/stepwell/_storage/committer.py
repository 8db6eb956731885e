"""Turning a batch of claims and commits into one transaction, and its outcome into answers."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from stepwell._storage import leases, postgres_writes, writes
from stepwell._storage.backend import (
    ANYONE,
    Busy,
    Claim,
    Commit,
    Granted,
    Row,
    check_name,
    check_owner,
    encode_metadata,
    lease_lost,
)
from stepwell._storage.database import Database, Session, Unreachable
from stepwell._storage.leases import Heartbeat, HeldLease, Standing
from stepwell._storage.listing import tag_text
from stepwell._storage.reads import Reads
from stepwell._storage.sealing import Sealer
from stepwell._storage.writes import Append, Found, Outcome, Take
from stepwell.errors import StorageError


class Planned(NamedTuple):
    """Commits of one lease, merged into one append."""

    lease: HeldLease
    standing: Standing
    append: Append

    def settle(self) -> None:
        self.lease.standing, self.lease.serial = self.standing, self.append.next_serial


class Committer:
    def __init__(self, database: Database, sealer: Sealer, reads: Reads) -> None:
        self._database, self._sealer, self._reads = database, sealer, reads
        self.heartbeat = Heartbeat(self._renew)

    def run(self, requests: Sequence[Claim | Commit]) -> list[Any]:
        """Each request's result, or its exception."""
        if len(requests) == 1 and type(commit := requests[0]) is Commit:
            return [self._commit_alone(commit)]
        results: list[Any] = [None] * len(requests)
        claims: dict[int, tuple[Claim, HeldLease]] = {}
        commits: dict[Any, dict[int, Commit]] = {}
        for index, request in enumerate(requests):
            if isinstance(request, Claim):
                claims[index] = request, HeldLease(request.thread_id, self.heartbeat)
            else:
                commits.setdefault(request.lease, {})[index] = request
        try:
            self._run(claims, commits, results)
        except BaseException:
            for _, lease in claims.values():
                lease.drop()
            raise
        finally:
            for lease, group in commits.items():
                for commit in group.values():
                    if commit.release:
                        lease.drop()
        return results

    def _commit_alone(self, commit: Commit) -> Exception | None:
        """The usual case, which needs no sorting out."""
        lease: Any = commit.lease
        try:
            plan = self.plan(lease, (commit,))
            return self._settle(plan, self._apply([plan.append], []))
        except Exception as error:
            return error
        finally:
            if commit.release:
                lease.drop()

    def _settle(self, plan: Planned, outcome: dict[int, Any]) -> Exception | None:
        if plan.lease.token in outcome:
            return outcome[plan.lease.token] or lease_lost(plan.lease.thread_id)
        plan.settle()
        if plan.append.release and not plan.standing.row_count:
            self._forget(plan.lease)
        return None

    def _run(
        self,
        claims: dict[int, tuple[Claim, HeldLease]],
        commits: dict[HeldLease, dict[int, Commit]],
        results: list[Any],
    ) -> None:
        plans, takes = [], {}
        for lease, group in commits.items():
            try:
                plans.append(self.plan(lease, list(group.values())))
            except Exception as error:
                for index in group:
                    results[index] = error
        for index, (claim, lease) in claims.items():
            try:
                takes[index] = _take(claim, lease, self._reads.beside_langgraph)
            except ValueError as error:
                results[index] = error
                lease.drop()
        outcome = self._store([plan.append for plan in plans], list(takes.values()))
        for plan in plans:
            if failure := self._settle(plan, outcome):
                for index in commits[plan.lease]:
                    results[index] = failure
        for index, take in takes.items():
            claim, lease = claims[index]
            try:
                results[index] = self._answer(claim, lease, take, outcome[take.token])
            except Exception as error:
                results[index] = error
                lease.drop()

    # Commits

    def plan(self, lease: Any, commits: Sequence[Commit], *, afresh: bool = False) -> Planned:
        """With `afresh`, for a thread whose rows are about to be deleted."""
        thread_id, seal = lease.thread_id, self._sealer.seal
        if not lease.is_held():
            raise lease_lost(thread_id)
        _, clock, head, notes, count, listed, tagged = lease.standing
        if afresh:
            head, notes, count = "", 0, 0
        summary, metadata, release = None, tagged, False
        rows = []
        for commit in commits:
            for ns, at, slot, base_ns, base_id, data in commit.rows:
                blob = seal(data, f"{thread_id}\0{ns}\0{at}\0{slot}\0{base_ns}\0{base_id}")
                rows.append((thread_id, ns, at, slot, base_ns, base_id, blob))
                if not ns and at >= head:
                    head, notes = at, (notes if at == head else 0) + (slot > 0)
            clock = max(clock, commit.clock)
            summary = commit.summary or summary
            release = release or commit.release
            if commit.metadata:
                metadata = metadata | encode_metadata(commit.metadata)
        standing = Standing(
            lease.token, clock, head, notes, count + len(rows), summary or listed, metadata
        )
        failures = lease.failed_recoveries
        if summary is not None:
            if summary.status != "busy":
                failures = 0
            if listed and not release and summary[:2] == listed[:2] and summary[5] == listed[5]:
                summary = None
        tags = None
        if afresh or metadata != tagged:
            tags = [self._sealer.tags(tag_text(*entry))[0] for entry in metadata.items()]
        lease.attempts += 1
        fence = (thread_id, lease.token, lease.serial, lease.attempts)
        sealed = standing.seal(self._sealer, thread_id, lease.owner)
        append = Append(*fence, sealed, rows, release, failures, summary, tags)
        return Planned(lease, standing, append)

    def _store(self, appends: list[Append], takes: list[Take]) -> dict[int, Any]:
        """Like an `Outcome`, with an exception for each request that failed."""
        if not appends and not takes:
            return {}
        try:
            return self._apply(appends, takes)
        except Exception as error:
            if len(appends) + len(takes) == 1 or isinstance(error, Unreachable):
                return {each.token: error for group in (appends, takes) for each in group}
        # One request that the database refuses must not take its neighbours with it.
        outcome = {}
        for append in appends:
            outcome.update(self._store([append], []))
        for take in takes:
            outcome.update(self._store([], [take]))
        return outcome

    def _apply(self, appends: list[Append], takes: list[Take]) -> Outcome:
        database = self._database
        if database.dialect == "sqlite":
            # No connection can be lost here, so there is no commit in doubt to guard against.
            return database.transact(
                lambda session: writes.apply(session, time.time(), appends, takes),
                repeatable=True,
                durable=bool(appends),
            )
        tries = 0

        def attempt(session: Session) -> Outcome:
            nonlocal tries
            tries += 1
            outcome = postgres_writes.apply(session, appends, takes)
            if tries > 1:
                for append in appends:
                    if append.token in outcome and was_applied(session, append):
                        del outcome[append.token]
            return outcome

        return database.run(database.writers, attempt)

    def _forget(self, lease: HeldLease) -> None:
        """Remove a thread that was released without any row."""

        def remove(session: Session) -> None:
            sql = "DELETE FROM @threads WHERE thread_id = ? AND token = ?"
            if session.execute(sql, (lease.thread_id, lease.token)):
                session.execute("DELETE FROM @tags WHERE thread_id = ?", (lease.thread_id,))

        with suppress(StorageError):  # The empty thread is harmless, and the release is stored.
            self._database.transact(remove, repeatable=True, durable=False)

    # Claims

    def _answer(self, claim: Claim, lease: HeldLease, take: Take, found: Any) -> Granted | Busy:
        thread_id = claim.thread_id
        while True:
            if isinstance(found, Exception):
                raise found
            standing = self._standing(thread_id, found)
            if found.token == lease.token:
                break
            live = leases.is_live(found.holder, found.token, found.expired)
            if live or found.standing is not None:
                check_owner(thread_id, found.owner, claim.owner)
            if live and not claim.force:
                lease.drop()
                return Busy(standing.summary)
            found = self._store([], [take._replace(stale=found.token)])[lease.token]
        lease.owner, lease.standing = found.owner, standing
        lease.failed_recoveries = found.recoveries - take.recovering
        lease.clock, lease.summary = standing.clock, standing.summary
        try:
            rows = self._head(claim, standing, found)
        except Exception:
            self.run([Commit(lease, (), 0, release=True)])
            raise
        if not self._database.in_memory:  # No other process can see a database in memory.
            self.heartbeat.start()
        return Granted(lease, rows)

    def _standing(self, thread_id: str, found: Found) -> Standing:
        if found.standing is not None:
            return Standing.unseal(self._sealer, thread_id, found.owner, found.standing)
        if found.has_rows:
            raise leases.rows_missing(thread_id)
        return Standing()

    def _head(self, claim: Claim, standing: Standing, found: Found) -> list[Row] | None:
        if standing.token == claim.known:
            return None
        if standing.row_count:
            return self._reads.read(claim.thread_id, "", None, None, ANYONE)
        if found.may_be_unimported and not claim.importing:
            self._reads.refuse_unimported(claim.thread_id)
        return []

    def _renew(self, held: list[HeldLease]) -> None:
        self.update_leases(held, f"lease_until = {self._database.now} + {leases.LEASE_SECONDS}")

    def update_leases(self, held: list[HeldLease], change: str) -> None:
        sql = f"UPDATE @threads SET {change} WHERE thread_id = ? AND token = ?"
        keys = sorted((lease.thread_id, lease.token) for lease in held)
        self._database.update_each(sql, keys)


def _take(claim: Claim, lease: HeldLease, beside_langgraph: bool) -> Take:
    anyone = claim.owner is ANYONE
    owner = None if anyone else claim.owner
    check_name(claim.thread_id, "thread_id")
    check_name(owner or "", "thread_owner")
    recovering = int(claim.recovering)
    return Take(claim.thread_id, lease.token, owner, anyone, None, recovering, beside_langgraph)


def was_applied(session: Session, append: Append) -> bool:
    """Whether an append whose acknowledgement was lost had been committed."""
    # The lock waits for a first attempt that the server is still working on.
    sql = "SELECT token, serial FROM @threads WHERE thread_id = ? FOR SHARE"
    found = session.query(sql, (append.thread_id,))
    if not found or found[0][0] == append.token:
        return bool(found) and found[0][1] == append.next_serial
    # The thread has changed hands since, which is no surprise if this was a release.
    if not append.rows:
        return append.release
    sql = "SELECT data FROM @rows WHERE thread_id = ? AND ns = ? AND checkpoint_id = ? AND slot = ?"
    return session.query(sql, append.rows[-1][:4]) == [append.rows[-1][6:]]
