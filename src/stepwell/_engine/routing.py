"""Which tasks run next."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from stepwell._engine.driver import only_async_timeouts
from stepwell._engine.plan import Branch, Join, Node, Pending, Plan
from stepwell._engine.state import encode_payload
from stepwell._storage.records import PendingTask
from stepwell._values import MISSING, Send
from stepwell.constants import END, START
from stepwell.errors import InvalidUpdateError

if TYPE_CHECKING:
    from stepwell._engine.outcome import Outcome
    from stepwell._engine.run import Run

Waiting = Mapping[Join, frozenset[str]]
"""The sources that have reached each join. A deferred node waits as a join with no sources.
A complete join stays until its target has run, so that an edit in between does not lose it."""

_NO_SOURCES: frozenset[str] = frozenset()


def chosen_by(branch: Branch, choice: Any, source: str) -> list[Any]:
    """The names and Sends that a router's return value stands for."""
    targets = []
    for item in choice if isinstance(choice, list | tuple) else (choice,):
        if branch.ends is not None and not isinstance(item, Send):
            try:
                item = branch.ends[item]
            except KeyError as error:
                error.add_note(
                    f"Router {branch.name!r} of node {source!r} returned {item!r}, but its paths "
                    f"are {list(branch.ends)}"
                )
                raise
        if item is None or item == START:
            raise ValueError(
                f"Branch did not return a valid destination: router {branch.name!r} of node "
                f"{source!r} returned {item!r}. Return a node's name, END or a Send."
            )
        targets.append(item)
    return targets


def resolve(run: Run, targets: Iterable[Any], source: str, by_goto: bool) -> list[Pending]:
    nodes, routes = run.plan.nodes, []
    encoded: dict[int, bytes] = {}
    for target in targets:
        is_send = isinstance(target, Send)
        name = target.node if is_send else target
        node = nodes.get(name) if isinstance(name, str) else None
        if node is None or node.is_entry:
            if name == END and not is_send:
                continue
            raise InvalidUpdateError(
                "Cannot send a packet to the END node"
                if name == END
                else f"Node {source!r} routes to unknown node {name!r}. The graph's nodes are "
                f"{[known for known in nodes if known != START]}."
            )
        if is_send:
            routes.append(_sent(run, node, target, by_goto, encoded))
        else:
            routes.append(node.by_goto if by_goto else node.by_edge)
    return routes


def _sent(run: Run, node: Node, send: Send, by_goto: bool, encoded: dict[int, bytes]) -> Pending:
    timeout: Any = send.timeout
    if timeout:
        if node.action and not node.action.afunc:
            raise only_async_timeouts(node.name)
        timeout = (timeout.run_timeout, timeout.idle_timeout, timeout.refresh_on)
    elif run.recorder is None:
        return Pending(node, send.arg, node.by_edge.stored)
    payload = None
    if run.recorder:
        payload = encode_payload(run.plan, run.recorder.codec, send.arg, node.name, encoded)
    return Pending(node, send.arg, PendingTask(node.name, payload, None, timeout, by_goto))


def start_order(tasks: Sequence[Pending]) -> list[int]:
    """Indexes: Sends in the order sent, then nodes reached by edges, by name."""
    names = [pending.node.name if pending.arg is MISSING else "" for pending in tasks]
    return sorted(range(len(tasks)), key=names.__getitem__)


def in_write_order(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Nodes reached by edges, by name; then Sends, in the order sent."""
    ordered = sorted(outcomes, key=attrgetter("index"))
    pulled = [outcome for outcome in ordered if outcome.pending.arg is MISSING]
    if not pulled:
        return ordered
    pulled.sort(key=attrgetter("pending.node.name"))
    return pulled + [outcome for outcome in ordered if outcome.pending.arg is not MISSING]


def schedule(run: Run, outcomes: Sequence[Outcome]) -> Sequence[Pending]:
    """The tasks of the next step: Sends first, then nodes in the order they were added."""
    if len(outcomes) == 1 and not run.plan.has_waits:
        routes, successors = outcomes[0].routes, outcomes[0].node.successors
        if not routes:
            return successors
        if len(routes) == 1 and not successors:
            return routes
    sends: list[Pending] = []
    pulls: dict[Node, Pending] = {}
    for outcome in outcomes:
        for pending in outcome.node.successors:
            pulls.setdefault(pending.node, pending)
        for pending in outcome.routes:
            if pending.arg is not MISSING:
                sends.append(pending)
            elif pending.stored.by_goto or pending.node not in pulls:
                pulls[pending.node] = pending
    if run.plan.has_waits:
        run.waiting = _pass_joins(run.waiting, outcomes, pulls, bool(sends))
    return sends + sorted(pulls.values(), key=attrgetter("node.order"))


def _pass_joins(
    before: Waiting, outcomes: Sequence[Outcome], pulls: dict[Node, Pending], has_sends: bool
) -> Waiting:
    """Hold deferred nodes back from `pulls`, and add those whose wait is over."""
    waiting = dict(forget_fired(before, (outcome.pending for outcome in outcomes)))
    for outcome in outcomes:
        for join in outcome.node.joins:
            waiting[join] = waiting.get(join, _NO_SOURCES) | {outcome.node.name}
    for node in [node for node in pulls if node.defer]:
        del pulls[node]
        waiting[Join("", _NO_SOURCES, node)] = _NO_SOURCES
    ready = [join.target for join, seen in waiting.items() if seen == join.sources]
    for node in ready:
        if not node.defer:
            pulls.setdefault(node, node.by_edge)
    if not pulls and not has_sends:
        pulls.update((node, node.by_edge) for node in ready)
    return waiting


def forget_fired(waiting: Waiting, tasks: Iterable[Pending]) -> Waiting:
    """`waiting` without the complete joins that led to `tasks`."""
    if not waiting:
        return waiting
    fired = {pending.node for pending in tasks if pending.arg is MISSING}
    return {j: seen for j, seen in waiting.items() if seen != j.sources or j.target not in fired}


def dump_waiting(waiting: Waiting) -> list[Any]:
    return sorted([j.target.name, sorted(j.sources), sorted(seen)] for j, seen in waiting.items())


def load_waiting(plan: Plan, stored: list[Any]) -> Waiting:
    """Progress carries over to a join that has been renamed or has other sources now."""
    waiting: dict[Join, frozenset[str]] = {}

    def current(names: list[str]) -> frozenset[str]:
        return frozenset(plan.by_any_name[n].name for n in names if n in plan.by_any_name)

    for target, sources, seen in stored:
        if not sources:
            waiting[Join("", _NO_SOURCES, plan.stored_node(target))] = _NO_SOURCES
            continue
        joins = {
            join
            for source in current(seen)
            for join in plan.nodes[source].joins
            if join.target is plan.by_any_name.get(target)
        }
        for join in [j for j in joins if j.sources == current(sources)] or joins:
            waiting[join] = join.sources & current(seen)
    return waiting
