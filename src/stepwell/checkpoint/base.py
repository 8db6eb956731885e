"""What every saver offers. Each method has an async form whose name starts with `a`."""

from __future__ import annotations

import builtins
import heapq
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, Generic, Literal, NoReturn, Self, TypeVar, get_args

from stepwell._codec import Codec
from stepwell._storage import history, offload, records, upkeep
from stepwell._storage.backend import (
    ANYONE,
    Backend,
    Status,
    ThreadFilter,
    ThreadRecord,
    encode_metadata,
)
from stepwell._storage.offload import async_iterable, awaitable
from stepwell._values import Config, Limits, Seconds, in_seconds
from stepwell.checkpoint._views import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    PendingWrite,
    ThreadInfo,
    show_checkpoint,
    show_metadata,
    show_thread,
)
from stepwell.errors import ThreadBusyError

__all__ = [
    "BaseCheckpointSaver",
    "ChannelVersions",
    "Checkpoint",
    "CheckpointMetadata",
    "CheckpointTuple",
    "Limits",
    "PendingWrite",
    "ThreadInfo",
    "get_checkpoint_id",
]

V = TypeVar("V")

_WRITE_METHODS = ("put", "put_writes", "aput", "aput_writes")
_OWN_SAVERS = "Use stepwell's InMemorySaver, SqliteSaver or PostgresSaver"


def get_checkpoint_id(config: Config) -> str | None:
    checkpoint_id: str | None = config.get("configurable", {}).get("checkpoint_id")
    return checkpoint_id


def _thread_name(thread_id: object) -> str:
    if thread_id is None or thread_id == "":
        raise ValueError("A thread_id is needed, and it cannot be None or empty.")
    return str(thread_id)


