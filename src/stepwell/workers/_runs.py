"""Every change to a run's row, each as one statement that may safely be repeated.

A run that is `queued` or `running` has exactly one Procrastinate job, which carries only its id and
holds its thread's lock. The job is made and removed in the same statement as the change of status.
Procrastinate has no fencing, so a worker's statements count only while its `attempt` is the row's.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Collection, Sequence
from contextvars import Context
from hashlib import sha256
from typing import Any, Final, Literal, NamedTuple
from weakref import WeakKeyDictionary

from stepwell._codec import pack, unpack
from stepwell._storage import run_blobs
from stepwell._storage.leases import Standing
from stepwell._storage.records import Question
from stepwell._storage.sql import SqlBackend
from stepwell.errors import RunNotFoundError
from stepwell.workers import _tables
from stepwell.workers._listener import Listener

RunStatus = Literal[
    "queued", "running", "sleeping", "finished", "interrupted", "error", "cancelled"
]

RUN_TASK: Final = "stepwell.run"
CANCEL_CHANNEL: Final = "stepwell_cancel"


class Outcome(NamedTuple):
    """How a run ended. Its output is not stored again, but read from the checkpoint."""

    status: RunStatus
    checkpoint_id: str | None = None
    finished_tasks: Collection[str] = ()
    """With `questions`, how that checkpoint's step stood; a later run adds to its records."""
    questions: Collection[Question] = ()
    error: str | None = None


class RunRow(NamedTuple):
    id: str
    graph: str
    thread_id: str
    owner: str | None
    status: RunStatus
    has_ended: bool
    since: str | None
    """A moment of the thread's clock, just before the run's first commit."""
    outcome: Outcome | None
    """A run that has slept keeps the outcome of that until it has another."""
    standing: Standing


class Started(NamedTuple):
    thread_id: str
    owner: str | None
    crashes: int
    cancelling: bool
    since: str | None
    request: bytes
    outcome: bytes | None


class Turn(NamedTuple):
    """One worker's go at a run, and the delivery of the job that led to it."""

    id: str
    attempt: str
    job: int
    job_attempts: int


def queue_of(graph_name: str) -> str:
    """Short enough for the 63 bytes of the channel that Procrastinate names after it."""
    is_plain = graph_name.isascii() and len(graph_name) <= 31
    return f"stepwell:{graph_name if is_plain else sha256(graph_name.encode()).hexdigest()[:31]}"


def channel_of(run_id: str) -> str:
    return f"stepwell_run_{run_id}"


_NOW: Final = "date_part('epoch', clock_timestamp())"
_LAZILY: Final = "set_config('synchronous_commit', 'off', true)"
"""For a change that matters only once a later commit is durable, which takes it along."""
_DURABLY: Final = """set_config('synchronous_commit',
    replace(current_setting('synchronous_commit'), 'off', 'on'), true)"""
_DEFER: Final = f"""procrastinate_defer_jobs_v2(ARRAY[ROW(
    %(queue)s, '{RUN_TASK}', 0, 'stepwell:' || thread_id, NULL,
    jsonb_build_object('run_id', id), NULL, 'ordered'
)]::procrastinate_job_to_defer_v2[])"""
_ANNOUNCE: Final = f"pg_notify('{channel_of('')}' || id, '')"
_OWN_JOB: Final = """procrastinate_jobs j
    WHERE j.id = %(job)s AND j.attempts = %(job_attempts)s AND j.status = 'doing'"""
_OWN_RUN: Final = "id = %(id)s AND attempt = %(attempt)s"
# The condition drops no row. It has the planner expect just one, and so look each up by its key.
_EACH: Final = """(
    SELECT * FROM json_to_recordset(%(each)s::json) AS given (
        id text, attempt text, job bigint, job_attempts integer,
        since text, ending text, outcome text, wake_at float8, has_written boolean
    ) WHERE job = job + 0 OFFSET 0
) AS t"""

