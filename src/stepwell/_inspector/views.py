"""What the page reads. Each answer is bounded, but for those that the user asks to see whole."""

from __future__ import annotations

from itertools import islice
from typing import Any, Final

from stepwell._codec import describe
from stepwell._operating import census, differences
from stepwell._operating.outline import outline, with_lanes
from stepwell._operating.reading import (
    Json,
    NotFoundError,
    find_checkpoint,
    find_thread,
    parent_of,
    show_checkpoint,
    show_tasks,
    show_thread,
    split,
    subgraphs_in,
)
from stepwell._operating.steering import Steering
from stepwell._storage.backend import ThreadFilter, ThreadRecord
from stepwell._storage.records import Checkpoint
from stepwell._storage.sql import SqlBackend

_PAGE: Final = 50
_LIST_TAIL: Final = 100
_MOST_CHANGES: Final = 500


class Views:
    def __init__(self, backend: SqlBackend, steering: Steering | None, title: str) -> None:
        self._backend, self._steering, self._title = backend, steering, title

    def overview(self) -> Json:
        return {
            "title": self._title,
            "graphs": list(self._steering.graphs) if self._steering else [],
            "counts": census.count_statuses(self._backend),
        }

    def threads(
        self, status: str = "", search: str = "", after: str = "", waiting: str = ""
    ) -> Json:
        """A page of threads. `next` is the `after` of the page that follows."""
        statuses: Any = ["interrupted", "error"] if waiting else [status] if status else None
        where = ThreadFilter(statuses, search=search or None, after=_cursor(after))
        found = self._backend.threads(where, _PAGE + 1)
        if waiting:  # One task may have failed while another asks.
            found = filter(_waits_for_someone, found)
        page = list(islice(found, _PAGE + 1))
        last = page[_PAGE - 1] if len(page) > _PAGE else None
        return {
            "threads": [show_thread(thread) for thread in page[:_PAGE]],
            "next": last and f"{last.updated_at!r} {last.thread_id}",
        }

    def thread(self, thread: str) -> Json:
        return show_thread(find_thread(self._backend, thread))

    def history(self, thread: str, ns: str = "", limit: str = "0") -> list[Json]:
        steps = with_lanes(outline(self._backend, thread, ns))
        return list(islice(steps, int(limit) or None))

    def shape(self, thread: str, ns: str = "") -> Json | None:
        found = find_thread(self._backend, thread)
        return self._steering.shape(found, ns) if self._steering else None

    def step(self, thread: str, ns: str = "", at: str = "") -> Json:
        checkpoint = find_checkpoint(self._backend, thread, ns, at or None)
        parent = parent_of(self._backend, thread, checkpoint)
        subgraphs = subgraphs_in(self._backend.namespaces(thread))
        ran = show_tasks(parent, subgraphs) if parent and checkpoint.source == "loop" else ()
        return {
            **show_checkpoint(checkpoint, subgraphs),
            "ran": list(ran),
            "state": [_key(key, data) for key, data in sorted(checkpoint.state().items())],
            "is_parent_pruned": bool(checkpoint.parent_id and not parent),
            **_changes(parent, checkpoint),
        }

    def value(self, thread: str, at: str, key: str, ns: str = "") -> Any:
        state = find_checkpoint(self._backend, thread, ns, at).state()
        if key not in state:
            raise NotFoundError(f"That checkpoint has no key {key!r}.")
        return describe(state[key])

    def compare(self, thread: str, left: str, right: str, ns: str = "") -> Json:
        old, new = (find_checkpoint(self._backend, thread, ns, at) for at in (left, right))
        before, after = old.state(), new.state()
        same = sorted(key for key in before if before[key] == after.get(key))
        return {"same": same, **_changes(old, new)}


def _key(key: str, data: bytes) -> Json:
    items = split(data) or []
    skipped = max(0, len(items) - _LIST_TAIL)
    value = list(map(describe, items[skipped:])) if skipped else describe(data)
    return {"key": key, "bytes": len(data), "value": value, "skipped": skipped}


def _changes(old: Checkpoint | None, new: Checkpoint) -> Json:
    found = list(differences.compare(old.state() if old else {}, new.state()))
    return {"changes": found[:_MOST_CHANGES], "change_count": len(found)}


def _waits_for_someone(thread: ThreadRecord) -> bool:
    return thread.status == "interrupted" or any(not q.is_sleep for q in thread.summary.questions)


def _cursor(after: str) -> tuple[float, str] | None:
    moment, _, thread_id = after.partition(" ")
    return (float(moment), thread_id) if after else None