class BaseCheckpointSaver(Generic[V]):
    """Keeps a graph's threads. Graphs write to it; callers read, list and clean up."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        for name in _WRITE_METHODS:
            if getattr(cls, name) is not getattr(BaseCheckpointSaver, name):
                raise TypeError(
                    f"{cls.__name__} defines {name}(), which stepwell would never call: it does "
                    f"not support third-party savers. {_OWN_SAVERS}."
                )
        return super().__new__(cls)

    def __init__(
        self, backend: Backend | None = None, *, limits: Limits | None = None, serde: None = None
    ) -> None:
        if serde is not None:
            raise TypeError(
                "stepwell has one exact encoding and takes no serde. Use stepwell.register_type "
                "for your own types, and encryption_key= for encryption."
            )
        if backend is None:
            raise TypeError(f"{type(self).__name__} has nowhere to keep threads. {_OWN_SAVERS}.")
        self.backend = backend
        self.limits = limits or Limits()
        self._codec = Codec(self.limits)

    # Reading

    def get_tuple(self, config: Config) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or else the thread's newest."""
        place = config.get("configurable", {})
        thread_id, ns = _thread_name(place.get("thread_id")), place.get("checkpoint_ns") or ""
        stored = history.load(self.backend, thread_id, ns, get_checkpoint_id(config) or None)
        return None if stored is None else show_checkpoint(thread_id, stored, self._codec)

    def get(self, config: Config) -> Checkpoint | None:
        """Like `get_tuple`, giving the checkpoint alone."""
        found = self.get_tuple(config)
        return None if found is None else found.checkpoint

    def list(
        self,
        config: Config | None,
        *,
        filter: Mapping[str, Any] | None = None,
        before: Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, lazily and newest first: of one thread, or with `None` of each in turn."""
        place = (config or {}).get("configurable", {})
        thread_ids: Iterable[str]
        if "thread_id" in place:
            thread_ids = [_thread_name(place["thread_id"])]
        else:
            thread_ids = (thread.thread_id for thread in self._listed(ThreadFilter(), 100))
        below = get_checkpoint_id(before) if before else None
        found = (
            show_checkpoint(thread_id, stored, self._codec)
            for thread_id in thread_ids
            for stored in self._walk(thread_id, place, below)
            if not filter or filter.items() <= show_metadata(stored, self._codec).items()
        )
        return islice(found, limit)

    def _walk(
        self, thread_id: str, place: Config, before: str | None
    ) -> Iterable[records.Checkpoint]:
        ns = place.get("checkpoint_ns")
        spaces = self.backend.namespaces(thread_id) if ns is None else [ns]
        if only := place.get("checkpoint_id"):
            named = (history.load(self.backend, thread_id, space, only) for space in spaces)
            return (each for each in named if each and (before is None or each.id < before))
        walks = (history.walk(self.backend, thread_id, space, before=before) for space in spaces)
        return heapq.merge(*walks, key=lambda stored: stored.id, reverse=True)

    def threads(
        self,
        *,
        status: Status | Collection[Status] | None = None,
        metadata: Mapping[str, Any] | None = None,
        owner: str | None = None,
        graph: str | None = None,
        search: str | None = None,
        updated_before: datetime | None = None,
        after: tuple[float, str] | None = None,
        limit: int | None = None,
    ) -> Iterator[ThreadInfo]:
        """Threads, most recently updated first, without loading their states.

        `search` is text that the thread id contains. `after` is the `cursor` of the last thread of
        the page before.
        """
        statuses = [status] if isinstance(status, str) else status
        if unknown := set(statuses or ()) - set(get_args(Status)):
            raise ValueError(f"Unknown status {unknown.pop()!r}; choose from {get_args(Status)}.")
        where = ThreadFilter(
            statuses,
            graph,
            ANYONE if owner is None else str(owner),
            encode_metadata(metadata or {}),
            None if updated_before is None else updated_before.timestamp(),
            search=search,
            after=None if after is None else (after[0], after[1]),
        )
        found = islice(self._listed(where, min(limit or 100, 1000)), limit)
        return (show_thread(thread, self._codec) for thread in found)

    def _listed(self, where: ThreadFilter, first_page: int) -> Iterator[ThreadRecord]:
        self.backend.check_imported()
        yield from self.backend.threads(where, first_page)

    # Cleaning up

    def delete_thread(self, thread_id: str) -> None:
        """Erase a thread. A run that is under way on it stops at its next commit."""
        name = _thread_name(thread_id)
        if not self.backend.delete([name]):
            self.backend.namespaces(name)  # Raises if the thread lives on in LangGraph's tables.

    def delete_owner(self, owner: str) -> int:
        """Erase every thread of a `thread_owner`, and count them."""
        if owner is None or owner == "":
            raise ValueError("delete_owner needs an owner.")
        self.backend.delete_runs(str(owner))
        return upkeep.delete(self.backend, self.backend.owned_by(str(owner)))

    def expire(self, older_than: Seconds, *, include_unfinished: bool = False) -> int:
        """Erase the idle threads not updated for `older_than`, and count them.

        `include_unfinished` adds paused, failed and crashed ones. A live run is always spared.
        """
        if (age := in_seconds(older_than)) < 0:
            raise ValueError("older_than cannot be negative.")
        statuses: builtins.list[Status] | None = None if include_unfinished else ["idle"]
        where = ThreadFilter(statuses, updated_before=self.backend.now() - age)
        return upkeep.expire(self.backend, where)

    def prune(
        self,
        thread_ids: Iterable[str],
        *,
        strategy: Literal["keep_latest", "delete"] = "keep_latest",
        keep_last: int = 1,
    ) -> builtins.list[str]:
        """Drop all but the newest `keep_last` checkpoints of each thread, or delete the threads.

        Returns the ids of the threads left as they were because a run had them.
        """
        if isinstance(thread_ids, str):
            raise TypeError("prune takes a list of thread ids, not one string.")
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"Unknown strategy {strategy!r}; use 'keep_latest' or 'delete'.")
        if keep_last < 1:
            raise ValueError("keep_last must be at least 1; strategy='delete' keeps nothing.")
        names = [_thread_name(thread_id) for thread_id in thread_ids]
        if strategy == "delete":
            upkeep.delete(self.backend, names)
            return []
        return [name for name in names if not upkeep.prune(self.backend, name, keep_last)]

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Make a new thread with the history, open questions, metadata and owner of another."""
        source, target = _thread_name(source_thread_id), _thread_name(target_thread_id)
        if len(target.encode(errors="replace")) > self.limits.thread_id_bytes:
            raise ValueError(f"A thread_id is limited to {self.limits.thread_id_bytes} bytes.")
        if not upkeep.copy(self.backend, source, target, self._codec.decode):
            raise ThreadBusyError(f"Thread {source!r} cannot be copied while a run has it.")

    # Opening and closing

    def setup(self) -> None:
        """Create or upgrade the tables. Optional: first use does the same. Safe to race."""
        self.backend.setup()

    async def asetup(self) -> None:
        await offload.call(self.backend, self.backend.setup)

    def close(self) -> None:
        """Close the connections that the saver opened."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def put(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported: only the holder of a thread's lease may write to it."""
        raise NotImplementedError(
            "stepwell's savers have no put() or put_writes(). Change a thread with "
            "graph.update_state(), or bring LangGraph's threads over with `stepwell import`."
        )

    put_writes = aput = aput_writes = put

    aget_tuple = awaitable(get_tuple)
    aget = awaitable(get)
    alist = async_iterable(list)
    athreads = async_iterable(threads)
    adelete_thread = awaitable(delete_thread)
    adelete_owner = awaitable(delete_owner)
    aexpire = awaitable(expire)
    aprune = awaitable(prune)
    acopy_thread = awaitable(copy_thread)
    aclose = awaitable(close)