_ADD: Final = f"""
    WITH new AS (
        INSERT INTO @runs (id, graph, thread_id, owner, key, request)
        VALUES (%(id)s, %(graph)s, %(thread_id)s, %(owner)s, %(key)s, %(request)s)
        ON CONFLICT DO NOTHING RETURNING id, thread_id
    ) SELECT id, thread_id, {_DEFER}, {_DURABLY} FROM new
"""
_READ: Final = """
    SELECT id, r.graph, thread_id, r.owner, r.status, ended_at, since, outcome,
        t.owner AS thread_owner, standing
    FROM @runs r LEFT JOIN @threads t USING (thread_id) WHERE id = %(id)s
"""
# A run that is still `running` when it is started was not handed back, so its worker died. The
# count starts again whenever the thread has gained a checkpoint in between.
_START: Final = f"""
    UPDATE @runs r SET status = 'running', attempt = t.attempt, (crashes, progress) = (
        SELECT
            CASE WHEN found IS NULL THEN crashes WHEN found = progress THEN crashes + 1 ELSE 1 END,
            coalesce(found, progress)
        FROM (SELECT CASE WHEN r.status = 'running' AND r.attempt IS DISTINCT FROM t.attempt THEN
            (SELECT count(*) FROM @rows WHERE thread_id = r.thread_id AND slot = 0) END
        ) AS checkpoints (found)
    )
    FROM {_EACH} WHERE r.id = t.id AND status IN ('queued', 'running')
        AND t.job_attempts = (
            SELECT attempts FROM procrastinate_jobs j WHERE j.id = t.job AND j.status = 'doing'
        )
    RETURNING t.attempt, thread_id, owner, crashes, cancelling, r.since, request, r.outcome,
        {_LAZILY}
"""
_DROP_JOB: Final = f"""
    SELECT procrastinate_finish_job_v1(j.id, 'succeeded', true) FROM {_OWN_JOB} AND NOT EXISTS (
        SELECT FROM @runs WHERE id = %(id)s AND status IN ('queued', 'running')
    ) FOR UPDATE
"""
# Were a crash of the server to undo this and spare the lease, the input could count twice.
_BEGIN: Final = f"""
    UPDATE @runs r SET since = t.since FROM {_EACH} WHERE r.id = t.id AND r.attempt = t.attempt
    RETURNING t.attempt, cancelling, {_DURABLY}
"""
_END: Final = f"""
    WITH ended AS (
        UPDATE @runs r SET status = t.ending, outcome = decode(t.outcome, 'hex'), attempt = NULL,
            crashes = 0, wake_at = CASE WHEN cancelling THEN 0 ELSE 1 END * t.wake_at,
            request = CASE WHEN t.ending = 'sleeping' THEN request END,
            ended_at = CASE WHEN t.ending <> 'sleeping' THEN {_NOW} END
        FROM {_EACH} WHERE r.id = t.id AND r.attempt = t.attempt
        RETURNING r.id, t.attempt, thread_id, job, has_written
    ), overtaken AS (
        UPDATE @runs SET status = 'interrupted', wake_at = NULL, request = NULL, ended_at = {_NOW}
        WHERE thread_id = ANY (ARRAY(SELECT thread_id FROM ended WHERE has_written))
            AND ended_at IS NULL AND wake_at IS NOT NULL
        RETURNING id, attempt
    ), jobs AS (
        DELETE FROM procrastinate_jobs WHERE id = ANY (ARRAY(SELECT job FROM ended))
    ) SELECT attempt, {_ANNOUNCE}
    FROM (SELECT id, attempt FROM ended UNION ALL TABLE overtaken) AS changed
"""
_STEP_DOWN: Final = f"UPDATE @runs SET status = %(status)s, attempt = NULL WHERE {_OWN_RUN}"
_REQUEUE: Final = f"""
    SELECT procrastinate_retry_job_v2(j.id, now() + %(delay)s * interval '1 s', NULL, NULL, NULL)
    FROM {_OWN_JOB} FOR UPDATE
"""
_CANCEL_UNBEGUN: Final = f"""
    WITH ended AS (
        UPDATE @runs SET status = 'cancelled', cancelling = true, attempt = NULL, request = NULL,
            ended_at = {_NOW}
        WHERE id = %(id)s AND ended_at IS NULL AND since IS NULL RETURNING id, thread_id
    ), job AS (
        DELETE FROM procrastinate_jobs j USING ended
        WHERE lock = 'stepwell:' || thread_id AND j.status IN ('todo', 'doing')
            AND args ->> 'run_id' = ended.id
    ) SELECT {_ANNOUNCE} FROM ended
"""
_CANCEL: Final = f"""
    UPDATE @runs SET cancelling = true, wake_at = 0 * wake_at
    WHERE id = %(id)s AND ended_at IS NULL RETURNING pg_notify('{CANCEL_CHANNEL}', '')
"""
_WAKE: Final = f"""
    WITH woken AS (
        UPDATE @runs SET status = 'queued', wake_at = NULL WHERE id = ANY (ARRAY(
            SELECT id FROM @runs WHERE wake_at <= date_part('epoch', now()) AND graph = %(graph)s
            LIMIT %(limit)s FOR UPDATE SKIP LOCKED
        )) RETURNING id, thread_id
    ) SELECT {_DEFER} FROM woken
"""
# The key stands for one deadline, so that a waking that fails is not tried over and over.
_DUE_THREADS: Final = """
    SELECT thread_id, owner, wake_at, due.key FROM @threads t,
        sha256(float8send(updated_at) || convert_to(thread_id, 'UTF8')) AS due (key)
    WHERE wake_at <= date_part('epoch', now()) AND graph = %(graph)s
        AND status IN ('sleeping', 'interrupted')
        AND NOT EXISTS (SELECT FROM @runs WHERE thread_id = t.thread_id AND ended_at IS NULL)
        AND NOT EXISTS (SELECT FROM @runs WHERE key = due.key)
    ORDER BY wake_at LIMIT %(limit)s
"""
_EXPIRE: Final = """
    DELETE FROM @runs WHERE id = ANY (ARRAY(
        SELECT id FROM @runs WHERE graph = %(graph)s AND ended_at < %(before)s LIMIT 1000
    )) RETURNING id
"""


