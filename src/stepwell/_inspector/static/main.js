// The shell: one page at a time, asked to refresh itself while the tab is visible.

import { adoptToken, Offline, route, watcher } from "./api.js";
import { empty, fill, number, refreshTimes } from "./dom.js";
import { inboxPage, threadsPage } from "./lists.js";
import { threadPage } from "./thread.js";

const PAGES = { threads: threadsPage, inbox: inboxPage, thread: threadPage };
const PAUSE_MS = 1200;

const byId = (id) => document.getElementById(id);
let overview = null;
let current = null;

const refreshOverview = watcher("overview", (fresh) => {
  overview = Object.assign(overview ?? {}, fresh);
  byId("database").textContent = fresh.title;
  byId("mode").hidden = fresh.graphs.length > 0;
  byId("waiting").hidden = !fresh.counts.interrupted;
  byId("waiting").textContent = number(fresh.counts.interrupted ?? 0);
});

async function refreshPage() {
  const { page, params } = route();
  const name = Object.hasOwn(PAGES, page) ? page : "threads";
  const key = JSON.stringify([name, params.id, params.ns]);
  if (current?.key !== key) {
    current = { key, ...PAGES[name](overview, params) };
    document.title = `${params.id ?? name} · stepwell`;
    fill(byId("page"), current.element);
    for (const tab of document.querySelectorAll("nav a")) {
      tab.classList.toggle("on", tab.dataset.pages.split(" ").includes(name));
    }
  }
  await current.refresh(params);
}

async function refresh(withOverview) {
  adoptToken();
  const address = location.hash;
  try {
    if (withOverview || !overview) await refreshOverview();
    await refreshPage();
    showConnection("live");
  } catch (error) {
    if (address !== location.hash) return;
    const isOffline = error instanceof Offline;
    showConnection(isOffline ? "offline" : "live");
    if (isOffline && current) return; // What was last shown is still worth reading.
    current = null;
    if (!byId("page").textContent.endsWith(error.message)) {
      fill(byId("page"), empty("This cannot be shown", error.message));
    }
  }
}

function showConnection(state) {
  if (byId("connection").className === state) return;
  byId("connection").className = byId("connection").textContent = state;
}

async function poll() {
  const started = performance.now();
  if (!document.hidden || !current) await refresh(true);
  refreshTimes();
  // A slow database is asked less often.
  setTimeout(poll, Math.max(PAUSE_MS, 4 * (performance.now() - started)));
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
}

byId("theme").addEventListener("click", () => {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (localStorage.getItem("theme")) localStorage.removeItem("theme");
  else localStorage.setItem("theme", prefersDark ? "light" : "dark");
  applyTheme();
});
addEventListener("hashchange", () => refresh(false));
addEventListener("changed", () => refresh(true));
addEventListener("keydown", (event) => {
  const isTyping = event.target.closest("input, textarea, select, dialog");
  if (!isTyping && !event.metaKey && !event.ctrlKey && !event.altKey) current?.onKey?.(event);
});
applyTheme();
poll();
