"""Every row of the benchmark, by group."""

# One line per row reads as a table.
# ruff: noqa: E501

from dataclasses import replace
from typing import NamedTuple

from bench.cases import COMMITTING, CORE, DBOS, DELTA, ENCRYPTED, LANGGRAPH, Case

ALL = "none memory sqlite postgres"
SAVED = "memory sqlite postgres"
WITH_DBOS = (LANGGRAPH, COMMITTING, DBOS)
WITH_DELTA = (LANGGRAPH, DELTA)
WITH_CORE = (LANGGRAPH, CORE)


def rows(
    title, workload, size, sync="", aio="", *, rivals=(LANGGRAPH,), commits=0, then=None, **options
):
    """A case for each backend named in `sync` and in `aio`. `options` go to the workload."""
    case = Case(title, workload, size, options=options, rivals=rivals, commits=commits, then=then)
    async_rivals = tuple(rival for rival in rivals if rival != DBOS)
    return [
        *(replace(case, backend=name) for name in sync.split()),
        *(replace(case, backend=name, is_async=True, rivals=async_rivals) for name in aio.split()),
    ]


def stream_rows(mode, sync, aio, **options):
    title = "Stream {size} steps: " + ", ".join([mode] if isinstance(mode, str) else mode)
    return rows(title, "graphs.stream", 300, sync, aio, commits=1, stream_mode=mode, **options)


# fmt: off
COMPARISONS = {
    "steps": [
        *rows("Loop of {size} steps", "graphs.steps", 500, ALL, ALL, rivals=WITH_DBOS, commits=1),
        *rows('Loop of {size} steps, `durability="async"`', "graphs.steps", 500, "sqlite", durability="async"),
        *rows('Loop of {size} steps, `durability="exit"`', "graphs.steps", 500, "sqlite", durability="exit"),
        *rows("{size} `Command`s, reading config and context", "graphs.commands", 500, "none memory"),
        *rows("{size} `Send`s", "graphs.sends", 500, ALL, "none sqlite"),
        *rows("4 branches and a join, {size} times", "graphs.branches", 100, "none sqlite", "none", commits=2),
        *rows("Subgraph in a subgraph, {size} times", "graphs.subgraphs", 50, SAVED, "memory", commits=2),
        *rows("{size} `@task`s in turn", "graphs.tasks", 300, ALL, "memory", rivals=WITH_DBOS, commits=1),
        *rows("{size} `@task`s at once", "graphs.tasks", 300, "memory sqlite", "memory", together=True),
    ],
    "streams": [
        *stream_rows("values", "none sqlite", "none"),
        *stream_rows("updates", "none memory", "none postgres"),
        *stream_rows("custom", "none", "none"),
        *stream_rows("tasks", "memory", "memory"),
        *stream_rows("checkpoints", "memory", "memory"),
        *stream_rows("debug", "memory", "memory"),
        *stream_rows(["values", "updates", "custom"], "memory", "memory", subgraphs=True, version="v2"),
    ],
    "calls": [
        *rows("Import, build and first run", "startup.first_run", 1, "none"),
        *rows("Compile 5 nodes, {size} times", "graphs.compiling", 100, "none", nodes=5),
        *rows("Compile 500 nodes", "graphs.compiling", 1, "none", nodes=500),
        *rows("{size} runs of 2 steps", "graphs.short_runs", 100, ALL, "none sqlite postgres", rivals=WITH_DBOS, commits=3),
        *rows("{size} runs of 5 steps at once", "graphs.concurrent_runs", 100, "", SAVED),
        *rows("Pause and resume {size} threads", "graphs.approvals", 50, SAVED, "sqlite", commits=5),
        *rows("{size} `update_state`s", "graphs.edits", 200, SAVED, commits=1),
        *rows("{size} `get_state`s", "graphs.reads", 500, SAVED, "sqlite postgres"),
        *rows("{size} `get_state`s in another process", "graphs.reads", 500, "sqlite postgres", then="reads_alone"),
        *rows("History of {size} steps", "graphs.history", 300, SAVED),
    ],
    "states": [
        *(case for kind in ("TypedDict", "dataclass", "pydantic")
          for case in rows(f"{kind} state, {{size}} steps", "states.schema", 300, "none memory", kind=kind)),
        *rows("200 keys of numbers, {size} steps", "states.wide", 100, "none memory sqlite", commits=1),
        *rows("200 keys of lists, {size} steps", "states.wide", 100, "memory sqlite", commits=1, containers=True),
        *rows("List growing to {size} lines", "states.growing_list", 500, SAVED, rivals=WITH_DELTA, commits=1),
        *rows("Dict growing to {size} records", "states.growing_dict", 500, SAVED, rivals=WITH_DELTA, commits=1),
        *rows("List growing to {size} models", "states.growing_models", 300, "memory sqlite", rivals=WITH_DELTA, commits=1),
        *rows("Unchanging 1 MB text, {size} steps", "states.unchanging", 100, SAVED, commits=1, kind=str),
        *rows("Unchanging 2,000 records, {size} steps", "states.unchanging", 100, SAVED, commits=1, kind=list),
        *rows("50 new records in each of {size} steps", "states.rewritten", 200, "memory sqlite", commits=1),
    ],
    "chats": [
        *rows("Chat of {size} messages", "chats.chat", 40, "memory sqlite", rivals=WITH_DELTA, commits=1),
        *rows("Chat of {size} messages", "chats.chat", 400, SAVED, "sqlite postgres", rivals=WITH_DELTA, commits=1),
        *rows("{size} messages through a window of 30", "chats.chat", 400, SAVED, rivals=WITH_DELTA, commits=1, window=30),
        *rows("{size} messages in 10 chats, taking turns", "chats.chat", 400, "sqlite", rivals=WITH_DELTA, commits=1, threads=10),
        *rows("A new process opens {size} messages", "chats.chat", 200, "sqlite postgres", rivals=WITH_DELTA, then="first_read"),
        *rows("History of {size} messages", "chats.history", 100, "sqlite postgres", rivals=WITH_DELTA),
    ],
    "langchain": [
        *rows("{size} steps, langchain-core imported", "agents.steps", 500, "none memory"),
        *rows("{size} steps with a callback handler", "agents.callbacks", 300, "none", "none", rivals=WITH_CORE),
        *rows("`astream_events` of {size} steps", "agents.events", 100, "", "none"),
        *rows("Stream {size} tokens", "agents.tokens", 2000, "none", "none sqlite", rivals=WITH_CORE),
        *rows("`ToolNode`, 1 call, {size} times", "agents.tool_node", 100, "none", "none", rivals=WITH_CORE, calls=1),
        *rows("`ToolNode`, 8 calls, {size} times", "agents.tool_node", 30, "none memory", "none", rivals=WITH_CORE, calls=8),
        *rows("`create_agent`, {size} runs of 5 tool turns", "agents.agent", 10, ALL, "none sqlite", rivals=WITH_CORE, commits=12, turns=5),
        *rows("`create_react_agent`, {size} runs of 5 tool turns", "agents.agent", 10, "none memory", rivals=WITH_CORE, turns=5, prebuilt=True),
    ],
}
# fmt: on

