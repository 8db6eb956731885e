"""The two writes that runs are made of, taking a lease and appending under it, as SQL."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cache
from typing import Any, Final, NamedTuple

from stepwell._storage import leases, liveness
from stepwell._storage.backend import Summary
from stepwell._storage.database import Database, Session

StoredRow = tuple[str, str, str, int, str, str, bytes]


class Take(NamedTuple):
    """Take a lease that is free, or that still has the `stale` token."""

    thread_id: str
    token: int
    owner: str | None
    anyone: bool
    stale: int | None
    recovering: int
    beside_langgraph: bool


class Found(NamedTuple):
    """A thread's row after a `Take`, which succeeded if the token is its own."""

    token: int
    owner: str | None
    holder: str | None
    expired: bool
    recoveries: int
    standing: bytes | None
    has_rows: bool
    may_be_unimported: bool = True
    """False if LangGraph's tables are known not to have the thread."""


class Append(NamedTuple):
    """Applies only while the thread's row has this token and serial, and so at most once."""

    thread_id: str
    token: int
    serial: int
    next_serial: int
    standing: bytes
    rows: list[StoredRow]
    release: bool
    tries: int
    """What a release leaves as the count of recoveries."""
    listed: Summary | None
    """Set if the indexed columns change, which costs several times a plain step."""
    tags: list[bytes] | None


Outcome = dict[int, Found | None]
"""By token: what each `Take` found, and None for each `Append` that was refused."""

_INSERT: Final = "INSERT INTO @rows VALUES (?, ?, ?, ?, ?, ?, ?)"


@cache
def _fenced_sql(now: str, is_release: bool, is_relisted: bool) -> str:
    changes = f"serial = ?, standing = ?, lease_until = {now} + {leases.LEASE_SECONDS}"
    changes += ", holder = NULL, recoveries = ?" * is_release
    changes += f", status = ?, graph = ?, wake_at = ?, updated_at = {now}" * is_relisted
    return f"UPDATE @threads SET {changes} WHERE thread_id = ? AND token = ? AND serial = ?"


def fenced_update(append: Append, now: str, *now_params: float) -> tuple[str, list[Any]]:
    """The statement that changes the thread's row, and its parameters. `now` is SQL."""
    thread_id, token, serial, next_serial, standing, _, release, tries, listed, _ = append
    params = [next_serial, standing, *now_params]
    if release:
        params.append(tries)
    if listed is not None:
        params += (listed.status, listed.graph, listed.wake_at, *now_params)
    params += (thread_id, token, serial)
    return _fenced_sql(now, release, listed is not None), params


def clock(database: Database, session: Session) -> float:
    if database.dialect == "sqlite":
        return time.time()  # SQLite's own has only milliseconds.
    moment: float = session.query(f"SELECT {database.now}")[0][0]
    return moment


def apply(
    session: Session, now: float, appends: Sequence[Append], takes: Sequence[Take]
) -> Outcome:
    """Inside a transaction. Takes need it to be the only writer, as on SQLite."""
    outcome: Outcome = {}
    rows: list[StoredRow] = []
    for append in appends:
        if not session.execute(*fenced_update(append, "?", now)):
            outcome[append.token] = None
            continue
        rows += append.rows
        if (tags := append.tags) is not None:
            thread_id = append.thread_id
            session.execute("DELETE FROM @tags WHERE thread_id = ?", (thread_id,))
            session.executemany("INSERT INTO @tags VALUES (?, ?)", [(thread_id, t) for t in tags])
    if rows:
        session.executemany(_INSERT, rows)
    for take in takes:
        outcome[take.token] = _take(session, now, take)
    return outcome


def _take(session: Session, now: float, take: Take) -> Found:
    thread_id, token, owner, anyone, stale, recovering, _ = take
    me, until = liveness.this_process(), now + leases.LEASE_SECONDS
    found = Found(
        *session.query(
            "SELECT token, owner, holder, lease_until < ?, recoveries, standing,"
            " EXISTS (SELECT 1 FROM @rows WHERE thread_id = asked)"
            " FROM (SELECT ? AS asked) LEFT JOIN @threads ON thread_id = asked",
            (now, thread_id),
        )[0]
    )
    if found.token is None:
        session.execute(
            "INSERT INTO @threads"
            " (thread_id, owner, token, serial, holder, lease_until, recoveries)"
            " VALUES (?, ?, ?, 0, ?, ?, ?)",
            (thread_id, owner, token, me, until, recovering),
        )
        return Found(token, owner, me, False, recovering, None, found.has_rows)
    if found.holder is not None and found.token != stale:
        return found
    if found.standing is None:
        session.execute("UPDATE @threads SET owner = ? WHERE thread_id = ?", (owner, thread_id))
    elif anyone or found.owner == owner:
        owner = found.owner
    else:
        return found
    recoveries = found.recoveries + recovering
    session.execute(
        "UPDATE @threads SET token = ?, serial = 0, holder = ?, lease_until = ?, recoveries = ?"
        " WHERE thread_id = ?",
        (token, me, until, recoveries, thread_id),
    )
    return Found(token, owner, me, False, recoveries, found.standing, found.has_rows)
