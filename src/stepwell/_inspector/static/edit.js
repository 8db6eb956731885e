// The dialog that edits a checkpoint's state, making a new one.

import { get, link, post } from "./api.js";
import { h, toast } from "./dom.js";

const HINTS = {
  key: "The value is replaced, whatever its reducer. What you leave alone keeps its type.",
  update: "A JSON object, applied through the reducers as if a node had returned it.",
};

export async function openEditor(page, step, chosenKey = step.state[0]?.key ?? "") {
  const place = { ...page.place, at: step.checkpoint_id };
  const nodes = (await page.shape)?.nodes.filter((name) => name !== "__end__") ?? [];
  const option = (value, label = value) => h("option", { value }, label);
  const key = h(
    "select",
    { onchange: load },
    step.state.map(({ key }) => option(key)),
    option("", "Several keys, as an update"),
  );
  const asNode = h(
    "select",
    option("", "The node that wrote this step"),
    nodes.map((name) => option(name)),
  );
  const text = h("textarea.code", {
    rows: 14,
    spellcheck: "false",
    required: true,
    "aria-label": "New value",
  });
  const [hint, problem] = [h("p.muted"), h("p.bad", { role: "alert" })];

  async function load() {
    const wanted = key.value;
    [hint.textContent, problem.textContent] = [wanted ? HINTS.key : HINTS.update, ""];
    [text.value, text.disabled] = ["", true];
    const draft = wanted
      ? await get("draft", { ...place, key: wanted }).catch(complain)
      : { text: "{\n  \n}" };
    if (!draft || key.value !== wanted) return;
    [text.value, text.disabled] = [draft.text, false];
    text.focus();
  }

  function complain(error) {
    problem.textContent = error.message;
  }

  async function onsubmit(event) {
    event.preventDefault();
    fieldset.disabled = true;
    const made = await post("edit", {
      ...place,
      key: key.value,
      text: text.value,
      as_node: asNode.value,
    }).catch(complain);
    fieldset.disabled = false;
    if (!made) return;
    dialog.close();
    const runs = event.submitter.value === "run";
    location.assign(
      runs ? link("thread", { id: place.thread }) : page.link({ at: made.checkpoint_id }),
    );
    if (runs)
      await post("run", { ...place, at: made.checkpoint_id }).catch((error) =>
        toast(error.message, "bad"),
      );
  }

  const fieldset = h(
    "fieldset.stack",
    h("h2", `Edit step ${step.step}`),
    h("p.muted", "This adds a checkpoint after it, where the thread goes on. No history is lost."),
    h(
      "div.sides",
      h("label", h("span", "Key"), key),
      h("label", h("span", "Continue as if written by"), asNode),
    ),
    text,
    hint,
    problem,
    h(
      "div.actions",
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h("button", "Fork"),
      h("button.primary", { value: "run" }, "Fork and run"),
    ),
  );
  const dialog = h("dialog", { onclose: () => dialog.remove() }, h("form", { onsubmit }, fieldset));
  document.body.append(dialog);
  dialog.showModal();
  key.value = chosenKey;
  await load();
}
