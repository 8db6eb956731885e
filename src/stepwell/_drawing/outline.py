"""Working out a compiled graph's diagram: the edges that a run could take, and its subgraphs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from stepwell._drawing.diagram import Diagram, Edge, Node
from stepwell._engine import plan as compiled
from stepwell._engine.discovery import subgraph_of
from stepwell.constants import END, START

_MOST_STEPS = 250
"""Where LangGraph stops following a cycle, which decides from which node it draws the exit."""


def diagram_of(graph: Any, xray: int | bool) -> Diagram:
    nodes = graph.plan.nodes
    diagram = Diagram({node.name: _node(graph, node) for node in _declared(graph.plan)})
    for name in (START, END):
        diagram.nodes.setdefault(name, Node(name, name))
    if START in nodes:
        diagram.edges = _Walk(graph).edges()
    else:
        entry = graph.plan.entry.name
        diagram.edges = [Edge(START, entry), Edge(entry, END, conditional=True)]
    if all(edge.target != END for edge in diagram.edges):
        del diagram.nodes[END]
    for name, node in nodes.items() if xray else ():
        child = subgraph_of(node)
        if child is not None and child.plan is not graph.plan:
            _expand(diagram, name, diagram_of(child, xray if xray is True else xray - 1))
    return diagram


def _declared(plan: compiled.Plan) -> Iterator[compiled.Node]:
    """Each error handler comes just before its node."""
    handlers = {node.handler for node in plan.nodes.values()}
    for node in plan.nodes.values():
        if node not in handlers:
            yield from filter(None, (node.handler, node))


def _node(graph: Any, node: compiled.Node) -> Node:
    metadata = dict(node.metadata or {})
    if node.defer:
        metadata["defer"] = True
    breakpoints = {"before": graph.interrupt_before_nodes, "after": graph.interrupt_after_nodes}
    if stops := [when for when, names in breakpoints.items() if node.name in list(names)]:
        metadata["__interrupt"] = ",".join(stops)
    return Node(node.name, node.name, node.action and node.action.source, metadata or None)


class _Walk:
    """Steps through the graph as a run would, taking every declared choice once."""

    def __init__(self, graph: Any) -> None:
        self.nodes: dict[str, compiled.Node] = graph.plan.nodes
        self.specs = graph.builder.nodes
        self.found: dict[tuple[str, str], Edge] = {}
        self.visited: set[str] = set()
        self.arrived: defaultdict[compiled.Join, set[str]] = defaultdict(set)

    def edges(self) -> list[Edge]:
        last_step = self._walk()
        edges = [self.found[pair] for pair in sorted(self.found)]
        targets = {edge.target for edge in edges}
        if dead_ends := targets - {edge.source for edge in edges} - {END}:
            return edges + [Edge(name, END) for name in sorted(dead_ends)]
        if END not in targets and len(last_step) == 1:
            return [*edges, Edge(last_step.pop(), END, conditional=True)]
        return edges

    def _walk(self) -> set[str]:
        """Returns the nodes of the last step."""
        step, deferred, count = {START}, set[str](), 0
        while True:
            known, count = len(self.visited), count + 1
            due = {target for name in sorted(step) for target in self._leave(name)} - {END}
            deferred |= {name for name in due if self.nodes[name].defer}
            due -= deferred
            if not due:
                due, deferred = deferred, set()
            if not due or (count > _MOST_STEPS and len(self.visited) == known):
                return step
            step = due

    def _leave(self, name: str) -> Iterator[str]:
        node = self.nodes[name]
        if name not in self.visited:
            self.visited.add(name)
            for target, label in sorted(self._choices(node)):
                edge = Edge(name, target, None if label == target else label, conditional=True)
                self.found.setdefault((name, target), edge)
                yield target
        for successor in node.successors:
            yield self._plain(name, successor.node.name)
        for join in node.joins:
            self.arrived[join].add(name)
            if self.arrived[join] == join.sources:
                yield from (self._plain(s, join.target.name) for s in self.arrived.pop(join))

    def _plain(self, source: str, target: str) -> str:
        known = self.found.get((source, target))
        if not (known and known.data):
            self.found[source, target] = Edge(source, target)
        return target

    def _choices(self, node: compiled.Node) -> Iterator[tuple[str, str]]:
        ends = self.specs[node.name].ends if node.name in self.specs else ()
        yield from ends.items() if isinstance(ends, Mapping) else ((end, end) for end in ends)
        for branch in node.branches:
            yield from ((end, str(label)) for label, end in (branch.ends or {}).items())


def _expand(diagram: Diagram, name: str, inner: Diagram) -> None:
    """Put a subgraph in the place of its node, if it has one way in and one way out."""
    if not (inner.first_node() and inner.last_node()):
        return
    inner.trim_first_node()
    inner.trim_last_node()
    first, last = inner.first_node(), inner.last_node()
    assert first and last
    del diagram.nodes[name]
    for node in inner.nodes.values():
        diagram.nodes[f"{name}:{node.id}"] = node.copy(id=f"{name}:{node.id}")
    diagram.edges = [
        edge.copy(
            source=f"{name}:{last.id}" if edge.source == name else edge.source,
            target=f"{name}:{first.id}" if edge.target == name else edge.target,
        )
        for edge in diagram.edges
    ] + [e.copy(source=f"{name}:{e.source}", target=f"{name}:{e.target}") for e in inner.edges]
