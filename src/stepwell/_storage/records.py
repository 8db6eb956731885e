"""What a thread remembers, with every user value still encoded.

Tasks only ever run from the newest checkpoint of a namespace: running from an older one forks it
first. So the results of a checkpoint's tasks are in its notes, or in the very next checkpoint.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Final, Literal, NamedTuple

Parts = Sequence[tuple[str, bytes]]
"""A task's writes, or a payload split by key. Each part is stored as a change to the state key
of the same name where that is shorter, so passing the state around does not store it again."""

Source = Literal["input", "loop", "update", "fork"]

RESERVED: Final = "\0"
"""Starts the bookkeeping entries of `Checkpoint.values`. They seldom change, so they are stored
like state keys and cost nothing until they do."""

METADATA: Final = RESERVED + "metadata"
"""The caller's `config["metadata"]`."""
PARENTS: Final = RESERVED + "parents"
"""For a subgraph: the checkpoint id of each enclosing namespace."""
CALLER: Final = RESERVED + "caller"
"""For a subgraph that outlives its calls: which call this checkpoint belongs to."""
WAITING: Final = RESERVED + "waiting"
"""Joins that some of their sources have reached, and deferred nodes."""
CUTS: Final = RESERVED + "cuts"
"""Ranges of checkpoint ids that belong to other branches of the thread."""
VERSION: Final = RESERVED + "version"
"""The `compile(version=)` that wrote the state, if not 1."""
IMPORTED: Final = RESERVED + "imported"
"""What the source of an imported thread was like, and the thread's clock after the import."""

RETURN: Final = "__return__"
"""The one part of a `@task` call's result."""


class PendingTask(NamedTuple):
    name: str
    payload: Parts | None = None
    """The argument of a `Send`, or the input of `__start__`. None if the task reads the state."""
    id: str | None = None
    """Set only if carried over from another checkpoint; see `Checkpoint.task_id`."""
    timeout: tuple[float | None, float | None, str] | None = None
    by_goto: bool = False


class Question(NamedTuple):
    id: str
    value: bytes
    schema: bytes | None = None
    """The encoded JSON schema of the answer."""
    deadline: float | None = None
    is_sleep: bool = False


class Answer(NamedTuple):
    """Kept on the root checkpoint, however deep the question was asked. The last one counts."""

    question_id: str
    status: Literal["given", "expired", "withdrawn", "inherited"]
    """`inherited` is no answer, but what an imported task takes over. Its id is the task's."""
    value: bytes = b""


class TaskRecord(NamedTuple):
    """How far a task got. The last record with a key counts."""

    key: str
    """The task's index in `Checkpoint.tasks`; for a call made by it, `index/call/call...`."""
    name: str
    status: Literal["done", "paused", "failed"]
    writes: Parts = ()
    routes: Sequence[PendingTask] = ()
    """Where a finished task goes next, beyond its static edges. May be dropped once the next
    checkpoint exists."""
    questions: Sequence[Question] = ()
    """What a paused task asks; for a failed one, what it had last asked."""
    error: str | None = None
    traceback: str | None = None
    attempts: int = 1
    duration: float = 0.0
    handler: str | None = None
    """The error handler that took over from the node."""


class Mark(NamedTuple):
    """Left when a task starts a call, a subgraph or a question, so that a rerun can tell which."""

    key: str
    """That of the task's record, then the kind's initial and the position: `0/c3`."""
    kind: str
    name: str
    content: bytes
    """A digest of the name and the arguments. Empty for a question that goes by its order."""
    after: str
    """The mark before it in the same coroutine or thread, such as `c2`, then any failures seen."""
    is_direct: bool
    """Made by the task's function itself, not by a coroutine or thread that it started."""


@dataclass(slots=True, eq=False)
class Checkpoint:
    ns: str
    id: str
    parent_id: str | None
    step: int
    source: Source
    created: float
    values: dict[str, bytes]
    """Never changed once the checkpoint is packed."""
    tasks: Sequence[PendingTask]
    writers: Sequence[str] = ()
    """The nodes whose writes made this checkpoint."""
    blank: bool = False
    """The state is empty: the state keys in `values` are an enclosing graph's, kept only so that a
    subgraph's input can be stored as changes to them."""
    records: dict[str, TaskRecord] = field(default_factory=dict)
    answers: dict[str, Answer] = field(default_factory=dict)
    marks: dict[str, Mark] = field(default_factory=dict)
    chain: Any = None
    """The journal's account of the rows that this checkpoint is read from."""

    def copy(self) -> Checkpoint:
        """One that later notes leave as it is."""
        fixed = self.ns, self.id, self.parent_id, self.step, self.source, self.created, self.values
        noted = self.records.copy(), self.answers.copy(), self.marks.copy()
        return Checkpoint(*fixed, self.tasks, self.writers, self.blank, *noted, self.chain)

    def state(self) -> dict[str, bytes]:
        if self.blank:
            return {}
        return {key: data for key, data in self.values.items() if key[:1] != RESERVED}

    def task_id(self, index: int) -> str:
        return self.tasks[index].id or derive_task_id(self.id, index)


def digest(text: str) -> str:
    """32 hex digits that stand for `text`."""
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def derive_task_id(checkpoint_id: str, index: int) -> str:
    digits = digest(f"{checkpoint_id}/{index}")
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"
