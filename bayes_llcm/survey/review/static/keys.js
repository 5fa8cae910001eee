// Commands, each with a key and any number of buttons marked data-key.
import { busy, ignoreKey, state, tab } from "./state.js";

const commands = [];

// A command runs only in its `view`, if it has one, and only `when` it can. During a save most are refused.
// One that opens a dialog must be `instant`, or the keys meant for that dialog would run other commands.
export function command(key, run, { view, when = () => true, instant = false, repeats = false } = {}) {
  commands.push({ key, run, view, when, instant, repeats });
}

const find = (key) => commands.find((each) => each.key === key && (each.view ?? tab.view) === tab.view);

function attempt(found) {
  if (!found || !state || !found.when()) return;
  if (found.instant || !busy) found.run();
  else ignoreKey();
}

export function enableButtons() {
  for (const button of document.querySelectorAll("[data-key]")) {
    const found = commands.find((each) => each.key === button.dataset.key);
    button.disabled = !found.when();
  }
}

// First of all: a held Enter or Space must not press a button, or choose in a dialog, again and again.
addEventListener("keydown", (event) => {
  if (!event.repeat || !(event.key === "Enter" || (event.key === " " && event.target.matches("button")))) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

addEventListener("keydown", (event) => {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || event.target.closest("dialog, input, select")) return;
  const found = find(event.key.toLowerCase());
  if (!found || (event.key === "Enter" && event.target.matches("button, a"))) return;
  event.preventDefault();
  if (found.repeats || !event.repeat) attempt(found);
});

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (event.detail && !button?.closest("dialog")) button?.blur(); // So that Enter confirms, and does not press it again.
  if (button?.dataset.key) attempt(find(button.dataset.key));
});
