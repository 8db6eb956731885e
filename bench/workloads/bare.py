"""The least that durability costs: one small row per commit, straight through the driver."""

import sqlite3
from contextlib import closing

import psycopg


async def commits(rig, size):
    if rig.backend == "sqlite":
        connection, mark = sqlite3.connect(rig.place, isolation_level=None), "?"
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
        )
    else:
        connection, mark = psycopg.connect(rig.place, autocommit=True), "%s"
    with closing(connection):
        connection.execute("CREATE TABLE IF NOT EXISTS log (entry TEXT)")
        with rig.timed():
            for _ in range(size):
                connection.execute(f"INSERT INTO log VALUES ({mark})", ["x" * 100])
