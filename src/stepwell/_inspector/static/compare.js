// Two checkpoints side by side: how each branch got there, and where their states differ.

import { get } from "./api.js";
import { batches, empty, h, shortId } from "./dom.js";
import { leftOut, pathText } from "./step.js";
import { origin } from "./timeline.js";
import { showValue } from "./values.js";

const LONGEST_ROUTE = 12;

export async function comparison(page, left, right) {
  const found = await get("compare", {
    ...page.place,
    left: left.checkpoint_id,
    right: right.checkpoint_id,
  });
  const { common, routes } = parting(page, left, right);
  const swap = page.link({ at: right.checkpoint_id, vs: left.checkpoint_id });
  return [
    h(
      "header.step-title",
      h("h2", "Compare"),
      h(
        "div.actions",
        h("a.button", { href: swap }, "Swap"),
        h("a.button", { href: page.link({ vs: "" }) }, "Close"),
      ),
      h(
        "div.facts",
        common && h("span", `They share the history up to step ${common.step}.`),
        h("span", "Choose a checkpoint in the list to change the right side."),
      ),
    ),
    h("div.sides.heads", side("selected", left, routes[0]), side("other", right, routes[1])),
    h(
      "div.stack.body",
      found.changes.length
        ? batches(paired(found.changes), difference, 50)
        : empty("The states are the same"),
      leftOut(found),
      found.changes.length > 0 &&
        found.same.length > 0 &&
        h("p.muted", `The same on both sides: ${found.same.join(", ")}`),
    ),
  ];
}

/** The last checkpoint that both descend from, and the steps of each since. */
function parting(page, ...ends) {
  const routes = [[], []];
  while (ends[0] && ends[1] && ends[0] !== ends[1]) {
    const newer = ends[0].checkpoint_id > ends[1].checkpoint_id ? 0 : 1;
    routes[newer].push(ends[newer]);
    ends[newer] = page.find(ends[newer].parent_id);
  }
  return { common: ends[0] === ends[1] && ends[0], routes };
}

function side(mark, step, route) {
  const names = route
    .slice(0, LONGEST_ROUTE)
    .reverse()
    .map((each) => h("span", origin(each)));
  return h(
    `div.side.${mark}`,
    h("strong", `Step ${step.step} `),
    h("span.mono.muted", shortId(step.checkpoint_id)),
    h("div.route", route.length > LONGEST_ROUTE && h("span", "…"), names),
  );
}

/** An item that only the left has, then one that only the right has, share a row. */
function paired(changes) {
  const rows = [];
  for (const change of changes) {
    const last = rows.at(-1);
    const fits =
      last &&
      !("new" in last) &&
      !("old" in change) &&
      pathText(last.path) === pathText(change.path);
    if (fits) last.new = change.new;
    else rows.push({ ...change });
  }
  return rows;
}

function difference(change) {
  const cell = (name, mark) =>
    name in change ? h(`div.${mark}`, showValue(change[name])) : h("div.absent", "absent");
  return h(
    "section.change",
    h("h3", pathText(change.path)),
    h("div.sides", cell("old", "selected"), cell("new", "other")),
  );
}
