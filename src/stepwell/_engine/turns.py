"""Waiting for a thread that another run owns.

Between processes, waiting is polling. Within one, calls go in the order they came, only the first
in line asks the database, and a call that would wait for itself is told so.
"""

from __future__ import annotations

import os
import random
import threading
import time
from typing import TYPE_CHECKING, Final
from weakref import WeakValueDictionary

from stepwell._values import Config, in_seconds
from stepwell.errors import ThreadBusyError

if TYPE_CHECKING:
    from stepwell._engine.scope import Scope
    from stepwell._engine.session import Session

DEFAULT_WAIT_SECONDS: Final = 60.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.05

owners: WeakValueDictionary[tuple[object, str], Session] = WeakValueDictionary()
_lines: dict[tuple[object, str], list[Session]] = {}
_lining_up = threading.Lock()
_jitter = random.Random()


def _forget_all() -> None:
    global _lining_up
    _lining_up = threading.Lock()
    owners.clear()
    _lines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)


def strategy_in(configurable: Config) -> str:
    strategy = configurable.get("multitask_strategy") or "enqueue"
    if strategy not in ("enqueue", "reject", "interrupt"):
        raise ValueError(
            f"multitask_strategy must be 'enqueue', 'reject' or 'interrupt': {strategy!r}"
        )
    return strategy


def refuse_own_task(session: Session, caller: Scope | None) -> None:
    while caller:
        outer = caller.run.session
        if outer and outer.lease and outer.key == session.key:
            raise ThreadBusyError(
                f"Thread {session.thread_id!r} is owned by the run that node {caller.name!r} is "
                "part of, which could not take this change up. Return it from the node."
            )
        caller = caller.run.caller


async def take_turn(session: Session, configurable: Config, edit: bool) -> None:
    """Returns once the session has the lease."""
    strategy = strategy_in(configurable)
    with _lining_up:
        line = _lines.setdefault(session.key, [])
        line.append(session)
    try:
        if len(line) == 1 or strategy != "enqueue":
            await session.ask()
        if session.lease is None:
            patience = in_seconds(configurable.get("multitask_timeout", DEFAULT_WAIT_SECONDS))
            await _wait(session, line, 0 if strategy == "reject" else patience, edit)
    finally:
        with _lining_up:
            line.remove(session)
            if not line:
                _lines.pop(session.key, None)


async def _wait(session: Session, line: list[Session], patience: float, edit: bool) -> None:
    started = time.monotonic()
    session.seen_on_arrival = session.busy or await session.look()
    while session.lease is None:
        waited = time.monotonic() - started
        if await _displace_own_stream(session, waited, edit):
            session.seen_on_arrival = None
            await session.ask()
            continue
        if waited >= patience:
            still = f", still after {patience:g} s" if patience else ""
            raise ThreadBusyError(f"Another run owns thread {session.thread_id!r}{still}.")
        place = sum(not _holds_up(session, other) for other in line[: line.index(session)])
        pause = max(waited / 20 if place == 0 else 0, _SHORTEST_PAUSE * (1 + place))
        await session.driver.sleep(min(pause, _LONGEST_PAUSE) * _jitter.uniform(0.5, 1))
        if place == 0:
            await session.ask()


def _holds_up(session: Session, other: Session) -> bool:
    """Whether `session`, by waiting, blocks the event loop that `other` runs on."""
    is_same_thread = other.os_thread == session.os_thread
    return is_same_thread and other.driver.is_async and not session.driver.is_async


async def _displace_own_stream(session: Session, waited: float, edit: bool) -> bool:
    """If the owner can only go on when this very caller lets it, have it step aside."""
    owner = owners.get(session.key)
    if owner is None or owner.lease is None:
        return False
    if _holds_up(session, owner):
        raise ThreadBusyError(
            f"An async run on this event loop owns thread {session.thread_id!r}, and waiting for "
            "it here would block the loop. Use the async form of this call."
        )
    return bool(owner.pump and await owner.pump.step_aside(session.driver, waited, carry_on=edit))
