"""Taking a saved checkpoint up again, and branching off from it.

A task that is carried over to a new checkpoint keeps its id, and with it its subgraphs, finished
calls and questions. One that is not starts from nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from time import time
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from stepwell._engine import routing
from stepwell._engine.outcome import restore_outcome
from stepwell._engine.questions import open_questions, unsettled
from stepwell._engine.recorder import Recorder
from stepwell._engine.state import current_encoding, decode_state, merge
from stepwell._storage import history
from stepwell._storage.backend import ANYONE, Backend
from stepwell._storage.journal import pack_checkpoint
from stepwell._storage.records import (
    CUTS,
    METADATA,
    PARENTS,
    VERSION,
    WAITING,
    Answer,
    Checkpoint,
    Mark,
    PendingTask,
    Source,
    TaskRecord,
)

if TYPE_CHECKING:
    from stepwell._codec import Codec
    from stepwell._engine.plan import Pending, Plan, Values
    from stepwell._engine.run import Run

Cuts = Sequence[Sequence[str]]
Keyed = TypeVar("Keyed", TaskRecord, Mark)


def restore(recorder: Recorder, checkpoint: Checkpoint | None) -> None:
    """Load a checkpoint's state into the run. Its tasks are left alone."""
    run, codec, plan = recorder.run, recorder.codec, recorder.run.plan
    run.checkpoint = recorder.saved = checkpoint
    encoded = dict(current_encoding(plan, codec, checkpoint)) if checkpoint else {}
    run.values = decode_state(plan, codec, encoded, {}, recorder.trackers.load)
    if checkpoint:
        run.step = checkpoint.step + 1
    if WAITING in encoded:
        run.waiting = routing.load_waiting(plan, codec.decode(encoded[WAITING]))
    if CUTS in encoded and not run.ns:
        recorder.session.cuts = codec.decode(encoded[CUTS])
    if plan.version != 1:
        encoded[VERSION] = codec.encode(plan.version, "version")
    if run.parent:
        encoded[PARENTS] = codec.encode(run.parents, "parents")
    encoded.pop(METADATA, None)
    if run.metadata:
        encoded[METADATA] = codec.encode(run.metadata, "metadata")
    recorder.encoded = encoded


def restore_tasks(run: Run) -> None:
    checkpoint = run.checkpoint
    assert checkpoint and run.session
    run.tasks = [run.plan.restore(stored) for stored in checkpoint.tasks]
    run.finished = {
        index: restore_outcome(run, run.tasks[index], index, record)
        for index, record in finished_records(checkpoint)
    }
    if not run.ns:
        run.session.answers = dict(checkpoint.answers)
        run.session.deadlines = {
            question.id: (question.deadline, question.is_sleep)
            for question in unsettled(checkpoint)
            if question.deadline is not None
        }


def finished_records(checkpoint: Checkpoint) -> list[tuple[int, TaskRecord]]:
    return [
        (int(key), record)
        for key, record in checkpoint.records.items()
        if record.status == "done" and key.isdigit()
    ]


def folded(plan: Plan, codec: Codec, checkpoint: Checkpoint, values: Values) -> Values | None:
    """The state with what an unfinished step's finished tasks wrote; None if that cannot merge."""

    def in_order(finished: tuple[int, TaskRecord]) -> tuple[bool, str, int]:
        task = checkpoint.tasks[finished[0]]
        return task.payload is not None, task.name if task.payload is None else "", finished[0]

    writes = [
        (key, codec.decode(data))
        for _, record in sorted(finished_records(checkpoint), key=in_order)
        for key, data in record.writes
        if key in plan.channels
    ]
    try:
        merged = merge(plan, values, writes, trial=True, ends_step=False)
        if plan.validate:
            plan.validate(merged, writes)
    except Exception:
        return None
    return merged


def fold_finished(recorder: Recorder) -> bool:
    """Make the run's state what readers of its head are shown. Whether that changed it."""
    run = recorder.run
    if run.checkpoint is None or not finished_records(run.checkpoint):
        return False
    values = folded(run.plan, recorder.codec, run.checkpoint, run.values)
    if values is not None:
        recorder.accept(values, ())
    return values is not None


