// What this tab knows, and the rule that it makes one change at a time.
import { byId } from "./dom.js";
import { call } from "./server.js";

// Each tab has its own, and keeps it through a reload.
const fresh = { view: "answer", queue: "review", skipped: [], unticked: {}, done: [], undone: [], dismissed: [] };
export const tab = { ...fresh, ...JSON.parse(sessionStorage.getItem(location.pathname)) };
export const remember = () => sessionStorage.setItem(location.pathname, JSON.stringify(tab));

export let state = null; // The server's latest word.
export let busy = false;
let latest = Promise.resolve();
const listeners = [];

export const ask = (action, body = {}) => call(action, { queue: tab.queue, skipped: tab.skipped, ...body });
export const onState = (listener) => listeners.push(listener);
export const idle = () => latest;

export function say(text, isError = false) {
  Object.assign(byId("status"), { textContent: text, className: isError ? "error" : "" });
}

// `quietly` is for news that the user did not ask for, which must not swap the item in front of them.
export async function show(next, quietly = false) {
  state = next;
  tab.queue = next.queue;
  await Promise.all(listeners.map((listener) => listener(quietly)));
}

// Does nothing while other work is under way. Work ends when its image shows, so no key labels an item unseen.
export function alone(work) {
  if (busy) return latest;
  document.body.ariaBusy = String((busy = true));
  latest = work()
    .catch((error) => say(error.message, true))
    .finally(() => {
      remember();
      document.body.ariaBusy = String((busy = false));
    });
  return latest;
}

// For moves that label nothing, and so can safely wait their turn.
export async function afterwards(work) {
  while (busy) await latest;
  return alone(work);
}

// Hears of what a refit or another tab has changed.
export async function catchUp() {
  const before = latest;
  const next = await ask("state").catch(() => null);
  if (next && !busy && latest === before) await show(next, true);
}
