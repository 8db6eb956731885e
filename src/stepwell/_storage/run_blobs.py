"""The workers' table of runs, as far as key rotation and erasure have to reach it."""

from __future__ import annotations

from stepwell._storage.database import Database
from stepwell._storage.sealing import Sealer


def context(run_id: str, column: str) -> str:
    return f"\0run\0{run_id}\0{column}"


def _has_runs(database: Database) -> bool:
    return database.dialect == "postgres" and bool(database.columns("@runs"))


def erase(database: Database, condition: str, value: object) -> None:
    """A trigger erases a thread's runs with it, but a run may never have reached its thread."""
    if _has_runs(database):
        database.execute(f"DELETE FROM @runs WHERE {condition}", (value,))


def reseal(database: Database, sealer: Sealer) -> None:
    if not _has_runs(database):
        return
    for column in ("request", "outcome"):
        read = f"SELECT id, {column} FROM @runs WHERE id > ? AND {column} IS NOT NULL"
        write = f"UPDATE @runs SET {column} = ? WHERE id = ? AND {column} = ?"
        last = ""
        while page := database.query(f"{read} ORDER BY id LIMIT 200", (last,)):
            changes = []
            for last, old in page:
                bound = context(last, column)
                changes.append((sealer.seal(sealer.unseal(old, bound), bound), last, old))
            database.update_each(write, changes)
