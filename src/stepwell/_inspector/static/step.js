// One checkpoint: what made it, its state, what changed, and the tasks that run from it.

import { get, link, post, toNumber } from "./api.js";
import {
  batches,
  duration,
  empty,
  fill,
  folded,
  h,
  number,
  pill,
  plural,
  shortId,
  size,
  time,
  toast,
} from "./dom.js";
import { openEditor } from "./edit.js";
import { origin } from "./timeline.js";
import { isConversation, prose, showValue, tree } from "./values.js";

const RECENT_MESSAGES = 12;

export function stepView(page, step) {
  const tabs = {
    state: ["State", null, stateTab],
    changes: ["Changes", step.change_count, changesTab],
    tasks: ["Tasks", step.ran.length + step.tasks.length, tasksTab],
  };
  const chosen = Object.hasOwn(tabs, page.params.tab) ? page.params.tab : "state";
  const tabLinks = Object.entries(tabs).map(([tab, [title, count]]) =>
    h(
      `a.${tab === chosen ? "on" : ""}`,
      { href: page.link({ tab }) },
      title,
      count ? h("span.count", number(count)) : null,
    ),
  );
  const failed = chosen === "tasks" ? [] : step.tasks.filter(({ status }) => status === "failed");
  return [
    heading(page, step),
    h("nav.tabs", tabLinks),
    h(
      "div.stack.body",
      batches(failed, (task) => taskCard(page, task), 3),
      tabs[chosen][2](page, step),
    ),
  ];
}

function heading(page, step) {
  const { thread, ns } = page.place;
  const at = step.checkpoint_id;
  const [outerNs, outerAt] = Object.entries(step.parents).sort().at(-1) ?? [];
  const subgraphs = [...step.ran, ...step.tasks].flatMap((task) => task.subgraphs);
  const other = suggestedOther(page, at);
  const replay = () => location.assign(link("thread", { id: thread, tab: page.params.tab }));
  return h(
    "header.step-title",
    h("h2", `Step ${step.step}`, h("span.mono", origin(step))),
    h(
      "div.actions",
      other && h("a.button", { href: page.link({ at, vs: other }) }, "Compare"),
      page.canSteer &&
        step.tasks.length > 0 &&
        actionButton("Replay", { thread, ns, at }, "", replay),
      page.canSteer && h("button", { onclick: () => openEditor(page, step) }, "Edit and fork"),
    ),
    h(
      "div.facts",
      h("span.mono", { title: at }, shortId(at)),
      time(step.created_at),
      page.find(at)?.duration > 0 && h("span", `took ${duration(page.find(at).duration)}`),
      h(
        "span",
        step.tasks.length ? `next: ${page.find(at)?.next.join(", ")}` : "nothing runs next",
      ),
      outerAt &&
        h(
          "a",
          { href: link("thread", { id: thread, ns: outerNs, at: outerAt }) },
          "↑ calling step",
        ),
      [...new Set(subgraphs)].slice(0, 4).map((inner) => subgraphLink(page, inner)),
      page.params.at &&
        page.steps[0].checkpoint_id !== at &&
        h("a", { href: page.link({ at: "" }) }, "Go to newest"),
    ),
  );
}

/** The end of the newest other branch, or else a neighbour on this one. */
function suggestedOther(page, at) {
  const here = page.find(at);
  const tip = page.steps.find((step) => !step.above.length && step.lane !== here?.lane);
  return (tip ?? page.find(here?.parent_id) ?? page.steps.find((step) => step !== here))
    ?.checkpoint_id;
}

function subgraphLink(page, ns) {
  const name = ns
    .split("|")
    .slice(page.place.ns?.split("|").length ?? 0)
    .map((part) => part.split(":")[0]);
  return h(
    "a",
    { href: link("thread", { id: page.place.thread, ns }), title: ns },
    `↳ inside ${name.join(" › ")}`,
  );
}

/** A button that runs the thread from `place`. */
export function actionButton(label, place, kind, onStart = () => {}) {
  async function onclick() {
    button.disabled = true;
    onStart();
    await post("run", place).catch((error) => toast(error.message, "bad"));
    button.disabled = false;
  }
  const button = h(
    `button.${kind}`,
    { onclick, title: place.at && "Run again from here, on a new branch" },
    label,
  );
  return button;
}

