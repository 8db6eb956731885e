// One thread: its timeline, the chosen step or comparison, and its graph.

import { get, go, link, watcher } from "./api.js";
import { comparison } from "./compare.js";
import { fill, h, pill, plural, time } from "./dom.js";
import { drawGraph, observedShape } from "./graph.js";
import { showQuestions } from "./questions.js";
import { actionButton, stepView } from "./step.js";
import { timeline } from "./timeline.js";

const WINDOW = 100;
const MOST_NODES = 300;
const MOVES = { ArrowUp: -1, k: -1, ArrowDown: 1, j: 1 };

export const threadPage = (overview, params) => {
  const page = new ThreadPage(overview, params);
  return {
    element: page.element,
    refresh: (now) => page.refresh(now),
    onKey: (event) => page.onKey(event),
  };
};

class ThreadPage {
  steps = [];
  indexes = new Map();
  firstShown = Promise.withResolvers();
  header = h("header.thread-title");
  questions = h("div.stack.questions");
  total = h("span.muted");
  detail = h("div.detail");
  drawing = h("div.drawing");
  drawingNote = h("span.muted");
  timeline = timeline((step) => link("thread", this.choosing(step)));
  watchHistory = watcher("history", (newest) => this.takeHistory(newest));
  watchThread = watcher("thread", (thread) => this.showThread(thread));
  watchStep = watcher("step", (step) => (this.step = step));

  constructor(overview, { id, ns }) {
    Object.assign(this, { overview, place: { thread: id, ns }, params: { id, ns } });
    const jump = h("input.jump", {
      type: "number",
      placeholder: "Go to step",
      "aria-label": "Go to step",
      onchange: () => this.choose(this.steps.find(({ step }) => step === jump.valueAsNumber)),
    });
    const legend = h("div.legend", h("span.wrote", "wrote this step"), h("span.due", "runs next"));
    this.element = h(
      "div.thread",
      this.header,
      h("section.panel.history", h("h2", this.total, jump), this.timeline.element),
      h("div.middle", this.questions, h("section.panel", this.detail)),
      h("section.panel.map", h("h2", "Graph", this.drawingNote), this.drawing, legend),
    );
  }

  get selected() {
    return this.params.at ? this.find(this.params.at) : this.steps[0];
  }

  get canSteer() {
    return this.overview.graphs.includes(this.thread.graph);
  }

  find = (id) => this.steps[this.indexes.get(id)];

  /** The page's address with some parts changed. */
  link = (changes) => link("thread", { ...this.params, ...changes });

  /** While comparing, choosing a step changes the other side. */
  choosing = ({ checkpoint_id }) => ({
    ...this.params,
    [this.params.vs ? "vs" : "at"]: checkpoint_id,
  });

  choose(step) {
    if (step) go("thread", this.choosing(step), true);
  }

  onKey(event) {
    if (event.key === "Escape" && this.params.vs) location.assign(this.link({ vs: "" }));
    if (!Object.hasOwn(MOVES, event.key) || !this.selected) return;
    event.preventDefault();
    const from = this.indexes.get(this.params.vs ?? this.selected.checkpoint_id);
    this.choose(this.steps[from + MOVES[event.key]]);
  }

  async refresh(params) {
    const moved = JSON.stringify(params) !== JSON.stringify(this.params);
    const [steps, thread] = [this.steps, this.thread];
    this.params = params;
    this.shape ??= get("shape", this.place).catch(() => null);
    if (!moved || !this.selected) {
      await this.watchThread({ thread: this.place.thread });
      await this.watchHistory({ ...this.place, limit: WINDOW });
    }
    if (params.at && !this.selected) {
      this.firstShown.resolve();
      await this.loading;
    }
    if (!this.selected) throw new Error("There is no such checkpoint. It may have been pruned.");
    // While a subgraph runs, a step gains details that its row in the timeline does not show.
    const isRunning = this.thread.status === "busy" && this.selected === this.steps[0];
    const isStale = moved || isRunning || steps !== this.steps || thread !== this.thread;
    if (isStale) await this.showSelection(moved || !steps.length);
    this.firstShown.resolve();
  }

