"""Checking a `StateGraph`, and turning it into the plan that the engine runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from stepwell._engine.actions import Action
from stepwell._engine.driver import only_async_timeouts
from stepwell._engine.plan import Branch, Join, Node, Plan, Reader
from stepwell._engine.policies import as_policies
from stepwell._values import ROOT
from stepwell.constants import END, START
from stepwell.graph._schemas import reader_of, validator_of
from stepwell.graph._specs import HANDLER_PREFIX, Policies, StateNodeSpec

if TYPE_CHECKING:
    from stepwell.graph.state import StateGraph


def check_graph(graph: StateGraph, breakpoints: Iterable[str]) -> None:
    nodes = graph.nodes
    sources = {start for start, _ in graph.edges} | {s for s, b in graph.branches.items() if b}
    for source in sorted(sources - {START, *nodes}):
        raise ValueError(f"Found edge starting at unknown node '{source}'")
    if START not in sources:
        raise ValueError(
            "Graph must have an entrypoint: add at least one edge from START to another node"
        )
    for source, branches in graph.branches.items():
        for name, branch in branches.items():
            for end in (branch.ends or {}).values():
                if end not in nodes and end != END:
                    raise ValueError(
                        f"At '{source}' node, '{name}' branch found unknown target '{end}'"
                    )
    targets = {end for _, end in graph.edges} | {e for spec in nodes.values() for e in spec.ends}
    for target in sorted(targets - {END, *nodes}):
        raise ValueError(f"Found edge ending at unknown node `{target}`")
    for name in breakpoints:
        if name.removeprefix(HANDLER_PREFIX) not in nodes:
            raise ValueError(f"Interrupt node `{name}` not found")
    names = set(nodes)
    for alias in (alias for spec in nodes.values() for alias in spec.aliases):
        if alias in names:
            raise ValueError(f"Alias `{alias}` is already the name or alias of another node")
        names.add(alias)


def make_plan(graph: StateGraph, version: int, migrations: Mapping[int, Any]) -> Plan:
    if type(version) is not int or version < 1:
        raise ValueError(f"version must be a whole number from 1 up, not {version!r}")
    if stray := [old for old in migrations if old not in range(1, version)]:
        raise ValueError(
            f"migrations[{stray[0]!r}] would never run: each key is the version that its function "
            f"upgrades from, and this graph is version {version}."
        )
    keys = tuple(graph.channels)
    readers = {schema: reader_of(schema, fields, keys) for schema, fields in graph.schemas.items()}
    state = readers[graph.state_schema]
    nodes = {START: Node(START, None, state, is_entry=True, triggers=(START,))}
    for name, spec in graph.nodes.items():
        node = nodes[name] = _node(
            name, spec, graph.defaults, readers[spec.input_schema], len(nodes)
        )
        if node.handler:
            nodes[node.handler.name] = node.handler
    _connect(graph, nodes, readers)
    managed = [(key, kind.get) for key, kind in graph.managed.items()]
    return Plan(
        nodes,
        nodes[START],
        dict(graph.channels),
        state=state,
        input=readers[graph.input_schema],
        output=readers[graph.output_schema],
        everything=state if keys == (ROOT,) else Reader(keys, managed=managed, takes_all=True),
        schemas=list(graph.schemas),
        validate=validator_of(state),
        context_schema=graph.context_schema,
        version=version,
        migrations=dict(migrations),
    )


def _node(name: str, spec: StateNodeSpec, defaults: Policies, reader: Reader, order: int) -> Node:
    own, handler = spec.policies, None
    if handle := own.error_handler or defaults.error_handler:
        action = Action(handle, HANDLER_PREFIX + name)
        handler = Node(
            action.name,
            action,
            reader,
            retry=as_policies(defaults.retry_policy),
            timeout=defaults.timeout if action.afunc else None,
            aliases=[HANDLER_PREFIX + alias for alias in spec.aliases],
        )
    timeout = own.timeout or defaults.timeout
    if timeout and not spec.action.afunc:
        raise only_async_timeouts(name)
    return Node(
        name,
        spec.action,
        reader,
        order,
        spec.defer,
        spec.metadata,
        as_policies(own.retry_policy or defaults.retry_policy),
        own.cache_policy or defaults.cache_policy,
        timeout,
        spec.trace_policy,
        handler,
        spec.aliases,
        (f"branch:to:{name}",),
    )


def _connect(graph: StateGraph, nodes: dict[str, Node], readers: dict[Any, Reader]) -> None:
    edges = [(nodes[start], nodes[end]) for start, end in graph.edges if end != END]
    successors: dict[Node, list[Node]] = {}
    for start, end in sorted(edges, key=lambda edge: edge[1].order):
        successors.setdefault(start, []).append(end)
    for start, ends in successors.items():
        start.successors = [end.by_edge for end in ends]
    for sources, target in sorted(graph.waiting_edges):
        if target != END:
            join = Join(f"join:{'+'.join(sources)}:{target}", frozenset(sources), nodes[target])
            join.target.triggers += (join.name,)
            for source in join.sources:
                nodes[source].joins = (*nodes[source].joins, join)
    for source, branches in graph.branches.items():
        if branches:
            node = nodes[source]
            node.branches = [
                Branch(name, b.action, readers.get(b.input_schema, node.reader), b.ends)
                for name, b in branches.items()
            ]
