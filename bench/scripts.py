"""Groups whose measuring is done by the stand-alone scripts in this folder."""

import sys


def has_pgvector(server) -> bool:
    import psycopg

    with psycopg.connect(server.dsn) as connection:
        query = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        return connection.execute(query).fetchone() is not None


def store_table(server, full: bool) -> str:
    from bench import store

    backends = ["memory", "sqlite"]
    if server and has_pgvector(server):
        backends.append("postgres")
    else:
        print("No PostgreSQL with pgvector, so its Store rows are SKIPPED.", file=sys.stderr)
    rows = store.run(backends, store.SIZES if full else store.SIZES[:1], server and server.dsn)
    return "\n".join([store.HEADER, *map(store.describe, rows)])


SCRIPTS = {"store": store_table}
