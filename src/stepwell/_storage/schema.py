"""The saver's tables, as numbered migrations. Released ones never change: append a new one.

threads  one row a thread: its lease, its sealed standing, and copies of what listing filters by
rows     checkpoints and notes
tags     keyed digests of each thread's metadata entries
"""

from __future__ import annotations

from typing import Final

from stepwell._storage.database import Migrations

COMPONENT: Final = "saver"


def migrations(dialect: str) -> Migrations:
    postgres = dialect == "postgres"
    # Ids are compared by their bytes, whatever the database's language.
    name = 'TEXT COLLATE "C"' if postgres else "TEXT"
    clustered = "" if postgres else "WITHOUT ROWID"
    # Room in each page lets PostgreSQL rewrite a row without touching the indexes.
    roomy = "WITH (fillfactor = 70)" if postgres else ""
    first = [
        f"""CREATE TABLE @threads (
            thread_id {name} NOT NULL PRIMARY KEY,
            owner {name},
            token BIGINT NOT NULL,
            serial BIGINT NOT NULL,
            holder TEXT,
            lease_until DOUBLE PRECISION NOT NULL,
            recoveries INTEGER NOT NULL,
            status TEXT,
            graph TEXT,
            wake_at DOUBLE PRECISION,
            updated_at DOUBLE PRECISION,
            standing BYTEA
        ) {roomy}""",
        *(
            f"CREATE INDEX stepwell_threads_by_{title} ON @threads ({columns})"
            f" WHERE {columns.partition(',')[0]} IS NOT NULL"
            for title, columns in (
                ("status", "status, updated_at, thread_id"),
                ("owner", "owner, updated_at, thread_id"),
                ("wake", "wake_at"),
            )
        ),
        f"""CREATE TABLE @rows (
            thread_id {name} NOT NULL,
            ns {name} NOT NULL,
            checkpoint_id {name} NOT NULL,
            slot BIGINT NOT NULL,
            base_ns {name} NOT NULL,
            base_id {name} NOT NULL,
            data BYTEA NOT NULL,
            PRIMARY KEY (thread_id, ns, checkpoint_id, slot)
        )""",
        f"""CREATE TABLE @tags (
            thread_id {name} NOT NULL,
            tag BYTEA NOT NULL,
            PRIMARY KEY (thread_id, tag)
        ) {clustered}""",
        "CREATE INDEX stepwell_tags_by_tag ON @tags (tag)",
    ]
    return [[*first, *_POSTGRES_ONLY] if postgres else first]


# What `writes.apply` does statement by statement, as one call. A function keeps its plans even
# behind a pooler; they are made once, perhaps while the tables are empty, hence no table scans.
_APPLY: Final = """
CREATE FUNCTION @apply(changes json, new_rows json, payload bytea, me text, lease_seconds float8)
RETURNS TABLE (
    asked bigint, found_token bigint, found_owner text, found_holder text, expired boolean,
    found_recoveries integer, found_standing bytea, has_rows boolean
)
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
    c record;
    refused bigint[] = '{}';
    durable boolean = false;
    moment float8 = date_part('epoch', clock_timestamp());
BEGIN
    FOR c IN SELECT * FROM json_to_recordset(changes) AS x(
        thread_id text, token bigint,
        owner text, anyone boolean, stale bigint, recovering integer,
        serial bigint, next_serial bigint, at integer, size integer, release boolean,
        tries integer, status text, graph text, wake_at float8, tags text[]
    ) LOOP
        asked = c.token;
        IF c.serial IS NULL THEN
            INSERT INTO @threads AS t
            VALUES (c.thread_id, c.owner, c.token, 0, me, moment + lease_seconds, c.recovering)
            ON CONFLICT (thread_id) DO UPDATE SET
                owner = CASE WHEN t.standing IS NULL THEN c.owner ELSE t.owner END,
                token = c.token, serial = 0, holder = me, lease_until = moment + lease_seconds,
                recoveries = t.recoveries + c.recovering
            WHERE t.token <> c.token AND (t.holder IS NULL OR t.token = c.stale)
                AND (c.anyone OR t.standing IS NULL OR t.owner IS NOT DISTINCT FROM c.owner);
            RETURN QUERY SELECT c.token, token, owner COLLATE "default", holder,
                lease_until < moment, recoveries, standing,
                EXISTS (SELECT FROM @rows r WHERE r.thread_id = c.thread_id)
            FROM @threads WHERE thread_id = c.thread_id;
            CONTINUE;
        END IF;
        UPDATE @threads SET
            serial = c.next_serial,
            standing = substr(payload, c.at, c.size),
            lease_until = moment + lease_seconds,
            holder = CASE WHEN NOT c.release THEN holder END,
            recoveries = CASE WHEN c.release THEN c.tries ELSE recoveries END,
            status = coalesce(c.status, status),
            graph = coalesce(c.graph, graph),
            wake_at = CASE WHEN c.status IS NULL THEN wake_at ELSE c.wake_at END,
            updated_at = CASE WHEN c.status IS NULL THEN updated_at ELSE moment END
        WHERE thread_id = c.thread_id AND token = c.token AND serial = c.serial;
        IF NOT FOUND THEN
            refused = refused || c.token;
            RETURN NEXT;
            CONTINUE;
        END IF;
        durable = true;
        IF c.tags IS NOT NULL THEN
            DELETE FROM @tags WHERE thread_id = c.thread_id;
            INSERT INTO @tags SELECT c.thread_id, decode(unnest(c.tags), 'hex');
        END IF;
    END LOOP;
    IF NOT durable THEN
        PERFORM set_config('synchronous_commit', 'off', true);
        RETURN;
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    INSERT INTO @rows
    SELECT t, n, i, s, bn, bi, substr(payload, at, size) FROM json_to_recordset(new_rows)
        AS x(k bigint, t text, n text, i text, s bigint, bn text, bi text, at integer, size integer)
    WHERE k <> ALL (refused);
END
$body$
"""

_POSTGRES_ONLY: Final = (
    _APPLY,
    # SQLite merges the ranges of the status index instead, and so writes a page less.
    "CREATE INDEX stepwell_threads_by_time ON @threads (updated_at, thread_id)"
    " WHERE updated_at IS NOT NULL",
    # The default compression is slow enough to show in every large read. LZ4 is a build option.
    """DO $body$ BEGIN
        EXECUTE $sql$ ALTER TABLE @rows ALTER data SET COMPRESSION lz4 $sql$;
    EXCEPTION WHEN feature_not_supported OR syntax_error THEN
        ALTER TABLE @rows ALTER data SET STORAGE EXTERNAL;
    END $body$""",
)
