"""The table of runs and Procrastinate's tables, beside the saver's and on its connections."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from importlib import metadata
from typing import Any, Final

from stepwell._storage.database import Database
from stepwell.errors import StorageError

_PROCRASTINATE: Final = "3.12"
"""Its code works only with the tables of its own minor release."""
_SETUP_LOCK: Final = int.from_bytes(b"stepjobs")
_NAMES: Final = re.compile(r"@(?=[a-z])|(?<!['\w])procrastinate_")

_MIGRATIONS: Final = [
    [
        """CREATE TABLE @runs (
            id TEXT COLLATE "C" PRIMARY KEY,
            graph TEXT NOT NULL,
            thread_id TEXT COLLATE "C" NOT NULL,
            owner TEXT,
            key BYTEA,
            status TEXT NOT NULL DEFAULT 'queued',
            attempt TEXT,
            crashes INTEGER NOT NULL DEFAULT 0,
            progress BIGINT,
            cancelling BOOLEAN NOT NULL DEFAULT false,
            since TEXT,
            wake_at DOUBLE PRECISION,
            ended_at DOUBLE PRECISION,
            request BYTEA,
            outcome BYTEA
        ) WITH (fillfactor = 80)""",
        "CREATE UNIQUE INDEX stepwell_runs_by_key ON @runs (key) WHERE key IS NOT NULL",
        "CREATE INDEX stepwell_runs_by_thread ON @runs (thread_id, ended_at)",
        "CREATE INDEX stepwell_runs_by_wake ON @runs (wake_at) WHERE wake_at IS NOT NULL",
        "CREATE INDEX stepwell_runs_by_end ON @runs (graph, ended_at) WHERE ended_at IS NOT NULL",
        # A run that has not reached its thread yet is like a call that comes after the deletion.
        """CREATE FUNCTION @forget_runs() RETURNS trigger
        LANGUAGE plpgsql SET enable_seqscan = off AS $body$ BEGIN
            DELETE FROM @runs
            WHERE thread_id = OLD.thread_id AND (ended_at IS NOT NULL OR since IS NOT NULL);
            RETURN NULL;
        END $body$""",
        """CREATE TRIGGER stepwell_forget_runs AFTER DELETE ON @threads
        FOR EACH ROW WHEN (OLD.status IS NOT NULL) EXECUTE FUNCTION @forget_runs()""",
    ]
]

_QUEUE_VERSION: Final = "SELECT version FROM @versions WHERE component = 'queue'"
_JOBS_BESIDE_RUNS: Final = """
    SELECT FROM pg_class WHERE relname = 'procrastinate_jobs'
        AND relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = to_regclass(%s))
"""
_PIN_FUNCTIONS: Final = """
    DO $$ DECLARE each regprocedure; BEGIN
        FOR each IN SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
            WHERE nspname = current_schema() AND starts_with(proname, 'procrastinate_')
        LOOP EXECUTE format('ALTER FUNCTION %s SET search_path FROM CURRENT', each); END LOOP;
    END $$
"""


def _schema_of(session: Any) -> str:
    """Quoted and followed by a dot, or empty if the search path decides."""
    return str(session.prefix.removesuffix("stepwell_"))


@functools.lru_cache(maxsize=256)
def _qualified(sql: str, schema: str) -> bytes:
    prefix = schema.replace("%", "%%")
    return _NAMES.sub(lambda name: prefix + name[0].replace("@", "stepwell_"), sql).encode()


def query(database: Database, sql: str, params: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One statement with psycopg's `%(name)s` parameters. It may be run twice after an outage."""

    def run(session: Any) -> list[dict[str, Any]]:
        cursor = session.cursor_for(sql).execute(_qualified(sql, _schema_of(session)), params)
        result = cursor.pgresult
        names = [result.fname(column).decode() for column in range(result.nfields)]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []

    return database.run(database.writers, run)


def set_up(database: Database) -> None:
    """Idempotent and safe to race. The saver's own tables must exist."""
    database.migrate("workers", _MIGRATIONS)
    if not database.run(database.readers, _has_queue):
        database.transact(_create_queue, repeatable=True)


def require_procrastinate() -> None:
    way_out = "pip install 'stepwell[workers]'"
    try:
        installed = metadata.version("procrastinate")
    except metadata.PackageNotFoundError as missing:
        raise ImportError(f"Background runs need: {way_out}") from missing
    if not installed.startswith(f"{_PROCRASTINATE}."):
        raise ImportError(
            f"Background runs need Procrastinate {_PROCRASTINATE}, not {installed}: {way_out}"
        )


def _has_queue(session: Any) -> bool:
    return bool(session.query(_QUEUE_VERSION))


def _create_queue(session: Any) -> None:
    require_procrastinate()
    from procrastinate.schema import SchemaManager

    execute, schema = session.connection.execute, _schema_of(session)
    execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    execute(f"SELECT pg_advisory_xact_lock({_SETUP_LOCK})")
    if _has_queue(session):
        return
    if execute(_JOBS_BESIDE_RUNS, (f"{session.prefix}runs",)).rowcount:
        raise StorageError(
            "This schema holds another application's Procrastinate tables, whose workers would "
            "take the jobs of runs and fail them. Use PostgresSaver(..., schema=...) with another."
        )
    session.execute("INSERT INTO @versions (component, version) VALUES ('queue', 1)")
    if schema:
        execute("SELECT set_config('search_path', %s, true)", (schema[:-1],))
    execute(SchemaManager.get_schema())
    if schema:
        execute(_PIN_FUNCTIONS)
