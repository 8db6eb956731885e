"""What a row of the benchmark is, and who competes in it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Contender(NamedTuple):
    name: str
    library: str
    delta: bool = False
    durability: str | None = None
    encrypted: bool = False
    profiled: bool = False


STEPWELL = Contender("stepwell", "stepwell")
ENCRYPTED = Contender("stepwell, encrypted", "stepwell", encrypted=True)
PROFILED = Contender("stepwell, profiled", "stepwell", profiled=True)
LANGGRAPH = Contender("LangGraph", "langgraph")
DELTA = Contender("LangGraph, DeltaChannel", "langgraph", delta=True)
COMMITTING = Contender('LangGraph, `durability="sync"`', "langgraph", durability="sync")
DBOS = Contender("DBOS", "dbos")
CORE = Contender("langchain-core alone", "core")
BARE = Contender("Bare commits", "bare")

ON_DISK = ("sqlite", "postgres")
BACKEND_NAMES = {
    "none": "no saver",
    "memory": "memory",
    "sqlite": "SQLite",
    "postgres": "PostgreSQL",
}


@dataclass(frozen=True)
class Case:
    """One workload at one size on one backend.

    `workload` is "module.function" in `bench.workloads`. `then` names a second function of that
    module, which a new process runs on the database that the first one left. `commits` is how many
    commits per unit of size it takes to save every step before the next begins.
    """

    title: str
    workload: str
    size: int
    backend: str = "none"
    options: dict[str, Any] = field(default_factory=dict)
    is_async: bool = False
    rivals: tuple[Contender, ...] = (LANGGRAPH,)
    commits: int = 0
    then: str | None = None

    @property
    def subject(self) -> str:
        return self.title.format(size=f"{self.size:,}")

    @property
    def label(self) -> str:
        return self.subject + (", async" if self.is_async else "")

    @property
    def name(self) -> str:
        return f"{self.label} ({BACKEND_NAMES[self.backend]})"

    @property
    def contenders(self) -> list[Contender]:
        on_disk = self.backend in ON_DISK
        left_out = {DBOS: not on_disk, COMMITTING: not on_disk, DELTA: self.backend == "none"}
        rivals = [rival for rival in self.rivals if not left_out.get(rival)]
        return [STEPWELL, *rivals, *([BARE] if on_disk and self.commits else [])]
