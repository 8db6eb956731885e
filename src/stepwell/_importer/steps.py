"""One LangGraph checkpoint, read as the tasks that are due and how far each has got."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, TypedDict

from stepwell._engine.plan import Plan
from stepwell._importer.real import Unimportable, langgraph
from stepwell._importer.source import Catalog
from stepwell._values import MISSING, Interrupt, Send
from stepwell.constants import START

SENDS: Final = "__pregel_tasks"
BRANCH: Final = "branch:to:"
JOIN: Final = "join:"
HANDLER: Final = "/handler"

_FORMAT: Final = 4
_NO_TASK: Final = "00000000-0000-0000-0000-000000000000"
_PUSH, _PULL, _EDIT = "~__pregel_push, ", "~__pregel_pull, ", "~__interrupt__"
_HANDLING: Final = re.compile(r", node_error_handler, \d+$")


@dataclass(slots=True, eq=False)
class Work:
    """What one node, error handler or `@task` call has saved."""

    id: str | None = None
    writes: list[tuple[str, Any]] = field(default_factory=list)
    interrupts: Sequence[Interrupt[Any]] = ()
    answers: Sequence[Any] = ()
    error: str | None = None
    is_handled: bool = False
    is_edited: bool = False
    """`update_state` wrote in the task's name."""

    def add(self, channel: str, value: Any) -> None:
        if channel == "__interrupt__":
            self.interrupts = value if isinstance(value, list) else [value]
        elif channel == "__resume__":
            self.answers = value
        elif channel == "__error__":
            self.error = str(value)
        elif channel == "__error_source_node__":
            self.is_handled = True
        else:
            self.writes.append((channel, value))


@dataclass(slots=True, eq=False)
class Task:
    name: str
    arg: Any = MISSING
    send: Send | None = None
    own: Work = field(default_factory=Work)
    inner: dict[str, Work] = field(default_factory=dict)
    """Its calls and its handler, by the path that follows the task's index in a record's key."""

    @property
    def result(self) -> list[tuple[str, Any]]:
        """Empty until it has finished. One that writes nothing leaves a marker."""
        return self.inner[HANDLER].writes if HANDLER in self.inner else self.own.writes


class Step:
    def __init__(self, saved: Any) -> None:
        checkpoint, self.saved = saved.checkpoint, saved
        if checkpoint.get("v") != _FORMAT:
            raise Unimportable(
                f"It has a checkpoint in LangGraph's format {checkpoint.get('v')}, and only "
                f"format {_FORMAT} is read."
            )
        self.id: str = checkpoint["id"]
        self.ns: str = saved.config["configurable"]["checkpoint_ns"]
        parent = saved.parent_config
        self.parent_id: str | None = parent["configurable"]["checkpoint_id"] if parent else None
        # The empty checkpoint that holds the first writes under durability="exit" has no source.
        self.source, self.number = saved.metadata.get("source", "input"), saved.metadata["step"]
        self.channels: dict[str, Any] = checkpoint["channel_values"]
        self.versions: dict[str, Any] = checkpoint["channel_versions"]
        self.seen: dict[str, dict[str, Any]] = checkpoint["versions_seen"]
        self.command = Work()
        """The `update` and `goto` of a Command that resumed the step."""
        self.tasks: list[Task] = []
        self.waiting: list[list[Any]] = []
        self.unplaced: list[Work] = []
        self.dropped_questions: Sequence[str] = ()
        """For an edit: what was being asked before it."""

    def nodes(self) -> set[str]:
        """The nodes that the namespace has run or been routed to so far."""
        routed = {key.removeprefix(BRANCH) for key in self.versions if key.startswith(BRANCH)}
        return routed | {name for name in self.seen if not name.startswith("__")}

    def last_writers(self) -> list[str]:
        """Those that ran last, as far as the checkpoint alone tells."""
        latest = {
            name: max(int(str(version).partition(".")[0]) for version in seen.values())
            for name, seen in self.seen.items()
            if seen and name not in ("__interrupt__", "__input__")
        }
        newest = max(latest.values(), default=0)
        return [name for name, version in latest.items() if version == newest]

    def read_tasks(self, plan: Plan | None, catalog: Catalog, needs_ids: bool) -> None:
        works: dict[str, Work] = {_NO_TASK: self.command}
        for task_id, channel, value in self.saved.pending_writes:
            if task_id not in works:
                works[task_id] = Work(task_id)
            works[task_id].add(channel, value)
        del works[_NO_TASK]
        paths = {task_id: catalog.paths[self.id, task_id] for task_id in works}
        self._schedule(plan, {path for found in paths.values() for path in found})
        by_place = {_place(task, index): task for index, task in enumerate(self.tasks)}
        for task_id, work in works.items():
            work.is_edited = any(path.startswith(_EDIT) for path in paths[task_id])
            place, inside = _parse(max(paths[task_id]))
            if (task := by_place.get(place)) is None:
                self.unplaced.append(work)
            elif inside:
                task.inner[inside] = work
            else:
                task.own = work
        has_no_paths = any(found == {""} for found in paths.values())
        if (needs_ids or has_no_paths) and any(task.own.id is None for task in self.tasks):
            for place, task_id in self._ask_for_ids(plan):
                if (task := by_place.get(place)) and task.own.id is None:
                    task.own = works.get(task_id) or Work(task_id)
            placed = {task.own for task in self.tasks}
            self.unplaced = [work for work in self.unplaced if work not in placed]

    def _schedule(self, plan: Plan | None, paths: set[str]) -> None:
        due = [key.removeprefix(BRANCH) for key, _ in self.command.writes if key.startswith(BRANCH)]
        for key, value in self.channels.items():
            if key.startswith(BRANCH):
                target, is_ready = key.removeprefix(BRANCH), value is None or value[1]
                if value is not None:  # The node is deferred.
                    self.waiting.append([target, [], []])
            elif key.startswith(JOIN):
                sources, target = _join(key, plan)
                arrived, is_released = value if isinstance(value, list) else (value, True)
                is_ready = is_released and set(arrived) == set(sources)
                if arrived:
                    self.waiting.append([target, sorted(sources), sorted(arrived)])
            else:
                continue
            if is_ready and self._is_new(key, target):
                due.append(target)
        sends = [*self.channels.get(SENDS, ()), *(v for k, v in self.command.writes if k == SENDS)]
        self.tasks = [Task(send.node, send.arg, send) for send in sends]
        if START in self.channels:
            ran = [path.removeprefix(_PULL) for path in paths if path.startswith(_PULL)]
            entry = plan.entry.name if plan else ran[0] if len(ran) == 1 else START
            if self._is_new(START, entry):
                self.tasks.append(Task(entry, self.channels[START]))
        nodes = plan.by_any_name if plan else {}
        in_order = sorted({*due}, key=lambda name: (getattr(nodes.get(name), "order", 0), name))
        self.tasks += map(Task, in_order)

    def _is_new(self, channel: str, node: str) -> bool:
        seen = self.seen.get(node, {}).get(channel)
        return seen is None or self.versions[channel] > seen

    def _ask_for_ids(self, plan: Plan | None) -> Iterator[tuple[str | int, str]]:
        """Only LangGraph can derive a task's id, so it is shown a graph of the same shape."""
        joins = [_join(key, plan) for key in self.versions if key.startswith(JOIN)]
        for node in plan.nodes.values() if plan else ():
            joins += [_join(join.name, plan) for join in node.joins]
        real_send = langgraph("types").Send
        channels = {key: v for key, v in self.channels.items() if key.startswith((BRANCH, JOIN))}
        channels[SENDS] = [real_send(task.name, None) for task in self.tasks if task.send]
        channels |= {START: {}} if START in self.channels else {}
        bare = self.saved._replace(
            checkpoint=self.saved.checkpoint
            | {"channel_values": channels, "updated_channels": None},
            pending_writes=[(_NO_TASK, *w) for w in self.command.writes if w[0].startswith(BRANCH)],
        )
        entry = next((t.name for t in self.tasks if t.arg is not MISSING and not t.send), START)
        deferred = {name for name, sources, _ in self.waiting if not sources}
        for key, value in channels.items():
            if key.startswith(JOIN) and isinstance(value, list):
                deferred.add(_join(key, plan)[1])
        graph = _look_alike(bare, entry, [task.name for task in self.tasks], joins, deferred)
        for task in graph.get_state({"configurable": {"thread_id": "any"}}).tasks:
            yield task.path[1], task.id


