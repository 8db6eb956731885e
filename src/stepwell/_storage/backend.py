"""What the engine asks of a database: sealed rows of bytes, and one lease per thread.

A thread is an append-only log. A row is either a checkpoint (`slot == 0`) or a note on one: the
results, questions and answers of the tasks that run from it. Only the holder of the thread's lease
appends, and every append checks the lease's token in the same transaction.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Final, Literal, NamedTuple

from stepwell._storage.records import Question
from stepwell.errors import ThreadAccessError, ThreadConflictError

Status = Literal["idle", "busy", "interrupted", "sleeping", "error", "crashed"]

Done = Callable[[Any, Exception | None], None]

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
    failed_recoveries: int = 0
    """Claims with `recovering` that were never released, since the thread last ended a run."""


class Claim(NamedTuple):
    """Take a thread's lease, creating the thread if need be, and load its head. Never waits.

    Answered by `Granted` or `Busy`. Raises `ThreadAccessError` for the wrong owner. It need not be
    durable, since the first commit is. A thread released without any row leaves no trace.
    """

    thread_id: str
    owner: str | None = None
    """`ANYONE` takes any existing thread; one created that way has no owner."""
    known: int | None = None
    """The token of a lease whose final head the caller still has."""
    force: bool = False
    """Replace a live owner."""
    recovering: bool = False
    importing: bool = False
    """Create the thread although LangGraph's tables hold one of that id."""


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


class Transaction(NamedTuple):
    """An open database transaction that a task and its result share."""

    connection: Any
    """The driver's own: `sqlite3.Connection` or `psycopg.Connection`."""
    append: Callable[[Commit], None]
    """Add the task's result. Call it once, last; it is durable when the block ends."""


class ThreadRecord(NamedTuple):
    thread_id: str
    owner: str | None
    status: Status
    """As the summary has it, or `crashed`."""
    summary: Summary
    metadata: dict[str, bytes]
    updated_at: float


class ThreadFilter(NamedTuple):
    """Which threads to list. Every condition that is given must hold."""

    statuses: Collection[Status] | None = None
    graph: str | None = None
    owner: str | None = ANYONE
    metadata: Mapping[str, bytes] | None = None
    updated_before: float | None = None
    due_by: float | None = None
    """Only threads whose `wake_at` is this time or earlier."""
    search: str | None = None
    """Text that the thread id contains."""
    thread_id: str | None = None
    after: tuple[float, str] | None = None
    """The `(updated_at, thread_id)` of the last thread already seen."""

    def stored_statuses(self) -> list[str] | None:
        if self.statuses is None:
            return None
        return sorted({"busy" if status == "crashed" else status for status in self.statuses})


def check_owner(thread_id: str, actual: str | None, caller: str | None) -> None:
    if caller != actual and caller is not ANYONE:
        raise ThreadAccessError(
            f"Thread {thread_id!r} was created with no thread_owner, so it takes none."
            if actual is None
            else f"Thread {thread_id!r} belongs to another thread_owner."
        )


def check_name(name: str, kind: str) -> None:
    """Refuse, on every backend alike, text that PostgreSQL could not store."""
    if "\0" in name or not (name.isascii() or name.encode(errors="ignore").decode() == name):
        raise ValueError(f"A {kind} cannot contain NUL or a lone surrogate: {name!r}")


def lease_lost(thread_id: str) -> ThreadConflictError:
    return ThreadConflictError(
        f"This run no longer owns thread {thread_id!r}: another run took it over, or it was "
        "deleted. The run has stopped, and its last step was not saved."
    )


def shown_metadata(thread: ThreadRecord) -> dict[str, bytes]:
    """Without the entries that stepwell keeps for itself, which no caller can set."""
    return {key: data for key, data in thread.metadata.items() if not key.startswith("__")}


def encode_metadata(metadata: Mapping[str, Any]) -> dict[str, bytes]:
    from stepwell._codec import Codec  # Not needed by graphs that have no saver.

    codec = Codec()
    return {str(key): codec.encode(value, f"metadata[{key!r}]") for key, value in metadata.items()}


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
    def submit(self, request: Claim | Commit, done: Done) -> None:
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
    def is_unclaimed_since(self, thread_id: str, token: int, owner: str | None) -> bool:
        """Whether the thread is that owner's, and the lease with `token` was its last."""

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

    @abstractmethod
    def rows(self, thread_id: str) -> list[Row]:
        """All of a thread at one moment, ordered by `(ns, checkpoint_id, slot)`."""

    @abstractmethod
    def transaction(self, lease: Lease) -> AbstractContextManager[Transaction]:
        """A transaction that commits, fenced by the lease, if the block ends without an error.

        It blocks, so an event loop must not enter it. A Store in the same database joins it. Inside
        the block nothing else may be committed for this thread.
        """

    @abstractmethod
    def replace(self, commit: Commit) -> None:
        """Commit rows in place of all that the thread has. Its `updated_at` moves only if the
        commit has a summary."""

    @abstractmethod
    def delete(self, thread_ids: Sequence[str], *, idle_since: float | None = None) -> int:
        """Erase threads and count them. With `idle_since`, spare those that changed at or after
        that time or have a live owner."""

    def delete_runs(self, owner: str) -> None:  # noqa: B027
        """Erase an owner's submitted runs, those that still wait for a worker too."""

    @abstractmethod
    def thread_page(self, where: ThreadFilter, limit: int) -> list[ThreadRecord]:
        """Threads by descending `(updated_at, thread_id)`, not telling `busy` from `crashed`."""

    @abstractmethod
    def owned_by(self, owner: str) -> list[str]:
        """The ids of an owner's threads, with those that a run has claimed but not yet saved."""

    def check_imported(self) -> None:  # noqa: B027
        """Raise if the database has no thread but in LangGraph's tables."""

    def threads(self, where: ThreadFilter, first_page: int = 100) -> Iterator[ThreadRecord]:
        """Matching threads, most recently updated first. Holds no lock between items."""
        size = first_page
        while True:
            page = self.thread_page(where, size)
            yield from (t for t in page if where.statuses is None or t.status in where.statuses)
            if len(page) < size:
                return
            where = where._replace(after=(page[-1].updated_at, page[-1].thread_id))
            size = min(size * 4, 10_000)

    @abstractmethod
    def now(self) -> float:
        """The clock that `updated_at` is read from, in Unix seconds."""

    def setup(self) -> None:  # noqa: B027
        """Create or upgrade the tables now, rather than on first use."""

    def close(self) -> None:  # noqa: B027
        """Finish the writes under way and close the connections."""