def cut_since(recorder: Recorder, checkpoint_id: str) -> None:
    """Mark all that the thread has gained since as another branch's.

    A subgraph that keeps state has one namespace for all branches, and skips what is marked.
    """
    session = recorder.session
    session.cuts = [*session.cuts, [checkpoint_id, session.new_id()]]
    recorder.encoded = recorder.encoded | {CUTS: recorder.codec.encode(session.cuts, "branches")}


def latest_on_branch(
    backend: Backend, thread_id: str, ns: str, cuts: Cuts, owner: str | None = ANYONE
) -> tuple[Checkpoint | None, bool]:
    """The namespace's last checkpoint outside `cuts`, and whether it is its very last."""
    up_to = None
    while found := history.load(backend, thread_id, ns, up_to=up_to, owner=owner):
        starts = [start for start, end in cuts if start < found.id <= end]
        if not starts:
            break
        up_to = min(starts)
    return found, up_to is None


class Place(NamedTuple):
    """A task of a new checkpoint, and its index in the old one if it is carried over."""

    task: PendingTask
    origin: int | None = None


def carried(checkpoint: Checkpoint) -> list[Place]:
    return [Place(task, index) for index, task in enumerate(checkpoint.tasks)]


def afresh(checkpoint: Checkpoint) -> list[Place]:
    return [Place(task) for task in checkpoint.tasks]


def with_more(places: Sequence[Place], extra: Sequence[Pending]) -> list[Place]:
    """A node that is due already is not added again."""
    result = list(places)
    due = {task.name for task, _ in places if task.payload is None}
    for pending in extra:
        if pending.is_send:
            result.append(Place(pending.stored))
        elif pending.node.name not in due:
            due.add(pending.node.name)
            result.append(Place(pending.stored))
    return result


def successor(
    recorder: Recorder,
    old: Checkpoint | None,
    source: Source,
    values: dict[str, bytes],
    places: Sequence[Place],
    results: Sequence[TaskRecord] = (),
    *,
    is_sibling: bool = False,
) -> Checkpoint:
    """Stage a checkpoint that follows `old`, in whichever namespace that is."""
    tasks = [
        task._replace(id=old.task_id(origin) if old and origin is not None else None)
        for task, origin in places
    ]
    checkpoint_id = recorder.session.new_id()
    if old is None:
        step = -1 if source == "input" else 0
        new = Checkpoint(recorder.run.ns, checkpoint_id, None, step, source, time(), values, tasks)
    else:
        parent_id = old.parent_id if is_sibling else old.id
        new = Checkpoint(
            old.ns,
            checkpoint_id,
            parent_id,
            old.step + 1,
            source,
            time(),
            values,
            tasks,
            old.writers,
        )
    recorder.staged.append(pack_checkpoint(new, old, results))
    moves = {str(origin): str(at) for at, (_, origin) in enumerate(places) if origin is not None}
    if old and moves:
        records, marks = _moved(old.records, moves), _moved(old.marks, moves)
        recorder.staged += recorder.note(new, records, list(old.answers.values()), marks)
        # Each question is answered on one branch, so those that move are closed where they were.
        moved = [Answer(question.id, "given") for question in open_questions(new)]
        recorder.staged += recorder.note(old, (), () if old.ns else moved)
    return new


def _moved(by_key: Mapping[str, Keyed], moves: Mapping[str, str]) -> list[Keyed]:
    found = []
    for key, item in by_key.items():
        index, slash, rest = key.partition("/")
        if index in moves:
            found.append(item._replace(key=moves[index] + slash + rest))
    return found


def branch_off(
    recorder: Recorder,
    source: Source,
    places: Sequence[Place],
    results: Sequence[TaskRecord] = (),
    *,
    is_sibling: bool = False,
) -> Checkpoint:
    """Move the run to a new checkpoint that holds its present state."""
    run = recorder.run
    new = successor(
        recorder, run.checkpoint, source, recorder.encoded, places, results, is_sibling=is_sibling
    )
    run.checkpoint = recorder.saved = new
    run.step = new.step + 1
    recorder.is_fresh = all(origin is None for _, origin in places)
    return new
