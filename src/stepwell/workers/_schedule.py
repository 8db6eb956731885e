"""Runs that are submitted by the clock."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from stepwell._engine.configs import merge_configs
from stepwell._values import Config

if TYPE_CHECKING:
    from stepwell.pregel import Pregel


@dataclass(frozen=True, eq=False)
class Schedule:
    """One run of `graph` at each time that `cron` names, in UTC, however many workers have it.

    `input` may be a function of that time. Each run gets a new thread, `name/time`, unless `config`
    names one.
    """

    name: str
    graph: Pregel
    cron: str
    """Five fields, or six with seconds last."""
    input: Any = field(repr=False)
    _: KW_ONLY
    config: Config | None = field(default=None, repr=False)
    context: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        try:
            from croniter import CroniterError, croniter  # type: ignore[import-untyped]
        except ImportError as missing:
            raise ImportError("Schedules need: pip install 'stepwell[workers]'") from missing

        if not (isinstance(self.name, str) and self.name.isprintable() and self.name):
            raise ValueError(f"A schedule's name must be printable text: {self.name!r}")
        try:
            croniter(self.cron).get_next()
        except CroniterError as error:
            raise ValueError(f"Schedule {self.name!r} cannot use {self.cron!r}: {error}") from None

    def submit(self, timestamp: int) -> None:
        """Submit the run that is due at that Unix time, unless that has been done."""
        due = datetime.fromtimestamp(timestamp, UTC)
        tick = f"{self.name}/{due:%Y-%m-%dT%H:%M:%SZ}"
        self.graph.submit(
            self.input(due) if callable(self.input) else self.input,
            merge_configs({"thread_id": tick}, self.config),
            context=self.context,
            idempotency_key=f"\0{tick}",
        )
