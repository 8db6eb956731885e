"""The sealed columns of the workers' table of runs, which a key rotation has to reach."""

from __future__ import annotations

from stepwell._storage.database import Database
from stepwell._storage.sealing import Sealer


def context(run_id: str, column: str) -> str:
    return f"\0run\0{run_id}\0{column}"


def reseal(database: Database, sealer: Sealer) -> None:
    if database.dialect != "postgres" or not database.columns("@runs"):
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
