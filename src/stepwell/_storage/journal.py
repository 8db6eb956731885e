"""Checkpoints and notes as rows, such that both storage and reads stay linear.

A checkpoint is stored as changes to the one before it until that chain is too long or too heavy
for the state it yields. Then it skips back to the last anchor, which stores the net change of the
run once more; and once the anchors are too heavy as well, the state is written whole. So each
rewrite is paid for by the rows that it takes out of the chain. See docs/storage-format.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from stepwell._codec import pack
from stepwell._storage.backend import Row
from stepwell._storage.chains import BLANK, SOURCES, STEP, Chain, Reader, input_body
from stepwell._storage.changes import SMALL, diff
from stepwell._storage.parts import Packer, Values
from stepwell._storage.records import Answer, Checkpoint, Mark, TaskRecord

MAX_STEPS: Final = 32
"""The longest run of rows after an anchor."""
ROW_COST: Final = 2048
"""Fetching and parsing a row takes about as long as reading this many more bytes."""
_TINY: Final = 128
"""A state up to this size is hardly longer than the id of a base."""
_SLACK: Final = 4096
"""Bytes that any chain may hold, however small its state."""

_FLAGS: Final = {source: flag for flag, source in enumerate(SOURCES)}
_new: Final = tuple.__new__  # Skips the Python-level constructor of a named tuple.


def pack_checkpoint(
    checkpoint: Checkpoint, on: Checkpoint | None, results: Sequence[TaskRecord] = ()
) -> Row:
    """The row for `checkpoint`, and its `chain` set so that later rows can build on it.

    `on` is the packed or loaded checkpoint to store changes against, if any. `results` are the
    records of the parent's tasks that no note holds; their routes are not kept.
    """
    ns, values = checkpoint.ns, checkpoint.values
    flags = _FLAGS[checkpoint.source] | (BLANK if checkpoint.blank else 0)
    base_ns = base_id = ""
    changes: dict[str, Any] = values
    borrowed = None
    size = skips = 0
    worth = _worth(values)
    if on is not None and worth > _TINY:
        chain: Chain = on.chain
        if on.ns != ns:
            # The enclosing graph answers for its own chain. Counting it here would make every
            # call of a subgraph with a smaller state store that state again.
            base_ns, base_id, changes = on.ns, on.id, changed(on.values, values)
        elif chain.steps < MAX_STEPS and chain.size <= 2 * worth + _SLACK:
            flags |= STEP
            base_ns, base_id, changes = ns, on.id, changed(on.values, values)
            size = chain.size
            if chain.tasks:
                borrowed = _borrow(changes, chain.tasks)
        elif chain.anchor_size + ROW_COST * (chain.skips + 1) <= worth * 3 // 2:
            base_ns, base_id, changes = ns, chain.anchor_id, changed(chain.anchor_values, values)
            size, skips = chain.anchor_size, chain.skips + 1

    parent: Any = checkpoint.parent_id
    is_input = checkpoint.source == "input"
    packer = Packer(values, is_input)
    tasks = packer.tasks(checkpoint.tasks)
    if results:
        # Results are read with the parent, so they can lean only on a state that its rows yield.
        if base_id and on is not None and (on.id != parent or on.ns != ns):
            packer = Packer({})
        elif packer.cursors:
            packer = Packer(values)
    records = packer.records(results, with_routes=False)
    if base_id and base_id == parent:
        parent = True
    step, created, writers = checkpoint.step, checkpoint.created, checkpoint.writers
    data = pack([flags, step, created, parent, writers, tasks, changes, borrowed, records])

    size += len(data)
    lendable = tasks if is_input else []
    if flags & STEP:
        checkpoint.chain = _new(Chain, (size, chain.steps + 1, *chain[2:6], lendable))
    else:
        checkpoint.chain = _new(Chain, (size, 0, checkpoint.id, values, size, skips, lendable))
    return _new(Row, (ns, checkpoint.id, 0, base_ns, base_id, data))


def pack_note(
    checkpoint: Checkpoint,
    slot: int,
    records: Sequence[TaskRecord],
    answers: Sequence[Answer] = (),
    marks: Sequence[Mark] = (),
) -> Row:
    """A row that adds records, answers and marks to `checkpoint`. `slot` is at least 1."""
    packed = Packer(checkpoint.values).records(records, with_routes=True)
    data = pack([packed, [*map(list, answers)], *map(list, marks)])
    return _new(Row, (checkpoint.ns, checkpoint.id, slot, "", "", data))


def unpack(rows: Sequence[Row], ns: str, checkpoint_id: str | None = None) -> Checkpoint | None:
    """The checkpoint that `Backend.read` gave these rows for, or None if it gave none."""
    if not rows:
        return None
    reader = Reader(rows)
    newest = max((address for address in reader.rows if address[0] == ns), default=None)
    address = newest if checkpoint_id is None else (ns, checkpoint_id)
    if newest is None or address is None or address not in reader.rows:
        return None
    checkpoint = reader.checkpoint(address)
    if newest != address and reader.parent_id(newest) == checkpoint.id:
        checkpoint.records.update(reader.results(newest))
    return checkpoint


def changed(old: Values, new: Values) -> dict[str, Any]:
    """For each key that differs: a patch, the new value, or None if it is gone."""
    changes: dict[str, Any] = {}
    added = 0
    for key, data in new.items():
        before = old.get(key)
        if before is None:
            changes[key] = data
            added += 1
        elif before != data:
            changes[key] = diff(before, data) or data
    if len(old) + added != len(new):
        changes.update((key, None) for key in old if key not in new)
    return changes


def _worth(values: Values) -> int:
    """About the size of a row that holds these values whole."""
    size = 0
    for key, data in values.items():
        size += len(key) + len(data) + 3
    return size


def _borrow(changes: dict[str, Any], input_tasks: list[Any]) -> list[str] | None:
    """Cut from the end of each change what the input row before it holds; name those keys."""
    borrowed = []
    for key, change in changes.items():
        tail = change[-1] if type(change) is list else change
        if tail is None or len(tail) <= SMALL:
            continue
        body = input_body(input_tasks, key)
        if body and tail.endswith(body):
            rest = tail[: -len(body)]
            changes[key] = [*change[:-1], rest] if type(change) is list else rest
            borrowed.append(key)
    return borrowed or None
