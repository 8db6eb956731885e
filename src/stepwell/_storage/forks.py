"""Starting afresh in the child of a `fork()`, which has none of the parent's threads."""

from __future__ import annotations

import os
from typing import Protocol
from weakref import WeakSet


class Resettable(Protocol):
    def reset_after_fork(self) -> None: ...


_watched: WeakSet[Resettable] = WeakSet()
reset_after_fork = _watched.add


def _reset_all() -> None:
    for each in list(_watched):
        each.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
