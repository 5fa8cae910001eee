// Choosing a class by its name.
import { byId, element, thumbnail } from "./dom.js";
import { busy, state } from "./state.js";

const dialog = byId("search"), query = byId("query"), note = byId("search-note");
// Accents, case, spaces, hyphens, dots and slashes do not count, so that "seastar" finds Sea star.
const plain = (text) => text.normalize("NFD").replace(/[\p{M}\p{Pd}\s_./]/gu, "").toLowerCase();
let at = -1, buttons = [], choose = null;

// `chosen` gets the label, or null for “can’t tell”, and whether it is a new class.
export function search(chosen) {
  choose = chosen;
  query.value = "";
  list();
  dialog.showModal();
}

function pick(...choice) {
  // The item that this label would go to is not on the screen yet.
  if (busy) return void (note.textContent = "Not saved: the last answer was still being saved. Check the item, and choose again.");
  dialog.close();
  choose(...choice);
}

function row(text, examples, ...choice) {
  const label = element("span", { className: "text" }, text);
  return element("button", { className: "option", tabIndex: -1, onclick: () => pick(...choice) }, label, ...examples.map((id) => thumbnail(id)));
}

function mark() {
  buttons.forEach((button, place) => (button.ariaCurrent = String(place === at)));
  buttons[at]?.scrollIntoView({ block: "nearest" });
}

function list() {
  const typed = query.value.trim().replace(/\s+/g, " "), sought = plain(typed), words = typed.split(/[\s-]+/).map(plain);
  const rank = ({ name }) => [name === typed, plain(name) === sought, plain(name).startsWith(sought), true].indexOf(true);
  const found = state.classes.filter(({ name }) => words.every((word) => plain(name).includes(word)));
  found.sort((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name));
  buttons = found.map(({ name, examples }) => row(name, examples, name, false));
  // A slip of the fingers must save nothing, so only a match of typed text is chosen at first.
  at = sought && buttons.length ? 0 : -1;
  if (sought && !state.classes.some(({ name }) => plain(name) === sought)) {
    buttons.push(row(`New class “${typed}”${at ? ": click, or press ↓ and Enter" : ""}`, [], typed, true));
  }
  byId("matches").replaceChildren(...buttons);
  note.textContent = `${found.length} of ${state.classes.length} classes. ↑ and ↓ choose, Enter saves, Esc closes.`;
  mark();
}

byId("search-unsure").onclick = () => pick(null, false);
query.oninput = list;
query.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing || !(step || event.key === "Enter")) return;
  event.preventDefault();
  if (step) at = Math.min(Math.max(at + step, 0), buttons.length - 1);
  else buttons[at]?.click();
  mark();
};
