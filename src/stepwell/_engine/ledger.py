"""Tells a rerun task which of its earlier calls, subgraphs and questions each new one is.

Order alone cannot: concurrent code reaches them in another order once results come back at once.
So each leaves a mark, and a later one takes the position of the mark with the same arguments.
Arguments may vary too, as a timestamp does, so failing that it takes the next mark that its own
coroutine or thread left. That is a guess, and is found out if the mark's real owner turns up.

A call that failed runs again, even if its caller caught the error. Should it now succeed, the task
is on a detour: what it does next need not be what it did in answer to the failure.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Final, Literal
from zlib import crc32

from stepwell._storage.records import Mark
from stepwell._values import Limits
from stepwell.errors import GraphChangedError, UnsavableValueError

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope

Kind = Literal["call", "subgraph", "question"]

_NO_GUESSING: Final = "exact"
_HASHED_WHOLE: Final = 1024
_CAUGHT: Final = "!"
"""In `Mark.after`, comes before each call whose failure the task had just seen: `c4!c2!c3`."""

_latest: ContextVar[list[Any] | None] = ContextVar("stepwell_latest_mark", default=None)
"""A ledger's token, and the last mark that this coroutine or thread took from it."""
_matching = threading.RLock()


def position_of(
    scope: Scope, kind: Kind, name: str, args: Iterable[Any], keywords: Mapping[str, Any] = {}
) -> int:
    """Of the task's next call, subgraph or question: the same each time the task runs."""
    keeper = scope
    while keeper.run.recorder is None and keeper.run.parent:
        keeper = keeper.run.parent
    if keeper.run.recorder is None or keeper.run.options.is_edit:
        if kind != "call" or not scope.may_be_retried:
            return scope.count(kind)
        keeper = scope
    before = _latest.get()
    latest: list[Any] = [None, ""]
    _latest.set(latest)
    # Other coroutines and threads have copies of the task's context, so they cannot set this in it.
    is_direct = (context := scope.context()) is not None and context.get(_latest) is latest
    is_by_order = is_direct and kind == "question"
    content = b"" if is_by_order else _fingerprint(keeper.run, name, args, keywords)
    with _matching:
        ledger = scope.ledger = scope.ledger or Ledger(scope, keeper)
        after = before[1] if before and before[0] is ledger.token else ""
        if scope.calls and scope.calls.failed:
            after += ledger.note_caught(scope.calls.caught(None if is_direct else after))
        if is_by_order and ledger.caught:
            content = _fingerprint(keeper.run, name, args, keywords)
        position = ledger.place(scope, Mark("", kind, name, content, after, is_direct))
    latest[:] = ledger.token, f"{kind[0]}{position}"
    return position


def _fingerprint(run: Run, name: str, args: Iterable[Any], keywords: Mapping[str, Any]) -> bytes:
    codec = run.recorder.codec if run.recorder else run.plan.codec(Limits())
    digest = blake2b(name.encode(errors="replace"), digest_size=8)
    for value in (*args, *keywords, *keywords.values()):
        try:
            data = codec.encode(value, "argument")
        except UnsavableValueError:
            data = type(value).__name__.encode()
        digest.update(data if len(data) < _HASHED_WHOLE else b"%d %d" % (len(data), crc32(data)))
    return digest.digest()


