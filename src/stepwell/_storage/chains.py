"""Reading checkpoints back from rows.

A checkpoint row holds changes to its base. A *step* is based on the checkpoint before it. Any
other row is an *anchor*: a whole state, a row based in another namespace, or a *skip*, which is
based on the previous anchor and so takes a run of steps out of every later chain. A chain is
therefore some anchors and then a short run of steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Final, NamedTuple

from stepwell._codec import unpack
from stepwell._storage.backend import Row
from stepwell._storage.changes import HEADER, Patch, apply_all
from stepwell._storage.parts import Values, unpack_answers, unpack_records, unpack_tasks
from stepwell._storage.records import Checkpoint, Mark, Source, TaskRecord
from stepwell.errors import CorruptDataError

Address = tuple[str, str]
"""A namespace and a checkpoint id."""

SOURCES: Final[tuple[Source, ...]] = ("loop", "input", "update", "fork")
SOURCE_MASK: Final = 3
BLANK: Final = 4
STEP: Final = 8

_RUN_MEMORY: Final = 16 << 20
_MALFORMED: Final = (ValueError, TypeError, LookupError, AttributeError, OverflowError)


class Entry(NamedTuple):
    """The fields of a checkpoint row, in their stored order."""

    flags: int
    step: int
    created: float
    parent: str | bool | None
    """True if it is the row's base."""
    writers: list[str]
    tasks: list[Any]
    changes: dict[str, bytes | Patch | None]
    """For each changed key its value, a patch, or None if it is gone."""
    borrowed: list[str] | None
    """Keys whose change ends with the base's input for that key, which is not repeated."""
    results: list[Any]


class Chain(NamedTuple):
    """What it costs to read a checkpoint, and what the next row may be based on."""

    size: int
    """Bytes in the rows, back to the whole state or the edge of the namespace."""
    steps: int
    """Rows since the anchor."""
    anchor_id: str
    anchor_values: Values
    anchor_size: int
    skips: int
    tasks: list[Any]
    """The checkpoint's packed tasks if it is an input, for the next row to borrow from."""


def input_body(tasks: list[Any], key: str) -> bytes | None:
    """What an input checkpoint's row spells out for `key`, less the header."""
    if tasks and type(tasks[0]) is not str:
        for name, data in tasks[0][1] or ():
            if name == key and type(data) is bytes:
                return data[HEADER:]
    return None


class MissingRowError(CorruptDataError):
    """A chain leads to a row that the reader was not given."""