ENCRYPTION = rows(
    "Chat of {size} messages", "chats.chat", 400, "sqlite postgres", rivals=(ENCRYPTED,)
)


class Series(NamedTuple):
    """stepwell alone, at a hundredth of the case's size, a tenth, and all of it."""

    case: Case
    figures: dict[str, str]

    @property
    def cases(self) -> list[Case]:
        return [replace(self.case, size=self.case.size // part) for part in (100, 10, 1)]


def series(title, workload, size, backends, figures, aio="", **options):
    cases = rows(title, workload, size, backends, aio, rivals=(), **options)
    return [Series(case, figures) for case in cases]


COSTS = {"time": "time to write", "disk": "disk", "memory": "memory added"}
OPEN = {**COSTS, "open": "time to open"}
PAGE = {"page": "page of 50 waiting"}

# fmt: off
GROWTH = {
    "flat": [
        *series("{size} nodes", "graphs.long_chain", 1000, "none memory", {"each": "time per step"}, total_steps=10_000),
        *series("{size} Sends", "graphs.sends", 10_000, "none memory sqlite", {"each": "time per task"}, aio="none"),
    ],
    "scale": [
        *series("{size} messages", "chats.chat", 4000, "sqlite", OPEN, then="reopen"),
        *series("{size} steps", "graphs.steps", 100_000, "sqlite", OPEN, then="reopen_steps"),
        *series("{size} Sends", "graphs.sends", 10_000, "sqlite", COSTS),
        *series("{size} threads", "graphs.many_threads", 100_000, "sqlite", {**OPEN, **PAGE}, then="reopen_threads"),
    ],
    "scale-elsewhere": [
        *series("{size} messages", "chats.chat", 4000, "postgres", OPEN, then="reopen"),
        *series("{size} steps", "graphs.steps", 100_000, "postgres", OPEN, then="reopen_steps"),
        *series("{size} threads", "graphs.many_threads", 100_000, "postgres", {**OPEN, **PAGE}, then="reopen_threads"),
        *series("{size} threads", "graphs.threads_in_memory", 100_000, "memory", PAGE),
    ],
}
# fmt: on
