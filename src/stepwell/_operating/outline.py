"""A namespace's checkpoints as a tree. No state is rebuilt, so the cost follows the rows alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from stepwell._codec import unpack
from stepwell._operating.reading import Json, NotFoundError, find_checkpoint, iso
from stepwell._storage.backend import Backend
from stepwell._storage.chains import SOURCE_MASK, SOURCES, Reader
from stepwell._storage.parts import unpack_records
from stepwell._storage.records import Checkpoint, TaskRecord

_PAGE: Final = 512
_WHOLE_ID: Final = 36

_Records = dict[str, TaskRecord]


def short_id(checkpoint_id: str) -> str:
    """The part of an id that changes fastest. Its dash tells it from a step number."""
    return checkpoint_id[9:18]


def outline(backend: Backend, thread_id: str, ns: str = "") -> Iterator[Json]:
    """Checkpoints, newest first, each with the `duration` of the step that made it."""
    child: Json | None = None
    results: _Records = {}
    for step, noted, parent_results in _read(backend, thread_id, ns):
        # Tasks run only from the newest checkpoint, so their results are in the very next one.
        follows = child is not None and child["parent_id"] == step["checkpoint_id"]
        records = noted | results if follows else noted
        statuses = {record.status for record in records.values()}
        step["outcome"] = next((s for s in ("failed", "paused") if s in statuses), None)
        step["asked"] = any(record.questions for record in noted.values())
        if child is not None:
            if follows and records and child["source"] == "loop":
                child["duration"] = max(record.duration for record in records.values())
            yield child
        child, results = step, parent_results
    if child is not None:
        yield child


def _read(backend: Backend, thread_id: str, ns: str) -> Iterator[tuple[Json, _Records, _Records]]:
    """Each checkpoint, the records in its notes, and those that its row holds for its parent."""
    before, limit = None, 64
    while rows := backend.page(thread_id, ns, before, limit):
        reader = Reader(rows)
        noted: _Records = {}
        for row in rows:
            if row.slot:
                noted = _accounts(unpack(row.data)[0]) | noted
                continue
            entry = reader.entry(row[:2])
            source = SOURCES[entry.flags & SOURCE_MASK]
            step = {
                "checkpoint_id": row.checkpoint_id,
                "parent_id": reader.parent_id(row[:2]),
                "step": entry.step,
                "source": source,
                "created_at": iso(entry.created),
                "written_by": entry.writers if source == "loop" else [],
                "duration": None,
                "next": [*{task if type(task) is str else task[0]: 0 for task in entry.tasks}],
            }
            yield step, noted, _accounts(entry.results)
            noted = {}
        before, limit = rows[-1].checkpoint_id, min(4 * limit, _PAGE)


def _accounts(packed: list[Any]) -> _Records:
    """The tasks' own records, less their writes and routes, which lean on the state."""
    bare = [
        [key, name, (), seconds, *rest[:1], *[()] * bool(rest), *rest[2:]]
        for key, name, _, seconds, *rest in packed
        if "/" not in key
    ]
    return unpack_records(bare, {})


def with_lanes(steps: Iterator[Json]) -> Iterator[Json]:
    """Lay the branches out in columns. The newest checkpoint's branch keeps column 0.

    Each step gains its `lane`, the lanes `above` that end in it, and those `passing` by.
    """
    awaited: list[str | None] = []
    for step in steps:
        here = step["checkpoint_id"]
        above = [lane for lane, wanted in enumerate(awaited) if wanted == here]
        passing = [lane for lane, wanted in enumerate(awaited) if wanted not in (here, None)]
        for lane in above:
            awaited[lane] = None
        if None not in awaited:
            awaited.append(None)
        lane = above[0] if above else awaited.index(None)
        awaited[lane] = step["parent_id"]
        step.update(lane=lane, above=above, passing=passing)
        yield step


def resolve(backend: Backend, thread_id: str, ns: str, reference: str | None) -> Checkpoint:
    """By its id, a part of its id, or its step number on the newest branch. None is the newest."""
    if reference is None or len(reference) >= _WHOLE_ID:
        return find_checkpoint(backend, thread_id, ns, reference)
    steps = outline(backend, thread_id, ns)
    if re.fullmatch("-?[0-9]+", reference):
        found = [*islice((step for step in _ancestry(steps) if step["step"] == int(reference)), 1)]
        what = f"step {reference} on its newest branch"
    else:
        found = [step for step in steps if reference in step["checkpoint_id"]]
        what = f"checkpoint {reference!r}"
    if len(found) > 1:
        raise ValueError(f"{len(found)} checkpoint ids contain {reference!r}; give more of the id.")
    if not found:
        raise NotFoundError(f"Thread {thread_id!r} has no {what}.")
    return find_checkpoint(backend, thread_id, ns, found[0]["checkpoint_id"])


def _ancestry(steps: Iterator[Json]) -> Iterator[Json]:
    wanted = ""
    for step in steps:
        if wanted in ("", step["checkpoint_id"]):
            wanted = step["parent_id"]
            yield step