class Ledger:
    """The marks that earlier runs of one task left, and which of them this run has taken."""

    def __init__(self, scope: Scope, keeper: Scope) -> None:
        """`keeper` is the nearest task, this one or one around it, that has a checkpoint."""
        self.token = object()
        self._prefix = f"{scope.key}/" if keeper is scope else f"{keeper.key}/{scope.task_id}/"
        recorder, checkpoint = keeper.run.recorder, keeper.checkpoint
        self._unsaved = recorder.unsaved_marks if recorder else None
        self._marks = checkpoint.marks if checkpoint else keeper.run.calls_of_step().marks
        self._may_guess = self._prefix + _NO_GUESSING not in self._marks
        self._positions: dict[str, int] = {}
        self._untaken: dict[object, dict[str, Mark]] = {}
        """Each mark in every group that it can be looked up by."""
        self._direct_calls: list[Mark] = []
        """Last first."""
        self._guessed: dict[bytes, str | None] = {}
        """By content, with the mark's key if its call now holds a mix of two calls' work."""
        self.caught: set[str] = set()
        """The calls whose failure the task has seen and gone on from, in any of its runs."""
        self._is_on_detour = False
        for kind in ("call", "subgraph", "question") if self._marks else ():
            self._load(kind)
        self._direct_calls.reverse()

    def _load(self, kind: str) -> None:
        position = 0
        while mark := self._marks.get(f"{self._prefix}{kind[0]}{position}"):
            self._positions[mark.key] = position
            for group in _groups(mark):
                self._untaken.setdefault(group, {})[mark.key] = mark
            if mark.is_direct and kind == "call":
                self._direct_calls.append(mark)
            if _CAUGHT in mark.after:
                self.caught.update(_caught_before(mark))
            position += 1

    def note_caught(self, calls: list[str]) -> str:
        self.caught.update(calls)
        return "".join(_CAUGHT + call for call in calls)

    def place(self, scope: Scope, new: Mark) -> int:
        if self._positions and (old := self._match(scope, new)):
            for group in _groups(old):
                del self._untaken[group][old.key]
            # The result that is about to be saved under this mark will be the new call's.
            if old.name != new.name or (old.content != new.content and self._is_open(scope, old)):
                self._leave(new._replace(key=old.key))
            return self._positions[old.key]
        while True:
            position = scope.count(new.kind)
            if (key := f"{self._prefix}{new.kind[0]}{position}") not in self._positions:
                self._leave(Mark(key, *new[1:]))
                return position

    def _match(self, scope: Scope, new: Mark) -> Mark | None:
        if self.caught and not self._is_on_detour:
            self._is_on_detour = any(_has_finished(scope, call) for call in self.caught)
        if new.is_direct and new.kind == "call" and self._direct_calls and not self._is_on_detour:
            due = self._direct_calls.pop()
            # The code has changed. If that call had finished, recalling its result says so.
            if due.name != new.name and due.key in self._untaken["call", True]:
                return due
        is_by_order = new.is_direct and new.kind == "question"
        by_value = new.content and (self._is_on_detour or not is_by_order)
        if by_value and (equal := self._group((new.kind, new.content))):
            return next((mark for mark in equal if mark.after == new.after), next(iter(equal)))
        if not is_by_order and new.content in self._guessed:
            if mixed := self._guessed[new.content]:
                self._leave(Mark(mixed, new.kind, "", b"", "", False))
            self._leave(Mark(self._prefix + _NO_GUESSING, "", "", b"", "", False))
            raise GraphChangedError(
                f"{scope.name!r} makes its calls in another order than when it last ran, so a new "
                f"{new.kind} was taken for a saved one. Continue with invoke(None, config): they "
                "are then matched by their arguments alone."
            )
        if not (is_by_order or self._may_guess):
            return None
        # Asking again does less harm than acting on the answer to another question.
        return None if new.kind == "question" and _has_siblings(scope) else self._guess(scope, new)

    def _guess(self, scope: Scope, new: Mark) -> Mark | None:
        _, by_chain, by_order = _groups(new)
        groups = [by_order, by_chain] if new.is_direct and not self._is_on_detour else [by_chain]
        choices = (
            mark
            for group in groups
            for mark in self._group(group)
            if not (self.caught and any(_has_finished(scope, c) for c in _caught_before(mark)))
        )
        first = next(choices, None)
        if first and first.name != new.name:
            # A subgraph is named for its nodes, which a deploy may have changed.
            other = first if new.kind == "subgraph" else None
            first = next((mark for mark in choices if mark.name == new.name), other)
        if first and first.content:
            is_mixed = self._is_open(scope, first) and self._has_begun(scope, first)
            self._guessed[first.content] = first.key if is_mixed else None
        return first

    def _is_open(self, scope: Scope, mark: Mark) -> bool:
        return mark.kind == "call" and not _has_finished(scope, mark.key.rpartition("/")[2])

    def _has_begun(self, scope: Scope, call: Mark) -> bool:
        """Whether the call has left marks of its own."""
        inside = f"{scope.key}/{self._positions[call.key]}/"
        return any(f"{inside}{initial}0" in self._marks for initial in "csq")

    def _group(self, group: object) -> Iterable[Mark]:
        return self._untaken.get(group, {}).values()

    def _leave(self, mark: Mark) -> None:
        self._marks[mark.key] = mark
        if self._unsaved is not None:
            self._unsaved.append(mark)


def _has_finished(scope: Scope, call: str) -> bool:
    key, run = f"{scope.key}/{call[1:]}", scope.run
    if run.recorder and scope.checkpoint:
        record = scope.checkpoint.records.get(key)
        return record is not None and record.status == "done"
    return bool(run.unsaved_calls and key in run.unsaved_calls.results)


def _caught_before(mark: Mark) -> list[str]:
    return mark.after.split(_CAUGHT)[1:]


def _has_siblings(scope: Scope) -> bool:
    """Whether the caller may be one of several that run at once, not just a wrapped call."""
    awaited: Any = scope.entered_by
    if isinstance(awaited, int):
        return awaited != threading.get_ident()
    import asyncio

    while isinstance(inner := getattr(awaited, "_fut_waiter", None), asyncio.Task):
        awaited = inner
    if asyncio._get_running_loop() is awaited.get_loop():
        return asyncio.current_task() is not awaited
    return hasattr(inner, "_children")  # What `gather` gives.


def _groups(mark: Mark) -> tuple[object, ...]:
    after = mark.after.partition(_CAUGHT)[0]
    return (mark.kind, mark.content), (mark.kind, after), (mark.kind, mark.is_direct)
