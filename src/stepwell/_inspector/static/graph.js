// The graph as SVG, with a checkpoint's position marked.

import { svg } from "./dom.js";
import { layOut, NODE_HEIGHT } from "./layout.js";

const MARGIN = 26;
const HALF = NODE_HEIGHT / 2;
const ENDS = new Map([
  ["__start__", "start"],
  ["__end__", "end"],
]);

const label = (name) => ENDS.get(name) ?? (name.length > 22 ? `${name.slice(0, 21)}…` : name);

/** Stands in for the graph when its code is not loaded: the transitions that the thread took. */
export function observedShape(steps) {
  const nodes = new Set(["__start__"]);
  const edges = new Map();
  for (const { written_by, next, source } of steps.toReversed()) {
    const targets = next.length || source !== "loop" ? next : ["__end__"];
    for (const name of [...written_by, ...targets]) nodes.add(name);
    for (const from of new Set(written_by)) {
      for (const to of targets) edges.set(JSON.stringify([from, to]), [from, to, false]);
    }
  }
  return { nodes: [...nodes], edges: [...edges.values()] };
}

export function drawGraph(shape) {
  const widthOf = (name) => label(name).length * 7.3 + 24;
  const { boxes, edges, width, height } = layOut(shape.nodes, shape.edges, widthOf);
  const [outerWidth, outerHeight] = [width + 2 * MARGIN, height + 2 * MARGIN];
  const lines = edges.map(drawEdge);
  const nodes = boxes.map(drawNode);
  const viewBox = `${-MARGIN} ${-MARGIN} ${outerWidth} ${outerHeight}`;
  const element = svg(
    "svg.graph",
    { viewBox, width: outerWidth, role: "img", "aria-label": "Graph" },
    lines,
    nodes,
  );
  element.style.minWidth = `${outerWidth * 0.7}px`;

  function mark({ written_by, next, source, outcome }) {
    const due = next.length || source !== "loop" ? next : ["__end__"];
    boxes.forEach(({ name }, index) => {
      nodes[index].classList.toggle("wrote", written_by.includes(name));
      nodes[index].classList.toggle("due", due.includes(name));
      nodes[index].dataset.status = (due.includes(name) && outcome) || "";
    });
    edges.forEach(({ from, to }, index) => {
      lines[index].classList.toggle(
        "taken",
        written_by.includes(from.name) && due.includes(to.name),
      );
    });
  }
  return { element, mark };
}

function drawNode({ name, x, y, width }) {
  const box = {
    x: x - width / 2,
    y: y - HALF,
    width,
    height: NODE_HEIGHT,
    rx: ENDS.has(name) ? HALF : 7,
  };
  return svg("g.node", svg("title", name), svg("rect", box), svg("text", { x, y }, label(name)));
}

function drawEdge({ points, isBack, conditional }) {
  const [path, tip] = points.length === 1 ? loop(points[0]) : curve(points, isBack);
  return svg(
    `g.edge.${conditional ? "conditional" : ""}`,
    svg("path.line", { d: path }),
    svg("path.tip", { d: tip }),
  );
}

function loop({ x, y, width }) {
  const side = x + width / 2;
  return [`M${side} ${y + 7}c20 8 22 -19 5 -14`, `M${side} ${y - 6}l6 -5l1 7z`];
}

function curve(points, isBack) {
  const [top, bottom] = [points[0], points.at(-1)];
  // Each end leans towards where the edge goes, and an edge back runs beside the one forward.
  const port = (box, towards) =>
    box.x +
    Math.max(-box.width / 4, Math.min(box.width / 4, (towards.x - box.x) / 4)) +
    (isBack ? 12 : 0);
  const start = [port(top, points[1]), top.y + HALF];
  const end = [port(bottom, points.at(-2)), bottom.y - HALF];
  const between = points.slice(1, -1).flatMap(({ x, y }) => [
    [x, y - HALF],
    [x, y + HALF],
  ]);
  const stops = [start, ...between, end];
  if (isBack) stops.reverse();
  const [tipX, tipY] = stops.pop();
  const back = isBack ? 6 : -6;
  stops.push([tipX, tipY + back]);
  const segments = stops.slice(1).map(([x, y], index) => {
    const [lastX, lastY] = stops[index];
    return `C${lastX} ${(lastY + y) / 2} ${x} ${(lastY + y) / 2} ${x} ${y}`;
  });
  return [`M${stops[0].join(" ")}${segments.join("")}`, `M${tipX} ${tipY}l-3.5 ${back}h7z`];
}