class Reader:
    """Rebuilds checkpoints from a set of rows. Asking for them newest first is cheapest."""

    def __init__(self, rows: Iterable[Row] = (), *, many: bool = False) -> None:
        self.rows: dict[Address, Row] = {}
        self._notes: dict[Address, dict[int, Row]] = {}
        self._entries: dict[Address, Entry] = {}
        self._many = many
        self._run: dict[Address, tuple[Values, Chain]] = {}
        """One anchor and steps that follow it, already rebuilt."""
        self._latest: Values = {}
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            address = row[:2]
            if row.slot:
                self._notes.setdefault(address, {})[row.slot] = row
            elif self.rows.get(address) != row:
                self.rows[address] = row
                self._entries.pop(address, None)

    def forget_rows(self) -> None:
        self.rows, self._notes, self._entries = {}, {}, {}

    def checkpoint(self, address: Address) -> Checkpoint:
        """The checkpoint with its notes, but without the results that the next row holds."""
        try:
            values, chain = self._rebuild(address)
            flags, step, created, _, writers, tasks, _, _, _ = self.entry(address)
            checkpoint = Checkpoint(
                *address,
                self.parent_id(address),
                step,
                SOURCES[flags & SOURCE_MASK],
                created,
                values,
                unpack_tasks(tasks, values),
                writers,
                bool(flags & BLANK),
                {},
                {},
                {},
                chain,
            )
            if notes := self._notes.get(address):
                for slot in sorted(notes):
                    records, answers, *marks = unpack(notes[slot].data)
                    checkpoint.records.update(unpack_records(records, values))
                    checkpoint.answers.update(unpack_answers(answers))
                    for mark in marks:
                        checkpoint.marks[mark[0]] = Mark(*mark)
        except _MALFORMED as error:
            raise _corrupt(address, error) from error
        self._latest = values
        return checkpoint

    def results(self, address: Address, values: Values | None = None) -> dict[str, TaskRecord]:
        """The records of its parent's tasks that a row holds. `values` are the row's, if known."""
        packed = self.entry(address).results
        try:
            if packed and values is None:
                # A row whose chain is not its parent's spells its results out.
                with suppress(MissingRowError):
                    values = self._rebuild(address)[0]
            return unpack_records(packed, values or {})
        except _MALFORMED as error:
            raise _corrupt(address, error) from error

    def parent_id(self, address: Address) -> str | None:
        parent = self.entry(address).parent
        return self.rows[address].base_id if parent is True else parent or None

    def entry(self, address: Address) -> Entry:
        entry = self._entries.get(address)
        if entry is None:
            try:
                fields = unpack(self.rows[address].data)
                flags, step, created, parent, writers, tasks, changes, _, results = fields
                if not (
                    type(flags) is type(step) is int
                    and type(created) in (float, int)
                    and (parent is True or parent is None or type(parent) is str)
                    and type(writers) is type(tasks) is type(results) is list
                    and type(changes) is dict
                ):
                    raise TypeError("a field has the wrong type")
            except (CorruptDataError, *_MALFORMED) as error:
                raise _corrupt(address, error) from error
            entry = self._entries[address] = tuple.__new__(Entry, fields)
        return entry

    def _rebuild(self, address: Address) -> tuple[Values, Chain]:
        steps: list[Address] = []
        while address not in self._run and self.entry(address).flags & STEP:
            steps.insert(0, address)
            address = self._base(address, len(steps))
        if address not in self._run:
            self._run = {address: self._rebuild_anchor(address)}
        values, chain = self._run[address]
        if not steps:
            return values, chain
        # In a walk the steps before this one are wanted next, so keep each if there is room.
        room = _RUN_MEMORY // (len(self._run) + len(steps))
        if self._many and self._bound(values, steps) < room:
            for step in steps:
                values, chain = self._run[step] = self._advance(values, chain, [step])
            return values, chain
        return self._advance(values, chain, steps)

    def _bound(self, values: Values, steps: list[Address]) -> int:
        """No state along `steps` is much larger than this."""
        return sum(map(len, values.values())) + sum(len(self.rows[step].data) for step in steps)

    def _advance(self, values: Values, chain: Chain, steps: list[Address]) -> tuple[Values, Chain]:
        size = chain.size
        for step in steps:
            size += len(self.rows[step].data)
        fields = (size, chain.steps + len(steps), *chain[2:6], self._input(steps[-1]))
        return self._apply(values, steps), tuple.__new__(Chain, fields)

    def _rebuild_anchor(self, address: Address) -> tuple[Values, Chain]:
        links = [address]
        while self.rows[links[-1]].base_id:
            links.append(self._base(links[-1], len(links)))
        values = self._apply({}, links[::-1])
        own = [len(self.rows[link].data) for link in links if link[0] == address[0]]
        size, skips = sum(own), len(own) - 1
        return values, Chain(size, 0, address[1], values, size, skips, self._input(address))

    def _base(self, address: Address, depth: int) -> Address:
        row = self.rows[address]
        base = row.base_ns, row.base_id
        if base not in self.rows:
            raise MissingRowError(f"{_name(address)} is based on {base[1]!r}, which is missing")
        if depth > len(self.rows):
            raise ValueError("its bases form a cycle")
        return base

    def _input(self, address: Address) -> list[Any]:
        entry = self.entry(address)
        return entry.tasks if SOURCES[entry.flags & SOURCE_MASK] == "input" else []

    def _apply(self, values: Values, links: Sequence[Address]) -> Values:
        """`values` after the changes of each row in turn."""
        values, latest = values.copy(), self._latest
        patches: dict[str, list[Patch]] = {}
        for link in links:
            entry = self.entry(link)
            changes = self._unborrowed(link) if entry.borrowed else entry.changes
            for key, change in changes.items():
                if type(change) is list:
                    patches.setdefault(key, []).append(change)
                    continue
                patches.pop(key, None)
                if change is None:
                    del values[key]
                elif type(change) is bytes:
                    values[key] = latest[key] if latest.get(key) == change else change
                else:
                    raise TypeError("a change has the wrong type")
        for key, pending in patches.items():
            value = apply_all(values[key], pending)
            # One object for equal bytes lets callers skip decoding a key that did not change.
            values[key] = latest[key] if latest.get(key) == value else value
        return values

    def _unborrowed(self, address: Address) -> dict[str, Any]:
        entry = self.entry(address)
        tasks = self._input(self._base(address, 0))
        changes: dict[str, Any] = entry.changes.copy()
        for key in entry.borrowed or ():
            change, body = entry.changes[key], input_body(tasks, key)
            if change is None or body is None:
                raise ValueError("it borrows from an input that is not there")
            if isinstance(change, bytes):
                changes[key] = change + body
            else:
                changes[key] = [*change[:-1], change[-1] + body]
        return changes


def _name(address: Address) -> str:
    ns, checkpoint_id = address
    return f"Checkpoint {checkpoint_id!r}" + (f" of namespace {ns!r}" if ns else "")


def _corrupt(address: Address, error: Exception) -> CorruptDataError:
    return CorruptDataError(f"{_name(address)} cannot be read from its rows: {error!r}")
