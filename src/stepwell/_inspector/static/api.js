// Talking to the server, and the page's address.

/** The token comes in the fragment, which is never sent or logged, and is then taken out of it. */
export function adoptToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/threads");
}

export class Offline extends Error {}

const query = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

async function send(url, options) {
  const headers = { authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new Offline("The inspector cannot be reached.");
  });
  const text = await response.text();
  if (response.ok) return text;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? JSON.parse(text).error : text);
}

// JavaScript would show 1.0 as 1, and round long integers.
const exactly = (_, value, context) =>
  typeof value === "number" && context && String(value) !== context.source
    ? JSON.rawJSON(context.source)
    : value;

const getText = (name, values = {}) => send(`api/${name}?${query(values)}`);

// The history holds thousands of the inspector's own numbers, and a reviver is slow.
const parse = (name, text) => JSON.parse(text, name === "history" ? undefined : exactly);

export const get = async (name, values) => parse(name, await getText(name, values));

export const toNumber = (value) => (value?.rawJSON ? Number(value.rawJSON) : value);

export async function post(name, values) {
  const body = JSON.stringify(Object.fromEntries(query(values)));
  try {
    return JSON.parse(await send(`api/${name}`, { method: "POST", body }));
  } finally {
    dispatchEvent(new Event("changed"));
  }
}

/** Calls `show` with each answer that differs from the last, unless a later call has answered. */
export function watcher(name, show) {
  let asked = 0;
  let answered = 0;
  let last;
  return async (values) => {
    const turn = ++asked;
    const text = await getText(name, values);
    if (turn < answered) return;
    answered = turn;
    const answer = `${query(values ?? {})} ${text}`;
    if (answer === last) return;
    last = answer;
    await show(parse(name, text), values);
  };
}

export const link = (page, values = {}) => `#/${page}?${query(values)}`.replace(/\?$/, "");

export function route() {
  const [, page, rest] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  return { page, params: Object.fromEntries(new URLSearchParams(rest)) };
}

export const go = (page, values, replace = false) =>
  location[replace ? "replace" : "assign"](link(page, values));
