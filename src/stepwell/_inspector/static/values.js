// Described values: as a tree that unfolds on demand, or as a conversation.

import { batches, folded, h, number, plural } from "./dom.js";

const LONG_TEXT = 2000;

const isObject = (value) => value !== null && typeof value === "object" && !JSON.isRawJSON?.(value);

const isMessage = (value) =>
  isObject(value) &&
  "content" in value &&
  (typeof value.role === "string" ||
    (typeof value.$type === "string" && /Message(Chunk)?$/.test(value.$type)));

export const isConversation = (value) =>
  Array.isArray(value) && value.length > 0 && value.every(isMessage);

export function showValue(value, firstIndex = 0) {
  if (isConversation(value)) return conversation(value);
  return isMessage(value) ? conversation([value]) : tree(value, firstIndex);
}

export function preview(value, depth = 0) {
  if (typeof value === "string")
    return depth ? JSON.stringify(value.slice(0, 120)) : value.slice(0, 200);
  if (!isObject(value)) return JSON.stringify(value);
  const isList = Array.isArray(value);
  const entries = entriesOf(isList ? value.slice(0, 7) : value);
  const parts = entries
    .slice(0, depth > 1 ? 0 : 6)
    .map(([key, item]) => (isList ? "" : `${key}: `) + preview(item, depth + 1));
  const text = [...parts, ...(entries.length > parts.length ? ["…"] : [])].join(", ");
  return isList ? `[${text}]` : depth ? `{${text}}` : text;
}

const typeOf = (value) => (typeof value.$type === "string" ? value.$type : undefined);

const entriesOf = (value) =>
  Object.entries(value).filter(([key]) => key !== "$type" || !typeOf(value));

export function prose(text, selector = "span.prose") {
  if (text.length <= LONG_TEXT) return h(selector, text);
  const onclick = () => (element.textContent = text);
  const label = `Show all ${number(text.length)} characters`;
  const element = h(selector, text.slice(0, LONG_TEXT), "… ", h("button.more", { onclick }, label));
  return element;
}

export function tree(value, firstIndex = 0) {
  if (!isBranch(value)) return h("div.tree", leaf(value));
  const type = typeOf(value);
  return h("div.tree", type && h("span.type", type), children(value, 0, firstIndex));
}

const isBranch = (value) => isObject(value) && Object.keys(value).length > 0;

function leaf(value) {
  if (typeof value === "string") return prose(value, "span.prose.string");
  return h(
    isObject(value) || value === null ? "span.muted" : "span.literal",
    JSON.stringify(value),
  );
}

function children(value, depth, firstIndex = 0) {
  const isList = Array.isArray(value);
  const entries = entriesOf(value);
  return batches(entries, ([key, item], index) => {
    const name = h(isList ? "span.muted" : "span.name", `${isList ? firstIndex + index : key}: `);
    if (!isBranch(item)) return h("div.entry", name, leaf(item));
    const kind = Array.isArray(item) ? plural(item.length, "item") : typeOf(item);
    const summary = [name, kind && h("span.type", kind), h("span.preview", preview(item))];
    const opens = depth === 0 && entries.length <= 3 && Object.keys(item).length <= 8;
    return folded("branch", summary, () => h("div.nested", children(item, depth + 1)), opens);
  });
}

const ROLES = { human: "user", ai: "assistant" };

function roleOf(message) {
  const role = String(message.role ?? message.$type.replace(/Message(Chunk)?$/, "")).toLowerCase();
  return Object.hasOwn(ROLES, role) ? ROLES[role] : role;
}

function conversation(messages) {
  return h("div.conversation", batches(messages, bubble, 200));
}

function bubble(message) {
  const role = roleOf(message);
  const tokens = message.usage_metadata?.total_tokens;
  const calls = [message.tool_calls, message.invalid_tool_calls].filter(Array.isArray).flat();
  const who = [
    h("span.role", role),
    message.name && h("span.mono", preview(message.name)),
    message.status === "error" && h("span.bad", "failed"),
    typeof tokens === "number" && plural(tokens, "token"),
  ];
  return h(
    "div.message",
    { "data-role": role },
    h("div.who", who),
    h("div.said", [message.content].flat().map(block), calls.filter(isObject).map(toolCall)),
  );
}

function block(content) {
  const text = content?.type === "text" ? content.text : content;
  if (text == null || text === "") return null;
  return typeof text === "string" ? prose(text, "div.prose") : tree(text);
}

function toolCall(call) {
  const name = preview(call.name ?? call.function?.name ?? "tool");
  const given = call.args ?? call.function?.arguments ?? {};
  const summary = [h("strong", name), h("span.arguments", `(${preview(given)})`)];
  return folded("call", summary, () => tree(call));
}
