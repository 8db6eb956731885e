// A layered layout: nodes in rows by their distance from the start, ordered to cross little.

const ROW_GAP = 62;
const GAP = 16;
export const NODE_HEIGHT = 28;

/** Gives each node a box, and each edge the points that it passes, from top to bottom. */
export function layOut(names, pairs, widthOf) {
  const nodes = new Map(names.map((name) => [name, spot({ name, width: widthOf(name) })]));
  const edges = pairs
    .filter(([from, to]) => nodes.has(from) && nodes.has(to))
    .map(([from, to, conditional]) => ({ from: nodes.get(from), to: nodes.get(to), conditional }));
  const boxes = [...nodes.values()];
  rank(boxes, edges);
  const rows = [];
  for (const box of boxes) (rows[box.rank] ??= []).push(box);
  for (const edge of edges) thread(edge, rows);
  arrange(rows.filter(Boolean));
  const all = rows.flat();
  const left = Math.min(...all.map(({ x, width }) => x - width / 2));
  for (const each of all) Object.assign(each, { x: each.x - left, y: each.rank * ROW_GAP });
  const width = Math.max(...all.map(({ x, width }) => x + width / 2));
  return { boxes, edges, width, height: (rows.length - 1) * ROW_GAP };
}

const spot = (fields) => ({ rank: 0, x: 0, above: [], below: [], ...fields });

/** Edges that close a cycle are marked `isBack`, and the rest all point down. */
function rank(boxes, edges) {
  const leaving = new Map(boxes.map((box) => [box, []]));
  for (const edge of edges) leaving.get(edge.from).push(edge);
  const state = new Map();
  const finished = [];
  function visit(box) {
    state.set(box, "open");
    for (const edge of leaving.get(box)) {
      edge.isBack = state.get(edge.to) === "open";
      if (!state.has(edge.to)) visit(edge.to);
    }
    state.set(box, "closed");
    finished.push(box);
  }
  for (const box of boxes) if (!state.has(box)) visit(box);
  for (const box of finished.reverse()) {
    if (box.name !== "__start__") box.rank ||= 1;
    for (const { to, isBack } of leaving.get(box))
      if (!isBack) to.rank = Math.max(to.rank, box.rank + 1);
  }
  const end = boxes.find(({ name }) => name === "__end__");
  if (end)
    end.rank = 1 + Math.max(0, ...boxes.filter((box) => box !== end).map(({ rank }) => rank));
}

/** An edge takes a narrow place of its own in each row that it passes. */
function thread(edge, rows) {
  const [top, bottom] = edge.isBack ? [edge.to, edge.from] : [edge.from, edge.to];
  edge.points = [top];
  if (top === bottom) return;
  for (let rank = top.rank + 1; rank <= bottom.rank; rank++) {
    const next = rank === bottom.rank ? bottom : spot({ rank, width: 2 });
    if (next !== bottom) (rows[rank] ??= []).push(next);
    edge.points.at(-1).below.push(next);
    next.above.push(edge.points.at(-1));
    edge.points.push(next);
  }
}

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Sweeps down and up, moving each row's nodes towards their neighbours in the row before. */
function arrange(rows) {
  for (let sweep = 0; sweep < 7; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const row of sweep % 2 ? rows.toReversed() : rows) {
      for (const each of row)
        each.wish = each[side].length ? mean(each[side].map(({ x }) => x)) : each.x;
      row.sort((a, b) => a.wish - b.wish);
      let edge = -Infinity;
      for (const each of row) {
        each.x = Math.max(each.wish, edge + each.width / 2);
        edge = each.x + each.width / 2 + GAP;
      }
      const drift = mean(row.map(({ x, wish }) => x - wish));
      for (const each of row) each.x -= drift;
    }
  }
}