class Runs:
    """The runs in one saver's database."""

    def __init__(self, backend: SqlBackend) -> None:
        backend.setup()
        _tables.set_up(backend.database)
        self.database, self.sealer = backend.database, backend.sealer
        self.listener = Listener(backend.database)

    def query(self, sql: str, /, **params: Any) -> list[dict[str, Any]]:
        return _tables.query(self.database, sql, params)

    def seal(self, run_id: str, purpose: str, parts: Any) -> bytes:
        return self.sealer.seal(pack(parts), run_blobs.context(run_id, purpose))

    def unseal(self, run_id: str, purpose: str, blob: bytes) -> Any:
        return unpack(self.sealer.unseal(blob, run_blobs.context(run_id, purpose)))

    # For callers

    def add(self, run_id: str, graph: str, request: Any, **place: Any) -> tuple[str, str]:
        """The id and thread of the new run, or of the one that already has `place["key"]`."""
        sealed = self.seal(run_id, "request", request)
        params = {"id": run_id, "graph": graph, "queue": queue_of(graph), **place}
        find = "SELECT id, thread_id FROM @runs WHERE id = %(id)s OR key = %(key)s"
        while not (
            found := self.query(_ADD, request=sealed, **params) or self.query(find, **params)
        ):
            pass  # The run that had the key was deleted between the two.
        return found[0]["id"], found[0]["thread_id"]

    def read(self, run_id: str) -> RunRow:
        """A run, and how its thread stood at the same moment."""
        if not (found := self.query(_READ, id=run_id)):
            raise no_such_run(run_id)
        *facts, ended_at, since, outcome, owner, standing = found[0].values()
        return RunRow._make(
            (
                *facts,
                ended_at is not None,
                since,
                self.outcome(run_id, outcome),
                Standing.unseal(self.sealer, facts[2], owner, standing) if standing else Standing(),
            )
        )

    def outcome(self, run_id: str, blob: bytes | None) -> Outcome | None:
        if blob is None:
            return None
        stored = Outcome(*self.unseal(run_id, "outcome", blob))
        return stored._replace(questions=[Question(*asked) for asked in stored.questions])

    def standing(self, thread_id: str) -> Standing:
        sql = "SELECT owner, standing FROM @threads WHERE thread_id = ? AND standing IS NOT NULL"
        found = self.database.query(sql, (thread_id,))
        return Standing.unseal(self.sealer, thread_id, *found[0]) if found else Standing()

    def cancel(self, run_id: str) -> bool:
        return bool(self.query(_CANCEL_UNBEGUN, id=run_id) or self.query(_CANCEL, id=run_id))

    # For workers

    def start(self, turns: Sequence[Turn]) -> list[Started | None]:
        """Shut out every earlier attempt. None if there is nothing for this one to do."""
        found = self._for_each(_START, [(turn, {}) for turn in turns])
        return [Started._make(map(row.get, Started._fields)) if row else None for row in found]

    def begin(self, turns: Sequence[tuple[Turn, str | None]]) -> list[bool | None]:
        """Note `since`. Whether each run is to be cancelled, or None if its turn is over."""
        found = self._for_each(_BEGIN, [(turn, {"since": since}) for turn, since in turns])
        return [row["cancelling"] if row else None for row in found]

    def end(self, turns: Sequence[tuple[Turn, Outcome, bool]]) -> list[Any]:
        """A run that has written to its thread, as the flag says, ends any that sleeps there."""
        return self._for_each(_END, [(each[0], self._ending(*each)) for each in turns])

    def _ending(self, turn: Turn, outcome: Outcome, has_written: bool) -> dict[str, Any]:
        status, checkpoint_id, finished, questions, error = outcome
        error = error and error.encode(errors="backslashreplace").decode()
        parts = [status, checkpoint_id, finished, [[*asked] for asked in questions], error]
        deadlines = [asked.deadline for asked in questions if asked.deadline is not None]
        return {
            "ending": status,
            "outcome": self.seal(turn.id, "outcome", parts).hex(),
            "wake_at": min(deadlines) if status == "sleeping" else None,
            "has_written": has_written,
        }

    def _for_each(
        self, sql: str, turns: Sequence[tuple[Turn, dict[str, Any]]]
    ) -> list[dict[str, Any] | None]:
        each = json.dumps([turn._asdict() | facts for turn, facts in turns])
        found = {row["attempt"]: row for row in self.query(sql, each=each)}
        for turn, _ in turns:
            if turn.attempt not in found:  # If the run has been deleted, its job is still there.
                self.query(_DROP_JOB, **turn._asdict())
        return [found.get(turn.attempt) for turn, _ in turns]

    def hand_back(self, turn: Turn, delay: float, *, as_crash: bool = False) -> None:
        """Leave the run to whichever worker fetches its job after `delay` seconds."""
        self.query(_STEP_DOWN, status="running" if as_crash else "queued", **turn._asdict())
        self.requeue(turn.job, turn.job_attempts, delay)

    def requeue(self, job: int, job_attempts: int, delay: float = 0.0) -> bool:
        return bool(self.query(_REQUEUE, job=job, job_attempts=job_attempts, delay=delay))

    def attempts(self, run_ids: list[str]) -> dict[str, bool]:
        """The attempts that count for these runs, and whether each is to be cancelled."""
        sql = "SELECT attempt, cancelling FROM @runs WHERE id = ANY (%(ids)s)"
        return {row["attempt"]: row["cancelling"] for row in self.query(sql, ids=run_ids)}

    def wake(self, graph: str, limit: int) -> None:
        """Queue the sleeping runs whose time is up."""
        self.query(_WAKE, graph=graph, queue=queue_of(graph), limit=limit)

    def due_threads(self, graph: str, limit: int) -> list[dict[str, Any]]:
        """Threads with a deadline that has passed, and no run that would see to it."""
        return self.query(_DUE_THREADS, graph=graph, limit=limit)

    def expire(self, graph: str, before: float) -> None:
        while self.query(_EXPIRE, graph=graph, before=before):
            pass


def no_such_run(run_id: str) -> RunNotFoundError:
    return RunNotFoundError(
        f"There is no run {run_id!r} of this graph: it was never submitted to this database, or it "
        "has been deleted with its thread or by retention."
    )


_opened: WeakKeyDictionary[SqlBackend, Runs] = WeakKeyDictionary()
_opening = threading.Lock()


def runs_of(graph: Any) -> Runs:
    """Creates the tables on first use."""
    backend = getattr(graph.checkpointer, "backend", None)
    if not (isinstance(backend, SqlBackend) and backend.database.dialect == "postgres"):
        has = "none" if backend is None else f"a {type(graph.checkpointer).__name__}"
        raise ValueError(
            f"Background runs need a PostgreSQL checkpointer, and graph {graph.name!r} has {has}. "
            "Use compile(checkpointer=PostgresSaver(...)), after pip install 'stepwell[workers]'."
        )
    if backend not in _opened:
        with _opening:
            if backend not in _opened:
                # Outside any transactional task, whose rollback would undo the set-up.
                _opened[backend] = Context().run(Runs, backend)
    return _opened[backend]
