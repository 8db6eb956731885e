"""Nodes and edges as plain data, with the interface of langchain-core's drawable graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stepwell._drawing.mermaid import to_mermaid
from stepwell._internal._core import require_core

_TEXT_OPTIONS = ("curve_style", "node_colors", "wrap_label_n_words", "frontmatter_config")


class Node(NamedTuple):
    id: str
    name: str
    data: Any = None
    metadata: dict[str, Any] | None = None

    def copy(self, **changes: Any) -> Node:
        return self._replace(**changes)


class Edge(NamedTuple):
    source: str
    target: str
    data: Any = None
    conditional: bool = False

    def copy(self, **changes: Any) -> Edge:
        return self._replace(**changes)


@dataclass
class Diagram:
    """What `get_graph` returns. Inside a subgraph, a node's id is `outer:inner`."""

    nodes: dict[str, Node] = field(default_factory=dict)
    edges: list[Edge] = field(default_factory=list)

    def first_node(self, *, without: str | None = None) -> Node | None:
        """The node that no edge enters, if there is exactly one."""
        return self._only_besides({without, *(e.target for e in self.edges if e.source != without)})

    def last_node(self, *, without: str | None = None) -> Node | None:
        """The node that no edge leaves, if there is exactly one."""
        return self._only_besides({without, *(e.source for e in self.edges if e.target != without)})

    def _only_besides(self, ids: set[str | None]) -> Node | None:
        others = [node for node in self.nodes.values() if node.id not in ids]
        return others[0] if len(others) == 1 else None

    def remove_node(self, node: Node) -> None:
        del self.nodes[node.id]
        self.edges = [edge for edge in self.edges if node.id not in (edge.source, edge.target)]

    def trim_first_node(self) -> None:
        """Remove the first node, if its one successor can take its place."""
        node = self.first_node()
        if node and self.first_node(without=node.id) and self._degree(node) == 1:
            self.remove_node(node)

    def trim_last_node(self) -> None:
        """Remove the last node, if its one predecessor can take its place."""
        node = self.last_node()
        if node and self.last_node(without=node.id) and self._degree(node) == 1:
            self.remove_node(node)

    def _degree(self, node: Node) -> int:
        return sum(node.id in (edge.source, edge.target) for edge in self.edges)

    def to_json(self, *, with_schemas: bool = False) -> dict[str, list[dict[str, Any]]]:
        """No node stands for a schema, so `with_schemas` changes nothing."""
        return {
            "nodes": [_node_json(node) for node in self.nodes.values()],
            "edges": [
                {key: value for key, value in edge._asdict().items() if value not in (None, False)}
                for edge in self.edges
            ],
        }

    def draw_mermaid(
        self,
        *,
        with_styles: bool = True,
        curve_style: Any = "linear",
        node_colors: Any = None,
        wrap_label_n_words: int = 9,
        frontmatter_config: Mapping[str, Any] | None = None,
    ) -> str:
        curve = getattr(curve_style, "value", curve_style)
        return to_mermaid(
            self, with_styles, curve, node_colors, wrap_label_n_words, frontmatter_config or {}
        )

    def draw_mermaid_png(self, **options: Any) -> bytes:
        """Rendered by langchain-core, which by default sends the diagram to mermaid.ink."""
        text = self.draw_mermaid(**{k: options.pop(k) for k in _TEXT_OPTIONS if k in options})
        core = require_core("langchain_core.runnables.graph_mermaid")
        return bytes(core.draw_mermaid_png(text, **options))

    def draw_ascii(self) -> str:
        return str(self.to_langchain().draw_ascii())

    def print_ascii(self) -> None:
        print(self.draw_ascii())

    def draw_png(self, *args: Any, **options: Any) -> Any:
        return self.to_langchain().draw_png(*args, **options)

    def to_langchain(self) -> Any:
        """A copy as a `langchain_core.runnables.graph.Graph`."""
        core = require_core("langchain_core.runnables.graph")
        nodes = {id: core.Node(*node) for id, node in self.nodes.items()}
        return core.Graph(nodes, [core.Edge(*edge) for edge in self.edges])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Mermaid text, which the notebook renders itself. Nothing leaves the machine."""
        text = self.draw_mermaid()
        return {"text/vnd.mermaid": text, "text/markdown": f"```mermaid\n{text}```"}


def _node_json(node: Node) -> dict[str, Any]:
    found: dict[str, Any] = {"id": node.id}
    if node.data is not None:
        origin = node.data if hasattr(node.data, "__qualname__") else type(node.data)
        path = [*str(origin.__module__).split("."), origin.__name__]
        found |= {"type": "runnable", "data": {"id": path, "name": node.id}}
    if node.metadata:
        found["metadata"] = node.metadata
    return found
