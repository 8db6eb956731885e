// A thread's checkpoints as a branch tree. Only the rows in view exist, however many there are.

import { duration, h, reconcile, svg } from "./dom.js";

const ROW = 34;
const LANE = 14;
const MOST_LANES = 8;
const SPARE_ROWS = 8;

export function origin(step) {
  const names = [...new Set(step.written_by)].join(", ");
  if (names === "__start__") return "start";
  return names || ({ update: "edit", loop: "step" }[step.source] ?? step.source);
}

export function timeline(hrefOf) {
  const rows = h("div.rows");
  const element = h("div.timeline", { onscroll: () => draw(), "aria-label": "Checkpoints" }, rows);
  let steps = [];
  let marks = {};
  let lanes = 1;
  new ResizeObserver(() => draw()).observe(element);

  function draw() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - SPARE_ROWS);
    const count = Math.ceil(element.clientHeight / ROW) + 2 * SPARE_ROWS;
    const shown = steps.slice(first, first + count).map((step, at) => ({
      step,
      index: first + at,
      href: hrefOf(step),
      mark: Object.keys(marks).find((name) => marks[name] === step.checkpoint_id),
      lanes,
    }));
    reconcile(rows, shown, (each) => JSON.stringify(each), row);
  }

  return {
    element,
    setSteps(fresh) {
      // New steps arrive at the top, and must not move the rows that are being read.
      const added = fresh.findIndex((step) => step.checkpoint_id === steps[0]?.checkpoint_id);
      steps = fresh;
      lanes = Math.min(MOST_LANES, 1 + steps.reduce((most, { lane }) => Math.max(most, lane), 0));
      rows.style.height = `${steps.length * ROW}px`;
      if (element.scrollTop > 0 && added > 0) element.scrollTop += added * ROW;
      draw();
    },
    mark(fresh) {
      marks = fresh;
      draw();
    },
    reveal(index) {
      const top = index * ROW;
      element.scrollTop = Math.min(
        top,
        Math.max(element.scrollTop, top + ROW - element.clientHeight),
      );
    },
  };
}

function row({ step, index, href, mark, lanes }) {
  const element = h(
    `a.step.${mark ?? ""}`,
    { href, "aria-current": mark === "selected" && "true" },
    branches(step, lanes),
    h("span.number", String(step.step)),
    h(`span.origin.${step.source === "loop" ? "" : "event"}`, origin(step)),
    step.outcome
      ? h(
          "span.flag",
          { "data-status": step.outcome },
          `→ ${step.next.length === 1 ? step.next[0] : ""} ${step.outcome}`,
        )
      : step.asked && h("span.flag", "→ asked"),
    h("span.took", duration(step.duration)),
  );
  element.style.top = `${index * ROW}px`;
  return element;
}

function branches({ lane, above, passing, parent_id, source }, lanes) {
  const x = (each) => LANE * (Math.min(each, lanes - 1) + 0.5);
  const line = (each, d) => svg(`path.lane-${each % 4}`, { d });
  const middle = ROW / 2;
  return svg(
    "svg",
    { width: LANE * lanes, height: ROW, "aria-hidden": "true" },
    passing.map((each) => line(each, `M${x(each)} 0V${ROW}`)),
    above.map((each) => line(each, `M${x(each)} 0Q${x(each)} ${middle} ${x(lane)} ${middle}`)),
    parent_id && line(lane, `M${x(lane)} ${middle}V${ROW}`),
    svg(`circle.lane-${lane % 4}.${source === "loop" ? "" : "hollow"}`, {
      cx: x(lane),
      cy: middle,
      r: 4,
    }),
  );
}
