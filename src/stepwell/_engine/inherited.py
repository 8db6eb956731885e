"""What a task had under way before its thread was imported.

Questions, subgraphs and calls are named after the task that makes them. An imported task has them
under other names, so it is left a list of each kind, and takes them over in the order it reaches
them. Its tool calls share its lists, and run one at a time until all are taken.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from stepwell._storage.records import Answer, derive_task_id

if TYPE_CHECKING:
    from stepwell._engine.scope import Scope

Kind = Literal["question", "subgraph", "call"]

_taking = threading.Lock()


def bequest(task_id: str, names: Mapping[Kind, Sequence[tuple[str, bytes | None]]]) -> Answer:
    """A name that comes with an encoded value goes only to a tool call that asks exactly that."""
    from stepwell._codec import pack

    lists = {kind: [[name, value, None] for name, value in old] for kind, old in names.items()}
    return Answer(task_id, "inherited", pack(lists))


def _lists(scope: Scope) -> tuple[Scope, dict[str, list[list[Any]]]]:
    """The task that `scope` is part of, and what it inherited: `[name, value, taken by]`."""
    session = scope.run.session
    if not (session and session.answers):
        return scope, {}
    while outer := (scope.quiet and scope.caller) or (not scope.run.recorder and scope.run.parent):
        scope = outer
    if (entry := session.answers.get(scope.task_id)) is None:
        return scope, {}
    from stepwell._codec import unpack

    return scope, unpack(entry.value)


def has_untaken(scope: Scope) -> bool:
    return any(not taker for offers in _lists(scope)[1].values() for *_, taker in offers)


def take(scope: Scope, kind: Kind, own: str, asked: Any = None) -> str:
    """The old name of what would be named `own`, or else `own`."""
    if not _lists(scope)[1]:
        return own
    with _taking:
        heir, lists = _lists(scope)
        offers = lists.get(kind, [])
        for name, _, taker in offers:
            if taker == own:
                return str(name)
        free = [offer for offer in offers if not offer[2]]
        if not free:
            return own
        offer = next((offer for offer in free if offer[0] == own), free[0])
        if offer[1] is not None and scope.quiet:
            assert heir.run.recorder
            if heir.run.recorder.codec.encode(asked, "interrupt value") != offer[1]:
                return own
        offer[2] = own
        _save(heir, lists)
        return str(offer[0])


def _save(heir: Scope, lists: dict[str, list[list[Any]]]) -> None:
    """With the next commit, so that no result is ever saved without what it took."""
    from stepwell._codec import pack

    run = heir.run
    while run.parent:
        run = run.parent.run
    assert run.session and run.recorder and run.checkpoint
    entry = run.session.answers[heir.task_id] = Answer(heir.task_id, "inherited", pack(lists))
    run.session.hold(run.recorder.note(run.checkpoint, (), [entry]))


def place_call(call: Scope) -> None:
    """Give a `@task` called inside a tool the place that it had as a call of the tool's node."""
    assert call.caller
    if (path := take(call.caller, "call", call.path)) != call.path:
        call.path = path
        call._task_id = derive_task_id(_lists(call.caller)[0].task_id + path, 0)
