"""Groups whose measuring is done by the stand-alone scripts in this folder."""

import subprocess
import sys
from pathlib import Path

# These print their own figures, which their own pages of the manual hold.
PRINTING = ("importing", "tools", "workers")


def run_script(name: str) -> bool:
    """Whether it succeeded."""
    script = Path(__file__).with_name(f"{name}.py")
    return subprocess.run([sys.executable, script], check=False).returncode == 0


def has_pgvector(server) -> bool:
    import psycopg

    with psycopg.connect(server.dsn) as connection:
        query = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
        return connection.execute(query).fetchone() is not None


def store_table(server) -> str:
    from bench import store

    backends = ["memory", "sqlite"]
    if server and has_pgvector(server):
        backends.append("postgres")
    else:
        print("No PostgreSQL with pgvector, so its Store rows are SKIPPED.", file=sys.stderr)
    rows = store.run(backends, store.SIZES, server and server.dsn)
    return "\n".join([store.HEADER, *map(store.describe, rows)])
