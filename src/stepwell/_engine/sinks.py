"""Where chunks go, and the shape that each kind of stream gives them."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Final

from stepwell._values import Interrupt
from stepwell.constants import INTERRUPT, START

if TYPE_CHECKING:
    from stepwell._engine.run import Run

MODES: Final = ("values", "updates", "checkpoints", "tasks", "debug", "messages", "custom", "tools")
READY: Final = object()
"""What a run yields, in place of a future, when its reader has chunks to take."""

_FROM_INSIDE_NODES = frozenset(("messages", "custom", "tools"))


class Sink:
    wake: Callable[[], None] | None = None

    def __init__(self, mode: str | Sequence[str], subgraphs: bool, version: str) -> None:
        self.modes = frozenset((mode,) if isinstance(mode, str) else mode)
        if unknown := self.modes.difference(MODES):
            raise ValueError(f"Unknown stream_mode {min(unknown)!r}; choose from {list(MODES)}")
        if version not in ("v1", "v2"):
            raise ValueError(f"version must be 'v1' or 'v2': {version!r}")
        self.subgraphs = subgraphs
        self.is_live = subgraphs or not self.modes.isdisjoint(_FROM_INSIDE_NODES)
        """Chunks may come while a node runs, so the node must not hold up the reader."""
        self.chunks: deque[Any] = deque()
        self._names_mode, self._is_v2 = not isinstance(mode, str), version == "v2"

    def put(
        self, run: Run, mode: str, payload: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        """Safe from any thread."""
        if self._is_v2:
            chunk = _part(run, mode, payload, interrupts)
        else:
            chunk = with_interrupts(run, payload, interrupts) if interrupts else payload
            if self.subgraphs:
                chunk = (path_of(run), mode, chunk) if self._names_mode else (path_of(run), chunk)
            elif self._names_mode:
                chunk = (mode, chunk)
        self.chunks.append(chunk)
        if wake := self.wake:
            wake()

    def narrowed(self, modes: frozenset[str]) -> Sink:
        """The same stream, for a run that may send it only some modes."""
        part = Sink(sorted(self.modes & modes), self.subgraphs, "v1")
        part.put = self.put  # type: ignore[method-assign]
        return part

    @types.coroutine
    def flush(self) -> Generator[Any, None, None]:
        if self.chunks:
            yield READY


class Printer(Sink):
    """For `print_mode` and `debug=True`."""

    def put(
        self, run: Run, mode: str, payload: Any, interrupts: Sequence[Interrupt[Any]] = ()
    ) -> None:
        where = f" \x1b[1m[graph={path_of(run)}]\x1b[0m" if self.subgraphs and run.ns else ""
        shown = with_interrupts(run, payload, interrupts) if interrupts else payload
        print(f"\x1b[1m[{mode}]\x1b[0m{where} {shown!r}")


def path_of(run: Run) -> tuple[str, ...]:
    return tuple(run.ns.split("|")) if run.ns else ()


def with_interrupts(run: Run, state: Any, interrupts: Any) -> dict[str, Any]:
    is_keyed = isinstance(state, dict) and run.plan.collect is None
    return {**state, INTERRUPT: interrupts} if is_keyed else {INTERRUPT: interrupts}


def _part(run: Run, mode: str, payload: Any, interrupts: Sequence[Interrupt[Any]]) -> Any:
    part = {"type": mode, "ns": path_of(run), "data": payload}
    coerce = run.plan.state.coerce
    if mode == "values":
        data = {} if interrupts and run.plan.collect else coerce(payload)
        part.update(data=data, interrupts=tuple(interrupts))
    elif mode == "checkpoints":
        part["data"] = {**payload, "values": _values_in(payload, coerce)}
    elif mode == "debug" and payload["type"] == "checkpoint":
        inner = payload["payload"]
        values = _values_in(inner, coerce)
        part["data"] = {**payload, "payload": {**inner, "values": values}}
    return part


def _values_in(checkpoint: dict[str, Any], coerce: Callable[[Any], Any]) -> Any:
    """An input checkpoint comes before the input is applied, so its class may not take it."""
    values = checkpoint["values"]
    if START in checkpoint["next"]:
        return values
    try:
        return coerce(values)
    except (TypeError, ValueError):
        return values
