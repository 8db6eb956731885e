// The list of threads, and the inbox of open questions.

import { go, link, route, watcher } from "./api.js";
import { empty, fill, h, number, pill, reconcile, time } from "./dom.js";
import { showQuestions } from "./questions.js";
import { preview } from "./values.js";

const STATUSES = ["busy", "interrupted", "sleeping", "error", "crashed", "idle"];

export function threadsPage(overview, first) {
  const filters = h("div.filters");
  const list = h("div.panel.scroll-x");
  const pages = h("div.pager");
  let typing;
  const search = h("input.search", {
    type: "search",
    placeholder: "Search thread ids   /",
    "aria-label": "Search thread ids",
    value: first.search,
    oninput() {
      clearTimeout(typing);
      const apply = () => ({ status: route().params.status, search: search.value });
      typing = setTimeout(() => search.isConnected && go("threads", apply(), true), 120);
    },
  });
  const load = watcher("threads", ({ threads, next }, params) => {
    const isFiltered = params.status || params.search;
    const hint = isFiltered ? "None matches the filter." : "They appear here as graphs run.";
    fill(list, threads.length ? threadTable(threads) : empty("No threads", hint));
    fill(pages, pager("threads", params, next));
  });
  const title = h("div.title", h("h1", "Threads"), search);
  return {
    element: h("div.listing", title, filters, list, pages),
    refresh({ status, search: text, after }) {
      if (document.activeElement !== search) search.value = text ?? "";
      const chips = statusChips(overview.counts, status, text);
      reconcile(
        filters,
        chips,
        (chip) => chip.outerHTML,
        (chip) => chip,
      );
      return load({ status, search: text, after });
    },
    onKey(event) {
      if (event.key !== "/") return;
      event.preventDefault();
      search.focus();
    },
  };
}

function statusChips(counts, chosen, search) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  return [undefined, ...STATUSES].map((status) =>
    h(
      `a.chip.${status === chosen ? "on" : ""}`,
      { href: link("threads", { status, search }), "data-status": status },
      status ?? "all",
      h("span.muted", number(status ? (counts[status] ?? 0) : total)),
    ),
  );
}

function threadTable(threads) {
  const titles = ["Thread", "Status", "Next", "Waiting on", "Graph", "Updated"];
  return h(
    "table.threads",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", title)),
      ),
    ),
    h("tbody", threads.map(threadRow)),
  );
}

function threadRow(thread) {
  const href = link("thread", { id: thread.thread_id });
  const owner = thread.owner && h("span.muted", ` ${thread.owner}`);
  return h(
    "tr",
    { onclick: (event) => event.target.closest("a") || location.assign(href) },
    h("td", h("a.id", { href, title: thread.thread_id }, thread.thread_id), owner),
    h("td", pill(thread.status)),
    h("td.mono", thread.next.join(", ")),
    h(`td.${thread.error ? "bad" : ""}`, note(thread)),
    h("td.muted", thread.graph),
    h("td.muted", time(thread.updated_at)),
  );
}

function note({ error, status, wake_at, interrupts }) {
  if (error) return error.slice(0, 200);
  if (status === "sleeping") return ["wakes ", time(wake_at)];
  return interrupts
    .slice(0, 3)
    .map((asked) => preview(asked.value))
    .join("; ");
}

function pager(page, { status, search, after }, next) {
  const to = (cursor) => ({ href: link(page, { status, search, after: cursor }) });
  return [after && h("a.button", to(), "← Newest"), next && h("a.button", to(next), "Older →")];
}

export function inboxPage(overview) {
  const cards = h("div.stack");
  const nothing = h(
    "div",
    { hidden: true },
    empty("Nothing is waiting", "Open questions appear here."),
  );
  const pages = h("div.pager");
  const load = watcher("threads", ({ threads, next }, params) => {
    const waiting = threads.flatMap((thread) =>
      thread.interrupts.length ? thread.interrupts.map((asked) => ({ thread, asked })) : { thread },
    );
    showQuestions(cards, waiting, overview, true);
    nothing.hidden = waiting.length > 0;
    fill(pages, pager("inbox", params, next));
  });
  return {
    element: h("div.listing.narrow", h("div.title", h("h1", "Inbox")), cards, nothing, pages),
    refresh: ({ after }) => load({ waiting: "yes", after }),
  };
}