function stateTab(page, step) {
  if (!step.state.length) return empty("The state is empty", "Nothing has been written yet.");
  const changed = new Set(step.changes.map(({ path }) => path[0]));
  // Conversations are long, so the short values come first.
  const entries = step.state.toSorted((a, b) => isConversation(a.value) - isConversation(b.value));
  return h(
    "div.keys",
    batches(entries, (entry) => stateKey(page, step, entry, changed.has(entry.key))),
  );
}

function stateKey(page, step, { key, bytes, value, skipped }, isChanged) {
  const isChat = isConversation(value);
  const body = h("div.value");
  let [items, isRaw] = [value, false];
  let count = isChat ? RECENT_MESSAGES : value?.length;
  const total = Array.isArray(value) ? value.length + skipped : 0;
  async function earlier() {
    count += 100;
    if (items.length < Math.min(count, total))
      items = await get("value", { ...page.place, at: step.checkpoint_id, key });
    draw();
  }
  function draw() {
    const shown = total ? items.slice(-count) : items;
    const hidden = total && total - shown.length;
    const more =
      hidden > 0 && h("button.more", { onclick: earlier }, `Show earlier (${number(hidden)} more)`);
    fill(body, more, (isRaw ? tree : showValue)(shown, hidden));
  }
  function toggleRaw({ target }) {
    isRaw = !isRaw;
    target.textContent = isRaw ? "Conversation" : "Fields";
    draw();
  }
  draw();
  const title = h(
    "div.key-title",
    h("h3", key),
    isChanged && h("span.changed", { title: "Changed in this step" }),
    isChat && h("span.muted", `${plural(total, "message")}, ${size(bytes)}`),
  );
  const tools = h(
    "div.tools",
    isChat && h("button.quiet", { onclick: toggleRaw }, "Fields"),
    page.canSteer &&
      h(
        "button.quiet",
        { onclick: () => openEditor(page, step, key), "aria-label": `Edit ${key}` },
        "Edit",
      ),
  );
  return h(`section.key.${isChat ? "wide" : ""}`, title, tools, body);
}

export const pathText = ([key, ...rest]) =>
  key + rest.map((part) => (typeof part === "number" ? `[${part}]` : `.${part}`)).join("");

export const leftOut = ({ changes, change_count }) =>
  change_count > changes.length &&
  h(
    "p.muted",
    `These are the first ${changes.length} of ${number(change_count)}. stepwell diff lists all.`,
  );

function changesTab(_, step) {
  if (!step.changes.length)
    return empty("Nothing changed", "The state is as it was a step before.");
  const change = (each) =>
    h(
      "section.change",
      h("h3", pathText(each.path)),
      "old" in each && h("div.old", showValue(each.old)),
      "new" in each && h("div.new", showValue(each.new)),
    );
  const pruned =
    step.is_parent_pruned && h("p.muted", "The step before was pruned, so all is shown as new.");
  return [pruned, batches(step.changes, change, 50), leftOut(step)];
}

function tasksTab(page, { ran, tasks }) {
  const group = (title, list) =>
    list.length > 0 && [h("h3.group", title), batches(list, (task) => taskCard(page, task), 20)];
  if (!ran.length && !tasks.length)
    return empty("No tasks", "Nothing ran to make this step, and nothing runs from it.");
  return [group("Made this step", ran), group("Run from this step", tasks)];
}

function taskCard(page, task) {
  const part = (title, content) => h("div.part", h("span.muted", title), h("div.value", content));
  const asked = (question) => [
    part("asked", showValue(question.value)),
    "answer" in question && part("answer", showValue(question.answer)),
    question.expired && part("answer", "None came in time."),
  ];
  return h(
    "article.task",
    { "data-status": task.status },
    h(
      "header",
      h("strong.mono", task.name),
      pill(task.status),
      task.attempts > 1 && h("span.muted", `${task.attempts} attempts`),
      task.handler && h("span.muted", `handled by ${task.handler}`),
      task.subgraphs?.slice(0, 20).map((ns) => subgraphLink(page, ns)),
      h("span.muted.push", duration(toNumber(task.duration))),
    ),
    task.input != null && part("input", tree(task.input)),
    task.interrupts?.map(asked),
    task.writes?.map(([key, value]) => part(key, showValue(value))),
    task.error && prose(task.error, "p.prose.bad.mono"),
    task.traceback && folded("trace", "Traceback", () => h("pre", task.traceback), true),
    task.calls?.length > 0 &&
      folded("trace", plural(task.calls.length, "call"), () =>
        h(
          "div.stack",
          batches(task.calls, (call) => taskCard(page, call), 20),
        ),
      ),
  );
}
