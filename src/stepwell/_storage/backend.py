"""What the engine asks of a database: sealed rows of bytes, and one lease per thread.

A thread is an append-only log. A row is either a checkpoint (`slot == 0`) or a note on one: the
results, questions and answers of the tasks that run from it. Only the holder of the thread's lease
appends, and every append checks the lease's token in the same transaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from stepwell._storage.records import Question

Status = Literal["idle", "busy", "interrupted", "sleeping", "error", "crashed"]

ANYONE: Final[Any] = object()
"""In place of a `thread_owner`: the saver's own calls may reach every thread."""


class Row(NamedTuple):
    ns: str
    checkpoint_id: str
    slot: int
    """0 for the checkpoint itself; for a note, a tick of the thread's clock."""
    base_ns: str
    base_id: str
    """The checkpoint that this one's changes apply to, or "" for notes and whole states."""
    data: bytes


class Summary(NamedTuple):
    """Where a thread stands, kept beside its lease so that listing threads loads no state."""

    status: Status
    """`busy` while a run goes on. Busy with no live owner is shown as `crashed`."""
    graph: str
    next: tuple[str, ...] = ()
    questions: Sequence[Question] = ()
    error: str | None = None
    wake_at: float | None = None
    """The earliest deadline among the questions, in Unix seconds."""


@dataclass(slots=True, eq=False)
class Lease:
    """Ownership of one thread. The backend renews it until it is released."""

    thread_id: str
    token: int
    clock: int
    """The highest tick written to the thread before this lease."""
    summary: Summary | None
    """As the last commit left it; None for a thread with no commit."""
    recoveries: int = 0
    """Claims with `recovering` since the thread last ended a run, this one included."""


class Claim(NamedTuple):
    """Take a thread's lease, creating the thread if need be, and load its head. Never waits.

    Answered by `Granted` or `Busy`. Raises `ThreadAccessError` for the wrong owner. It need not be
    durable, since the first commit is. A thread released without any row leaves no trace.
    """

    thread_id: str
    owner: str | None = None
    known: int | None = None
    """The token of a lease whose final head the caller still has."""
    force: bool = False
    """Replace a live owner."""
    recovering: bool = False


class Granted(NamedTuple):
    lease: Lease
    rows: list[Row] | None
    """As `read(thread_id, "")` gives them; None if no lease was granted since `known`."""


class Busy(NamedTuple):
    summary: Summary | None


class Commit(NamedTuple):
    """Append rows durably and atomically, or raise `ThreadConflictError` if the lease is gone.

    Several commits of one lease may be under way at once, from parallel subgraphs and tasks.
    """

    lease: Lease
    rows: Sequence[Row]
    clock: int
    summary: Summary | None = None
    """None leaves it as it is."""
    metadata: dict[str, Any] | None = None
    """The caller's `config["metadata"]`, to merge into the thread's own."""
    release: bool = False
    """Give the lease up. It is no longer renewed or held even if this commit fails."""


class Backend(ABC):
    """Every method is safe to call from any thread.

    Reads raise `ThreadAccessError` unless `owner` is the thread's or `ANYONE`, and
    `CorruptDataError` rather than return a damaged row.
    """

    blocks: bool = True
    """False if no call ever waits, so that an event loop may call it directly."""

    @property
    @abstractmethod
    def identity(self) -> object:
        """Equal for backends that reach the same threads."""

    @abstractmethod
    def perform(self, request: Claim | Commit) -> Any:
        """Carry a request out. Requests that arrive together share one transaction."""

    @abstractmethod
    def submit(self, request: Claim | Commit, done: Callable[[Any, Exception | None], None]) -> None:
        """Like `perform` without waiting: `done(result, error)` is called from any thread."""

    @abstractmethod
    def read(
        self,
        thread_id: str,
        ns: str,
        checkpoint_id: str | None = None,
        *,
        up_to: str | None = None,
        owner: str | None = ANYONE,
    ) -> list[Row]:
        """One checkpoint, in one look-up: the given one, or the newest with an id <= `up_to`.

        The list holds its chain of bases from the whole state onwards, the checkpoint itself, its
        notes by slot, and, only if `checkpoint_id` was given, the namespace's next checkpoint row
        if there is one. It is empty if there is no such checkpoint.
        """

    @abstractmethod
    def page(
        self, thread_id: str, ns: str, before: str | None, limit: int, *, owner: str | None = ANYONE
    ) -> list[Row]:
        """The newest `limit` checkpoints with an id below `before`, and all their notes.

        Ordered by descending `(checkpoint_id, slot)`.
        """

    @abstractmethod
    def namespaces(self, thread_id: str) -> list[str]:
        """The thread's namespaces, sorted."""
