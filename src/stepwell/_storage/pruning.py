"""Which rows of a thread may go, and whether its rows are sound. Touches no database."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from stepwell._codec import Codec, pack
from stepwell._storage.backend import Row
from stepwell._storage.chains import STEP, Address, Reader
from stepwell._storage.journal import changed
from stepwell._storage.records import CUTS, Checkpoint, derive_task_id
from stepwell.errors import CorruptDataError


class Plan(NamedTuple):
    """To be applied in one transaction."""

    drop: list[Address]
    """Checkpoints to delete, with their notes."""
    rewrite: list[Row]
    """Replacements for kept checkpoint rows whose base is dropped."""


def plan(rows: Iterable[Row], keep_last: int = 1) -> Plan:
    """Keep the newest `keep_last` root checkpoints, and what subgraphs need to go on from them.

    `rows` are all of one thread's, in any order. Notes stay with their checkpoint, and with them
    its questions and answers.
    """
    if type(keep_last) is not int or keep_last < 1:
        raise ValueError(f"keep_last must be a whole number of at least 1, not {keep_last!r}")
    reader = Reader(rows, many=True)
    ids: dict[str, list[str]] = {}
    for ns, checkpoint_id in sorted(reader.rows):
        ids.setdefault(ns, []).append(checkpoint_id)
    kept = _Kept(reader, keep_last)
    for ns in sorted(ids, key=lambda ns: (ns.count("|"), ns)):  # Enclosing graphs first.
        kept.choose(ns, ids[ns])
    rewrite = [
        _rebased(reader, address, kept.addresses)
        for address in sorted(kept.addresses)
        if (row := reader.rows[address]).base_id and row[3:5] not in kept.addresses
    ]
    return Plan(sorted(reader.rows.keys() - kept.addresses), rewrite)


class _Kept:
    """The checkpoints chosen so far, and what they ask of the namespaces below them."""

    def __init__(self, reader: Reader, keep_last: int) -> None:
        self.reader, self.keep_last = reader, keep_last
        self.codec = Codec()
        self.addresses: set[Address] = set()
        self.task_ids: set[str] = set()
        self.moments: set[str] = set()
        """Ids as of which a subgraph may be read: kept root checkpoints, and ends of branches."""

    def choose(self, ns: str, ids: list[str]) -> None:
        # A namespace named after a task is needed as long as a kept checkpoint has the task.
        callers = [part.rpartition(":")[2] for part in ns.split("|") if ":" in part]
        if callers and callers[0] not in self.task_ids:
            return
        chosen = set(ids[-self.keep_last :])
        if ns:
            chosen.update(ids[at - 1] for end in self.moments if (at := bisect_right(ids, end)))
        for checkpoint_id in sorted(chosen, reverse=True):
            checkpoint = self.reader.checkpoint((ns, checkpoint_id))
            self.addresses.add((ns, checkpoint_id))
            self.task_ids.update(_callers_in(checkpoint))
            self.moments.update(_strings(self._reserved(checkpoint, CUTS)))
            if not ns:
                self.moments.add(checkpoint_id)

    def _reserved(self, checkpoint: Checkpoint, key: str) -> Any:
        data = checkpoint.values.get(key)
        return () if data is None else self.codec.decode(data)


def _callers_in(checkpoint: Checkpoint) -> Iterator[str]:
    """The ids of the tasks, and of the error handlers and tool calls that stand in for them."""
    yield from map(checkpoint.task_id, range(len(checkpoint.tasks)))
    keys = [f"{key}/handler" for key, record in checkpoint.records.items() if record.handler]
    keys += [key.rpartition("/")[0] for key in checkpoint.marks]
    for index, *parts in (key.split("/") for key in keys):
        task_id = checkpoint.task_id(int(index))
        for path in accumulate(f"/{part}" for part in parts):
            yield (task_id := derive_task_id(task_id + path, 0))


def _strings(nested: Any) -> Iterator[str]:
    if isinstance(nested, str):
        yield nested
    else:
        for item in nested or ():
            yield from _strings(item)


def _rebased(reader: Reader, address: Address, kept: set[Address]) -> Row:
    """The row again, as changes to the nearest kept checkpoint of its chain, or else whole."""
    checkpoint = reader.checkpoint(address)
    base = reader.rows[address][3:5]
    while base[1] and base not in kept:
        base = reader.rows[base][3:5]
    old = reader.checkpoint(base).values if base[1] else {}
    entry = reader.entry(address)
    entry = entry._replace(
        flags=entry.flags & ~STEP,
        parent=checkpoint.parent_id,
        changes=changed(old, checkpoint.values),
        borrowed=None,
    )
    return Row(*address, 0, *base, pack([*entry]))


def verify(rows: Iterable[Row]) -> list[str]:
    """What is wrong with a thread, given all its rows: nothing if every checkpoint reads back."""
    rows = list(rows)
    reader = Reader(rows, many=True)
    problems = [
        f"Note {row.slot} belongs to checkpoint {row.checkpoint_id!r}, which is missing"
        for row in rows
        if row[:2] not in reader.rows
    ]
    for address in sorted(reader.rows, reverse=True):
        try:
            reader.results(address, reader.checkpoint(address).values)
        except CorruptDataError as error:
            problems.append(str(error))
    return problems
