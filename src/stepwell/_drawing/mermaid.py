"""A diagram as Mermaid text. Names and labels are escaped, so they can only ever be text."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import takewhile
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell._drawing.diagram import Diagram, Edge, Node

_COLORS = {
    "default": "fill:#f2f0ff,line-height:1.2",
    "first": "fill-opacity:0",
    "last": "fill:#bfb6fc",
}
_NOT_IN_ID = re.compile(r"[^A-Za-z0-9_-]|(?<=-)-")
# HTML, Mermaid's delimiters and directives, maths, control characters, arrows and icons.
_MARKUP = re.compile(
    r"""[<>&"#;()\[\]{}|`%$\\\x00-\x1f\x7f-\x9f\u2028\u2029]|(?<=[.-])-|:(?=fa-)"""
)
_PLAIN_YAML = re.compile(r"(?!(?i:true|false|null|yes|no|on|off)\Z)[A-Za-z_](?:[\w .-]*\w)?")
_Path = tuple[str, ...]


def to_mermaid(
    diagram: Diagram, styled: bool, curve: str, colors: Any, wrap: int, front: Mapping[str, Any]
) -> str:
    """Without styles only the edges are written."""
    lines = _Body(diagram, styled, wrap).lines(())
    if not styled:
        return "graph TD;\n" + "".join(f"\t{line}\n" for line in lines)
    config = front.get("config", {})
    flowchart = {**config.get("flowchart", {}), "curve": curve}
    header = "".join(_yaml({**front, "config": {**config, "flowchart": flowchart}}))
    styles = (asdict(colors) if colors else _COLORS).items()
    body = [*lines, *(f"classDef {name} {style}" for name, style in styles)]
    return f"---\n{header}---\ngraph TD;\n" + "".join(f"\t{line}\n" for line in body)


class _Body:
    """Sorts nodes and edges into the boxes of their subgraphs. A box is known by its path."""

    def __init__(self, diagram: Diagram, styled: bool, wrap: int) -> None:
        first, last = diagram.first_node(), diagram.last_node()
        marks = {node.id: mark for node, mark in ((first, "first"), (last, "last")) if node}
        self.contents: defaultdict[_Path, list[str]] = defaultdict(list)
        self.box_ids: set[str] = set()
        boxes = [_shared_box(edge) for edge in diagram.edges]
        for node in diagram.nodes.values() if styled else ():
            boxes.append(_box(node.id))
            self.contents[boxes[-1]].append(_node(node, marks.get(node.id)))
        for edge in sorted(diagram.edges, key=lambda edge: edge.source == edge.target):
            self.contents[_shared_box(edge)].append(_edge(edge, wrap))
        self.boxes = dict.fromkeys(box[: n + 1] for box in boxes for n in range(len(box)))

    def lines(self, box: _Path) -> Iterator[str]:
        yield from self.contents[box]
        for inner in self.boxes:
            if inner[:-1] == box:
                yield f"subgraph {self._title(inner)}"
                yield from self.lines(inner)
                yield "end"

    def _title(self, box: _Path) -> str:
        name = box[-1]
        is_taken = name in self.box_ids
        self.box_ids.add(name)
        if is_taken or _id(name) != name:
            return f"{_id(':'.join(box))}[{_text(name)}]"
        return name


def _box(node_id: str) -> _Path:
    return tuple(node_id.split(":")[:-1])


def _shared_box(edge: Edge) -> _Path:
    pairs = zip(_box(edge.source), _box(edge.target), strict=False)
    return tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _id(name: str) -> str:
    return _NOT_IN_ID.sub(lambda found: f"\\{ord(found[0]):x}", name)


def _text(value: Any) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", str(value))


def _node(node: Node, mark: str | None) -> str:
    label = _text(node.name)
    if label.startswith(("_", "*")) and label.endswith(("_", "*")):
        label = f"<p>{label}</p>"  # Or Mermaid would read it as Markdown's emphasis.
    if node.metadata:
        notes = "\n".join(f"{_text(key)} = {_text(value)}" for key, value in node.metadata.items())
        label += f"<hr/><small><em>{notes}</em></small>"
    return _id(node.id) + (f"([{label}]):::{mark}" if mark else f"({label})")


def _edge(edge: Edge, wrap: int) -> str:
    arrow = "-.->" if edge.conditional else "-->"
    if edge.data is not None:
        label = _text(edge.data)
        words = label.split()
        if len(words) > wrap:
            rows = (" ".join(words[at : at + wrap]) for at in range(0, len(words), wrap))
            label = "&nbsp<br>&nbsp".join(rows)
        opening, closing = ("-.", ".->") if edge.conditional else ("--", "-->")
        arrow = f"{opening} &nbsp;{label}&nbsp; {closing}"
    return f"{_id(edge.source)} {arrow} {_id(edge.target)};"


def _yaml(mapping: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in sorted(mapping.items()):
        if isinstance(value, Mapping) and value:
            yield f"{indent}{_scalar(key)}:\n"
            yield from _yaml(value, indent + "  ")
        else:
            yield f"{indent}{_scalar(key)}: {_scalar(value)}\n"


def _scalar(value: Any) -> str:
    if not isinstance(value, str) or not value.isprintable():
        return json.dumps(value)  # JSON is YAML.
    return value if _PLAIN_YAML.fullmatch(value) else "'" + value.replace("'", "''") + "'"
