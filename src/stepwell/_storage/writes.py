"""The two writes that runs are made of, taking a lease and appending under it, as SQL."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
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


class Found(NamedTuple):
    """A thread's row after a `Take`, which succeeded if the token is its own."""

    token: int
    owner: str | None
    holder: str | None
    expired: bool
    recoveries: int
    standing: bytes | None
    has_rows: bool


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

_FENCE: Final = "thread_id = ? AND token = ? AND serial = ?"
_STEP: Final = f"UPDATE @threads SET serial = ?, standing = ?, lease_until = ? WHERE {_FENCE}"
_TURN: Final = """
    UPDATE @threads SET serial = ?, standing = ?, lease_until = ?,
        holder = CASE WHEN NOT ? THEN holder END,
        recoveries = CASE WHEN ? THEN ? ELSE recoveries END
"""
_RELEASE: Final = f"{_TURN} WHERE {_FENCE}"
_RELIST: Final = f"{_TURN}, status = ?, graph = ?, wake_at = ?, updated_at = ? WHERE {_FENCE}"
_INSERT: Final = "INSERT INTO @rows VALUES (?, ?, ?, ?, ?, ?, ?)"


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
    until = now + leases.LEASE_SECONDS
    rows: list[StoredRow] = []
    for append in appends:
        thread_id, token, serial, next_serial, standing, own, release, tries, listed, tags = append
        changes: tuple[Any, ...] = (next_serial, standing, until)
        sql = _STEP
        if listed is not None:
            sql = _RELIST
            changes += (release, release, tries, listed.status, listed.graph, listed.wake_at, now)
        elif release:
            sql = _RELEASE
            changes += (release, release, tries)
        if not session.execute(sql, (*changes, thread_id, token, serial)):
            outcome[token] = None
            continue
        rows += own
        if tags is not None:
            session.execute("DELETE FROM @tags WHERE thread_id = ?", (thread_id,))
            session.executemany("INSERT INTO @tags VALUES (?, ?)", [(thread_id, t) for t in tags])
    if rows:
        session.executemany(_INSERT, rows)
    for take in takes:
        outcome[take.token] = _take(session, now, take)
    return outcome


def _take(session: Session, now: float, take: Take) -> Found:
    thread_id, token, owner, anyone, stale, recovering = take
    me, until = liveness.this_process(), now + leases.LEASE_SECONDS
    found = Found._make(
        session.query(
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


_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def apply_in_one_call(
    session: Session, appends: Sequence[Append], takes: Sequence[Take]
) -> Outcome:
    """PostgreSQL's `apply`: one round trip, with every blob cut from one binary parameter."""
    changes: list[dict[str, Any]] = []
    rows, blobs, at = [], [], 1
    for append in appends:
        thread_id, token, serial, next_serial, standing, own, release, tries, listed, tags = append
        change = {
            "thread_id": thread_id,
            "token": token,
            "serial": serial,
            "next_serial": next_serial,
            "at": at,
            "size": len(standing),
            "release": release,
            "tries": tries,
        }
        if listed is not None:
            change.update(status=listed.status, graph=listed.graph, wake_at=listed.wake_at)
        if tags is not None:
            change["tags"] = [tag.hex() for tag in tags]
        changes.append(change)
        blobs.append(standing)
        at += len(standing)
        for _, ns, checkpoint_id, slot, base_ns, base_id, data in own:
            place = {"k": token, "t": thread_id, "n": ns, "i": checkpoint_id, "s": slot}
            rows.append({**place, "bn": base_ns, "bi": base_id, "at": at, "size": len(data)})
            blobs.append(data)
            at += len(data)
    changes += [take._asdict() for take in takes]
    # Every process locks threads in one order, so batches cannot deadlock.
    changes.sort(key=lambda change: change["thread_id"])
    answers = session.query(
        "SELECT * FROM @apply(?::json, ?::json, ?, ?, ?)",
        (
            _to_json(changes),
            _to_json(rows),
            b"".join(blobs),
            liveness.this_process(),
            leases.LEASE_SECONDS,
        ),
    )
    return {row[0]: None if row[1] is None else Found._make(row[1:]) for row in answers}
