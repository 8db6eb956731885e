// Building elements. Children that are not nodes become text, so no string is ever markup.

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, rest);
}

/** `h("a.quiet", { href }, ...children)`; the attributes are optional. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, rest);

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of present(children)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** Like `fill`, but items that stay keep their elements, and what is being typed into them. */
export function reconcile(parent, items, keyOf, render) {
  const kept = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const wanted = new Set(items.map(keyOf));
  for (const [key, child] of kept) if (!wanted.has(key)) child.remove();
  items.forEach((item, index) => {
    const element = kept.get(keyOf(item)) ?? render(item);
    element.dataset.key = keyOf(item);
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
}

/** Renders `size` items at a time, with a button for more. */
export function batches(items, render, size = 100, from = 0) {
  const left = items.length - from - size;
  const shown = items.slice(from, from + size).map((item, index) => render(item, from + index));
  if (left <= 0) return shown;
  const onclick = () => more.replaceWith(...present(batches(items, render, size, from + size)));
  const more = h("button.more", { type: "button", onclick }, `Show more (${number(left)} left)`);
  return [...shown, more];
}

/** A `<details>` whose body is built when it is first opened. */
export function folded(selector, summary, body, open = false) {
  const details = h(`details.${selector}`, { open }, h("summary", summary));
  const unfold = () => details.append(...present([body()]));
  if (open) unfold();
  else details.addEventListener("toggle", unfold, { once: true });
  return details;
}

export const pill = (status) => h("span.pill", { "data-status": status }, status);

export const empty = (title, hint) => h("div.empty", h("strong", title), h("p", hint));

export function toast(text, kind = "") {
  const note = h(`div.toast.${kind}`, { onclick: () => note.remove() }, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), kind === "bad" ? 12000 : 3500);
}

export const number = (count) => count.toLocaleString("en");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const shortId = (id) => id.slice(9, 18);

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
const UNITS = Object.entries({ day: 86400, hour: 3600, minute: 60 });

function relative(iso) {
  const seconds = (new Date(iso) - Date.now()) / 1000;
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
  if (unit) return RELATIVE.format(Math.round(seconds / length), unit);
  return seconds > 2 ? "in under a minute" : "just now";
}

export const time = (iso) =>
  h("time", { datetime: iso, title: new Date(iso).toLocaleString() }, relative(iso));

export function refreshTimes() {
  for (const each of document.querySelectorAll("time")) {
    const text = relative(each.dateTime);
    if (each.textContent !== text) each.textContent = text;
  }
}
