"""PostgreSQL's form of `writes.apply`, in one round trip.

A stored function takes a batch of any size. A lone request in its usual form is a plain statement,
which takes a quarter less time, but only if the connection keeps its plan.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, Final

from stepwell._storage import leases, liveness
from stepwell._storage.database import Session
from stepwell._storage.writes import Append, Found, Outcome, Take, fenced_update

_NOW: Final = "date_part('epoch', clock_timestamp())"
_MOST_LONE_ROWS: Final = 4
_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def apply(session: Session, appends: Sequence[Append], takes: Sequence[Take]) -> Outcome:
    if len(appends) + len(takes) == 1 and session.connection.prepare_threshold is not None:
        if takes:
            if found := _take_if_free(session, takes[0]):
                return {found.token: found}
        elif appends[0].tags is None and len(appends[0].rows) <= _MOST_LONE_ROWS:
            return {} if _append(session, appends[0]) else {appends[0].token: None}
    return _apply_batch(session, appends, takes)


def _take_if_free(session: Session, take: Take) -> Found | None:
    if take.stale is not None or take.recovering:
        return None
    me, sql = liveness.this_process(), _take_sql(leases.LEASE_SECONDS, take.beside_langgraph)
    found = session.query(sql, (take.thread_id, take.owner, take.token, me))
    return Found(take.token, take.owner, me, False, *found[0][:4]) if found else None


@cache
def _take_sql(lease_seconds: float, beside_langgraph: bool) -> str:
    theirs = 'EXISTS (SELECT FROM checkpoints WHERE thread_id = t.thread_id COLLATE "default")'
    return f"""
        INSERT INTO @threads AS t VALUES (?, ?, ?, 0, ?, {_NOW} + {lease_seconds}, 0)
        ON CONFLICT (thread_id) DO UPDATE
        SET token = excluded.token, serial = 0, holder = excluded.holder,
            lease_until = excluded.lease_until
        WHERE (t.holder IS NULL OR t.token = excluded.token)
            AND t.owner IS NOT DISTINCT FROM excluded.owner
        RETURNING recoveries, standing,
            standing IS NOT NULL OR EXISTS (SELECT FROM @rows WHERE thread_id = t.thread_id),
            standing IS NOT NULL OR {theirs if beside_langgraph else "false"},
            set_config('synchronous_commit', 'off', true)
    """


def _append(session: Session, append: Append) -> bool:
    update, params = fenced_update(append, _NOW)
    for row in append.rows:
        params += row[1:]
    return bool(session.execute(_append_sql(update, len(append.rows)), params))


@cache
def _append_sql(update: str, count: int) -> str:
    rows = ", ".join(["(?, ?, ?, ?, ?, ?)"] * count)
    insert = f", added AS (INSERT INTO @rows SELECT * FROM fence, (VALUES {rows}) new_rows)"
    return f"""
        WITH fence AS ({update} RETURNING thread_id) {insert if count else ""}
        SELECT CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', true) END
        FROM fence
    """


def _apply_batch(session: Session, appends: Sequence[Append], takes: Sequence[Take]) -> Outcome:
    """Every blob is cut from one binary parameter."""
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
    return {row[0]: None if row[1] is None else Found(*row[1:]) for row in answers}
