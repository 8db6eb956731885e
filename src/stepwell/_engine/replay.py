"""Going back to a checkpoint inside a subgraph, at any depth."""

from __future__ import annotations

from functools import partial

from stepwell._engine import branching
from stepwell._engine.branching import Place, afresh, carried
from stepwell._engine.questions import open_questions
from stepwell._engine.recorder import Recorder
from stepwell._storage import history
from stepwell._storage.records import CUTS, PARENTS, Checkpoint


async def load_checkpoint(recorder: Recorder, ns: str, checkpoint_id: str) -> Checkpoint:
    session = recorder.session
    look_up = partial(history.load, ns=ns, checkpoint_id=str(checkpoint_id))
    if found := await session.read(recorder.run.driver, look_up):
        return found
    where = f" in namespace {ns!r}" if ns else ""
    raise ValueError(f"Thread {session.thread_id!r} has no checkpoint {checkpoint_id!r}{where}")


def replays(recorder: Recorder, head: Checkpoint, checkpoint_id: str) -> bool:
    """Whether the head's branch last left from that checkpoint, and now waits at a question.

    Callers replay with a checkpoint's config, and then answer with the same config.
    """
    cuts = recorder.codec.decode(head.values[CUTS]) if CUTS in head.values else ()
    return bool(cuts and cuts[-1][0] == checkpoint_id and open_questions(head))


async def fork_enclosing(
    recorder: Recorder, head: Checkpoint | None, ns: str, checkpoint_id: str, is_answer: bool
) -> None:
    """Fork every level down to the checkpoint, so that a plain resume of the root arrives there."""
    run, codec = recorder.run, recorder.codec
    inner = await load_checkpoint(recorder, ns, checkpoint_id)
    newest = await recorder.session.read(run.driver, partial(history.load, ns=ns))
    is_newest = bool(newest and newest.id == inner.id)
    parents: dict[str, str] = codec.decode(inner.values[PARENTS])
    levels = [await load_checkpoint(recorder, *level) for level in sorted(parents.items())]
    is_current = is_newest or (head and replays(recorder, head, levels[0].id))
    if head and is_answer and is_current and _still_waits(head, levels[0], ns):
        return branching.restore(recorder, head)
    forks: dict[str, str] = {}
    for level, below in zip(levels, [*levels[1:], inner], strict=True):
        places = _leading_to(level, below.ns, bool(head and head.id == level.id))
        if level.ns:
            values = level.values | {PARENTS: codec.encode(forks, "parents")}
            forks[level.ns] = branching.successor(recorder, level, "fork", values, places).id
        else:
            branching.restore(recorder, level)
            branching.cut_since(recorder, level.id)
            forks[""] = branching.branch_off(recorder, "fork", places).id
    has_run = bool(inner.records) and not any(task.id for task in inner.tasks)
    is_edit = is_newest and inner.source in ("update", "fork") and not has_run
    if not is_edit or ":" not in ns:
        values = inner.values | {PARENTS: codec.encode(forks, "parents")}
        places = carried(inner) if is_edit else afresh(inner)
        branching.successor(recorder, inner, "fork", values, places)
    recorder.is_fresh = False


def _index_of(level: Checkpoint, ns: str) -> int:
    """Of the task that called the subgraph in namespace `ns`."""
    name, _, task_id = ns.split("|")[len(level.ns.split("|")) if level.ns else 0].partition(":")
    for index, task in enumerate(level.tasks):
        if task.name == name and task_id in ("", level.task_id(index)):
            return index
    raise ValueError(f"Checkpoint {level.id!r} has no task that leads to namespace {ns!r}")


def _still_waits(head: Checkpoint, root: Checkpoint, ns: str) -> bool:
    task_id = root.task_id(_index_of(root, ns))
    return any(head.task_id(index) == task_id for index in range(len(head.tasks)))


def _leading_to(level: Checkpoint, ns: str, keeps_siblings: bool) -> list[Place]:
    """The calling task starts again under its old id. In a step that had ended, the rest rerun."""
    caller = _index_of(level, ns)
    level.records.pop(str(caller), None)
    return [
        Place(task, index if keeps_siblings or index == caller else None)
        for index, task in enumerate(level.tasks)
    ]
