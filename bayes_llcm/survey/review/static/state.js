// What this tab knows, and the rule that it makes one change at a time.
import { byId } from "./dom.js";
import { call } from "./server.js";

// Each tab has its own, and keeps it through a reload.
const fresh = { view: "answer", queue: "review", step: null, paused: false, skipped: [], done: [], undone: [], dismissed: [] };
export const tab = { ...fresh, ...JSON.parse(sessionStorage.getItem(location.pathname)) };
export const remember = () => sessionStorage.setItem(location.pathname, JSON.stringify(tab));

export let state = null; // The server's latest word.
export let busy = false;
let ignored = 0;
let latest = Promise.resolve();
const listeners = [];

export const ask = (action, body = {}) => call(action, { queue: tab.queue, skipped: tab.skipped, ...body });
export const onState = (listener) => listeners.push(listener);

// A dialog covers the footer, so it has a line of its own.
export function say(text, isError = false) {
  for (const line of document.querySelectorAll("#status, dialog[open] .status")) {
    line.textContent = text;
    line.classList.toggle("error", isError);
  }
}

// A key pressed while the page is busy was meant for an item that was not yet on the screen.
export function ignoreKey() {
  ignored += 1;
  say("Still saving. Keys do nothing until the next item shows.", true);
}

// `quietly` is for news that the user did not ask for, which must not swap the item in front of them.
export async function show(next, quietly = false) {
  state = next;
  // When the audit ends the number keys change their meaning, so the next item waits for a click.
  const paused = next.step === "finish" && (tab.paused || tab.step === "audit");
  Object.assign(tab, { queue: next.queue, step: next.step, paused });
  await Promise.all(listeners.map((listener) => listener(quietly)));
}

// It is refused while other work is under way. Work ends when its image shows, so no key labels an item unseen.
export function alone(work) {
  if (busy) return ignoreKey();
  document.body.ariaBusy = String((busy = true));
  latest = work()
    .catch((error) => say(error.message, true))
    .finally(() => {
      const keys = ignored > 1 ? `${ignored} keys that you pressed meanwhile were` : "A key that you pressed meanwhile was";
      if (ignored) say(`${byId("status").textContent.replace(/^Still saving.*/, "")} ${keys} ignored.`, true);
      ignored = 0;
      remember();
      document.body.ariaBusy = String((busy = false));
    });
  return latest;
}

export async function whenFree(run) {
  while (busy) await latest;
  return run();
}

// For moves that label nothing, and so can safely wait their turn.
export const afterwards = (work) => whenFree(() => alone(work));

// Hears of what a refit or another tab has changed.
export async function catchUp() {
  const before = latest;
  const next = await ask("state").catch(() => null);
  if (next && !busy && latest === before) await show(next, true);
}
