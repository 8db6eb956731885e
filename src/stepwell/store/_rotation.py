"""Seals every item again with the first of a Store's keys, beside live readers and writers."""

from __future__ import annotations

import struct
from functools import partial
from typing import TYPE_CHECKING

from stepwell.store._namespaces import seal_context
from stepwell.store._shelf import Record
from stepwell.store._sql import SqlShelf
from stepwell.store._sql_search import COLUMNS
from stepwell.store._sql_vectors import Address

if TYPE_CHECKING:
    from stepwell._storage.database import Session

_PAGE = f"""
    SELECT {COLUMNS}, expires, dims, vectors FROM @items AS item
    WHERE (ns, key) > (?, ?) ORDER BY ns, key LIMIT 200"""
_IN_PGVECTOR = """
    SELECT CAST(embedding AS real[]) FROM @item_vectors WHERE ns = ? AND key = ? AND updated = ?"""


def rotate(shelf: SqlShelf) -> int:
    shelf.setup()
    database = shelf.database
    has_pgvector = bool(database.columns("@item_vectors"))
    total, after = 0, (b"", b"")
    while done := database.transact(partial(_rotate_page, shelf, after, has_pgvector)):
        total, after = total + len(done), done[-1]
    if has_pgvector and shelf.sealer.encrypts:
        database.execute("TRUNCATE @item_vectors")  # They are in the sealed rows now.
    database.mark_key("store", shelf.sealer)
    database.scrub()
    return total


def _rotate_page(
    shelf: SqlShelf, after: Address, has_pgvector: bool, session: Session
) -> list[Address]:
    locking = " FOR UPDATE" if shelf.database.dialect == "postgres" else ""
    rows = session.query(_PAGE + locking, after)
    for row in rows:
        ns, key, record = row[0], row[1], shelf.record(row)
        record.stored = row[2]
        record.expires, dims, vectors = row[6:]
        if dims:
            record.vectors = shelf.sealer.unseal(vectors, seal_context("vectors", ns, key))
        elif has_pgvector:
            dims = _take_from_pgvector(session, (ns, key), record)
        shelf.rewrite(session, record, dims)
    return [row[:2] for row in rows]


def _take_from_pgvector(session: Session, address: Address, record: Record) -> int:
    dims = 0
    for (numbers,) in session.query(_IN_PGVECTOR, (*address, record.updated)):
        dims = len(numbers)
        record.vectors += struct.pack(f"<{dims}f", *numbers)
    return dims
