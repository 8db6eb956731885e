"""Loading one checkpoint, or all of a namespace's, from a backend."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from stepwell._storage.backend import ANYONE, Backend
from stepwell._storage.chains import MissingRowError, Reader
from stepwell._storage.journal import unpack
from stepwell._storage.records import Checkpoint, TaskRecord

_FIRST_PAGE: Final = 16
_LONGEST_PAGE: Final = 512
_PAGE_BYTES: Final = 8 << 20


def load(
    backend: Backend,
    thread_id: str,
    ns: str,
    checkpoint_id: str | None = None,
    *,
    up_to: str | None = None,
    owner: str | None = ANYONE,
) -> Checkpoint | None:
    """The given checkpoint, or else the newest, or the newest with an id <= `up_to`."""
    rows = backend.read(thread_id, ns, checkpoint_id, up_to=up_to, owner=owner)
    return unpack(rows, ns, checkpoint_id)


def walk(
    backend: Backend,
    thread_id: str,
    ns: str,
    *,
    before: str | None = None,
    owner: str | None = ANYONE,
) -> Iterator[Checkpoint]:
    """The checkpoints with an id below `before`, newest first, fetched a page at a time."""
    reader = Reader(many=True)
    parent_id: str | None = None
    results: dict[str, TaskRecord] = {}  # Of the parent of the checkpoint last read.
    if before is not None:
        # The first checkpoint's results are in a row that the pages leave out.
        for row in backend.page(thread_id, ns, before, 1, owner=owner)[-1:]:
            if first := load(backend, thread_id, ns, row.checkpoint_id, owner=owner):
                parent_id, results = first.id, first.records
    limit = _FIRST_PAGE
    while True:
        rows = backend.page(thread_id, ns, before, limit, owner=owner)
        reader.forget_rows()
        reader.add(rows)
        addresses = list(reader.rows)
        for address in addresses:
            try:
                checkpoint = reader.checkpoint(address)
            except MissingRowError:
                chain = backend.read(thread_id, *address, owner=owner)
                if not chain:  # Pruned or deleted since the page was fetched.
                    continue
                reader.add(chain)
                checkpoint = reader.checkpoint(address)
            if checkpoint.id == parent_id:
                checkpoint.records.update(results)
            parent_id, results = checkpoint.parent_id, reader.results(address, checkpoint.values)
            yield checkpoint
        if len(addresses) < limit:
            return
        before = addresses[-1][1]
        fitting = limit * _PAGE_BYTES // sum(len(row.data) for row in rows)
        limit = max(1, min(32 * limit, _LONGEST_PAGE, fitting))