  /** Only the newest steps are polled. The rest are fetched again if they no longer join up. */
  async takeHistory(steps) {
    const at = this.indexes.get(steps.at(-1)?.checkpoint_id);
    const lanes = ({ lane, passing }) => `${lane} ${passing}`;
    const joins = at !== undefined && lanes(this.steps[at]) === lanes(steps.at(-1));
    if (steps.length < WINDOW) return this.setSteps(steps);
    if (joins) return this.setSteps([...steps, ...this.steps.slice(at + 1)]);
    if (this.steps.length) return (this.loading = this.loadAll());
    // On arrival the chosen step is shown first, and the older rows follow.
    await this.setSteps(steps);
    this.loading = this.firstShown.promise.then(() => this.loadAll());
  }

  async loadAll() {
    const steps = await get("history", this.place);
    const newer = this.indexes.get(steps[0]?.checkpoint_id) ?? 0;
    await this.setSteps([...this.steps.slice(0, newer), ...steps]);
  }

  async setSteps(steps) {
    this.steps = steps;
    this.indexes = new Map(steps.map((step, index) => [step.checkpoint_id, index]));
    this.total.textContent = plural(steps.length, "checkpoint");
    this.timeline.setSteps(steps);
    const known = await this.shape;
    const shape = known ?? observedShape(this.steps);
    if (JSON.stringify(shape) === this.drawn) return;
    this.drawn = JSON.stringify(shape);
    this.graph = shape.nodes.length <= MOST_NODES ? drawGraph(shape) : null;
    this.drawingNote.textContent = known ? "" : "as this thread took it";
    fill(
      this.drawing,
      this.graph?.element ?? h("p.muted", `${shape.nodes.length} nodes are too many to draw.`),
    );
    if (this.selected) this.graph?.mark(this.selected);
  }

  showThread(thread) {
    this.thread = thread;
    const { place } = this;
    const facts = Object.entries({ graph: thread.graph, owner: thread.owner, ...thread.metadata })
      .filter(([, value]) => value != null)
      .map(([name, value]) => h("span.tag", h("span.muted", name), ` ${value.rawJSON ?? value}`));
    const isStopped =
      ["error", "crashed", "interrupted"].includes(thread.status) && !thread.interrupts.length;
    const label = thread.status === "error" ? "Retry" : "Continue";
    fill(
      this.header,
      h("h1", h("a", { href: link("thread", { id: place.thread }) }, place.thread)),
      place.ns &&
        h(
          "span.path",
          place.ns.split("|").map((part) => h("span", part.split(":")[0])),
        ),
      pill(thread.status),
      facts,
      h(
        "span.muted.push",
        thread.wake_at && ["wakes ", time(thread.wake_at), " · "],
        "updated ",
        time(thread.updated_at),
      ),
      isStopped && this.canSteer && actionButton(label, { thread: place.thread }, "primary"),
    );
    showQuestions(
      this.questions,
      thread.interrupts.map((asked) => ({ thread, asked })),
      this.overview,
    );
  }

  async showSelection(reveals) {
    const { params, selected } = this;
    const other = params.vs && this.find(params.vs);
    this.timeline.mark({ selected: selected.checkpoint_id, other: params.vs });
    if (reveals) this.timeline.reveal(this.indexes.get((other || selected).checkpoint_id));
    this.graph?.mark(selected);
    this.element.classList.toggle("comparing", Boolean(other));
    const isAsking = selected === this.steps[0] && (!this.place.ns || selected.outcome);
    this.questions.hidden = Boolean(other) || !isAsking;
    if (!other) await this.watchStep({ ...this.place, at: selected.checkpoint_id });
    if (!other && this.step?.checkpoint_id !== selected.checkpoint_id) return; // Overtaken.
    // Drawing the same again would fold up what the reader has opened.
    const shown = [
      JSON.stringify(params),
      other ? selected.checkpoint_id : this.step,
      selected === this.steps[0],
    ];
    if (this.shown?.every((part, index) => part === shown[index])) return;
    const view = other ? await comparison(this, selected, other) : stepView(this, this.step);
    if (JSON.stringify(this.params) !== shown[0]) return;
    this.shown = shown;
    fill(this.detail, view);
  }
}