class _NoState(TypedDict):
    unused: None


def _look_alike(
    saved: Any, entry: str, names: list[str], joins: list[tuple[list[str], str]], deferred: set[Any]
) -> Any:
    """A LangGraph graph whose nodes do nothing, and whose every thread is at `saved`."""
    methods = {"get_tuple": lambda self, config: saved}
    saver = type("OneCheckpoint", (langgraph("checkpoint.base").BaseCheckpointSaver,), methods)()

    def nothing(state: Any) -> None:
        return None

    if entry != START:
        nothing.__name__ = entry
        return langgraph("func").entrypoint(saver)(nothing)
    builder = langgraph("graph").StateGraph(_NoState)
    nodes = {*names, *(name for sources, target in joins for name in (*sources, target))} - {START}
    for name in nodes:
        builder.add_node(name, nothing, defer=name in deferred)
    builder.add_edge(START, "__end__")
    for sources, target in joins:
        builder.add_edge(sources, target)
    return builder.compile(saver)


def _join(channel: str, plan: Plan | None) -> tuple[list[str], str]:
    """The sources and the target in `join:a+b:target`, where a name may itself have a plus."""
    text, _, target = channel.removeprefix(JOIN).rpartition(":")
    sources, nodes = text.split("+"), plan.by_any_name if plan else {}
    if not nodes.keys() >= set(sources):
        for join in (join for node in nodes.values() for join in node.joins):
            if join.name == channel:
                return sorted(join.sources, key=text.index), target
    return sources, target


def _place(task: Task, index: int) -> str | int:
    return index if task.send else task.name


def _parse(path: str) -> tuple[str | int, str]:
    """A stored task path as a node's name or a Send's index, and the path from there down."""
    depth = 0
    while path.startswith(_PUSH):
        path, depth = path.removeprefix(_PUSH), depth + 1
    is_pull, inside = path.startswith(_PULL), ""
    if not (is_pull or depth):
        return "", ""
    for _ in range(depth if is_pull else depth - 1):
        path, position, _ = path.rsplit(", ", 2)
        inside = f"/{int(position)}{inside}"
    path, is_handler = _HANDLING.subn("", path)
    place = path.removeprefix(_PULL) if is_pull else int(path.partition(",")[0])
    return place, HANDLER * is_handler + inside
