// An open question, with a form that follows its response schema.

import { link, post, toNumber } from "./api.js";
import { h, reconcile, time, toast } from "./dom.js";
import { actionButton } from "./step.js";
import { prose, showValue } from "./values.js";

const SETTLING_MS = 500;

/** Items are `{ thread, asked }`; one with nothing asked has stopped at a breakpoint or an edit. */
export function showQuestions(parent, items, overview, namesThreads = false) {
  // A copied thread has the same question ids as its original.
  const keyOf = ({ thread, asked }) => `${asked?.id ?? thread.updated_at} ${thread.thread_id}`;
  const keys = () => [...parent.children].map((child) => child.dataset.key);
  // A click must not land on a question that has only just moved under the pointer. So new cards
  // go last, and after a card leaves, clicks wait.
  const before = keys();
  const place = (item) => before.indexOf(keyOf(item)) + 1 || before.length + 1;
  const card = ({ thread, asked }) => questionCard(thread, asked, overview, namesThreads);
  reconcile(
    parent,
    items.toSorted((a, b) => place(a) - place(b)),
    keyOf,
    card,
  );
  if (keys().slice(0, before.length).join() === before.join()) return;
  parent.style.pointerEvents = "none";
  setTimeout(() => (parent.style.pointerEvents = ""), SETTLING_MS);
}

function questionCard(thread, asked, overview, namesThread) {
  const about = [
    namesThread && h("a.id", { href: link("thread", { id: thread.thread_id }) }, thread.thread_id),
    h(
      "span",
      !asked && "stopped before ",
      h("span.mono", thread.next.join(", ")),
      asked && " asks",
    ),
    h(
      "span.muted.push",
      asked?.deadline ? ["expires ", time(asked.deadline)] : time(thread.updated_at),
    ),
  ];
  const canSteer = overview.graphs.includes(thread.graph);
  if (!asked) {
    const onward = canSteer && actionButton("Continue", { thread: thread.thread_id });
    return h("article.question", h("header", about, onward));
  }
  const value = typeof asked.value === "string" ? prose(asked.value) : showValue(asked.value);
  const form = canSteer
    ? answerForm(thread.thread_id, asked)
    : h("p.muted", "To answer here, start the inspector with this thread's --graph.");
  return h("article.question", h("header", about), h("div.asked", value), form);
}

function answerForm(thread, asked) {
  const problem = h("p.bad", { role: "alert" });
  const root = asked.response_schema ?? {};
  const { fields, read, choices } = controls(resolved(root, root), root);
  const buttons = choices?.map(([label, value]) => h("button", { value }, label));
  const fieldset = h("fieldset", fields, buttons ?? h("button.primary", "Answer"));
  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    try {
      const answer = choices ? event.submitter.value : read();
      fieldset.disabled = true;
      await post("answer", { thread, question: asked.id, answer });
      toast(`Answered ${thread}`);
    } catch (error) {
      if (problem.isConnected) problem.textContent = error.message;
      else toast(error.message, "bad");
    } finally {
      fieldset.disabled = false;
    }
  }
  return h("form.answer", { onsubmit }, fieldset, problem);
}

function resolved(schema, root) {
  const name = schema?.$ref?.split("/").pop();
  const options = schema?.anyOf?.filter((option) => option.type !== "null");
  if (options?.length === 1) return { ...resolved(options[0], root), ...schema, anyOf: undefined };
  return { ...root.$defs?.[name], ...schema };
}

function choicesOf(schema) {
  if (schema.type === "boolean")
    return [
      ["Yes", "true"],
      ["No", "false"],
    ];
  const labelled = (value) => [
    typeof value === "string" ? value : JSON.stringify(value),
    JSON.stringify(value),
  ];
  return Array.isArray(schema.enum) ? schema.enum.map(labelled) : undefined;
}

/** `read` gives the answer as JSON text. With `choices`, the button that was pressed does. */
function controls(schema, root) {
  const choices = choicesOf(schema);
  if (choices && choices.length <= 6) return { choices };
  if (schema.properties) return objectControls(schema, root);
  if (choices || ["string", "integer", "number"].includes(schema.type)) {
    const { input, read } = field(schema, true);
    input.setAttribute("aria-label", "Answer");
    return { fields: input, read };
  }
  const input = h("textarea", {
    rows: 1,
    required: true,
    "aria-label": "Answer",
    placeholder: "Answer",
  });
  const kinds = ["Text", "JSON"].map((kind) => h("option", kind));
  const kind = h("select", { "aria-label": "Answer as" }, schema.type ? kinds.reverse() : kinds);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    input.form.requestSubmit();
  });
  const read = () => (kind.value === "JSON" ? input.value : JSON.stringify(input.value));
  return { fields: [input, kind], read };
}

function objectControls(schema, root) {
  const parts = Object.entries(schema.properties).map(([name, given]) => {
    const property = resolved(given, root);
    return { name, property, ...field(property, schema.required?.includes(name)) };
  });
  const fields = parts.map(({ name, property, input }) =>
    h("label", { title: property.description }, h("span", property.title ?? name), input),
  );
  const filled = () => parts.filter(({ input }) => input.value !== "");
  const pair = ({ name, read }) => `${JSON.stringify(name)}: ${read()}`;
  return { fields, read: () => `{${filled().map(pair).join(", ")}}` };
}

function field(schema, required) {
  const choices = choicesOf(schema);
  if (choices) {
    const options = [["", ""], ...choices].map(([label, value]) => h("option", { value }, label));
    const input = h("select", { required }, options);
    return { input, read: () => input.value };
  }
  const hint =
    schema.default == null || schema.default === "" ? null : JSON.stringify(schema.default);
  if (schema.type === "integer" || schema.type === "number") {
    const limits = { min: toNumber(schema.minimum), max: toNumber(schema.maximum) };
    const step = schema.type === "number" && "any";
    const input = h("input", { type: "number", step, required, placeholder: hint, ...limits });
    // A browser accepts ".5" and "007", and JSON does not.
    const isExact = () => /^-?(0|[1-9]\d*)(\.\d+)?$/.test(input.value);
    return { input, read: () => (isExact() ? input.value : String(input.valueAsNumber)) };
  }
  const isText = schema.type === "string";
  const input = h("input", { required, placeholder: hint ?? (isText ? "" : "JSON") });
  return { input, read: () => (isText ? JSON.stringify(input.value) : input.value) };
}
