// The queue and its keys. An answer shows as saved only after the server has stored it.
import * as dialogs from "./dialogs.js";
import { byId, call, element, percent, thumbnail } from "./shared.js";
import * as viewer from "./viewer.js";

const QUEUES = ["review", "audit", "doubts", "answered"];
const FINISHED = {
  review: "Nothing is left to review. Press R to refit, or E for the results.",
  audit: "The audit is done. Press E for the results.",
  answered: "Nothing is answered yet.",
  doubts: "The committee doubts no other label.",
};
// Each tab has its own, and keeps it through a reload.
const tab = JSON.parse(sessionStorage.getItem(location.pathname)) ?? { queue: "review", skipped: [], batches: [] };
let state = null, item = null, busy = false, watching = false;

const ask = (action, body = {}) => call(action, { queue: tab.queue, skipped: tab.skipped, ...body });
const named = (label) => (label === null ? "can’t tell" : `“${label}”`);
const remember = () => sessionStorage.setItem(location.pathname, JSON.stringify(tab));

function say(text, isError = false) {
  Object.assign(byId("status"), { textContent: text, className: isError ? "error" : "" });
}

// Keys are ignored until the next image shows, so that none labels an item unseen.
async function alone(work) {
  if (busy) return;
  document.body.ariaBusy = String((busy = true));
  try {
    await work();
  } catch (error) {
    say(error.message, true);
  }
  remember();
  document.body.ariaBusy = String((busy = false));
}

function showSummary(next) {
  state = next;
  for (const button of document.querySelectorAll("[data-queue]")) {
    button.setAttribute("aria-current", button.dataset.queue === tab.queue);
    button.lastChild.textContent = state.progress[button.dataset.queue].left.toLocaleString();
  }
  const { done, left } = state.progress[tab.queue];
  Object.assign(byId("progress"), { max: done + left || 1, value: left ? done : done || 1 });
  byId("counts").textContent = `${tab.queue === "answered" ? "" : `${done.toLocaleString()} done, ${left.toLocaleString()} left · `}${state.accepted.toLocaleString()} accepted by the model`;
  byId("warnings").replaceChildren(...state.warnings.map((text) => element("li", {}, text)));
  byId("model").textContent = `Version ${state.version}. ${state.rule}`;
  byId("refitting").textContent = state.refit.running ? `Refitting. ${state.refit.message}…` : state.refit.message;
  byId("refit").disabled = state.refit.running;
  document.body.classList.toggle("points", state.points);
  if (state.refit.running && !watching) watchRefit();
}

// The item on the screen stays: the new order starts with the next one.
function watchRefit() {
  watching = true;
  setTimeout(async () => {
    const next = await ask("state").catch(() => null);
    watching = false;
    if (!next) return;
    if (busy) return watchRefit();
    if (!item) return alone(() => show(next));
    showSummary(next);
    viewer.prepare([item, ...next.items]);
  }, 700);
}

function prompt() {
  if (!item) return "";
  if (item.answer) return `Already answered ${named(item.answer.label)}. Answer again to replace that, or press S to keep it.`;
  if (item.blind) return "Audit: a random item, with no suggestion. These are simply the commonest classes.";
  if (item.given !== null) return `Labelled ${named(item.given)}, which the committee doubts. Enter keeps it.`;
  return "Enter confirms the first. A number picks another.";
}

const examplesOf = (label) => state.classes.find(({ name }) => name === label)?.examples ?? [];

function option({ label, mean, spread }, at) {
  const text = element("span", { className: "text" }, element("b", {}, label));
  if (mean !== undefined) {
    text.append(element("span", { className: "quiet" }, `${percent(mean)} ± ${percent(spread)}`), element("meter", { value: mean }));
  }
  const examples = examplesOf(label).filter((id) => id !== item.id).map(thumbnail);
  const button = element("button", { className: "option" }, element("kbd", {}, at + 1), text, ...examples);
  button.dataset.key = at + 1;
  return button;
}

async function show(next) {
  showSummary(next);
  item = state.items[0] ?? null;
  viewer.prepare(state.items);
  byId("name").textContent = item?.name ?? "";
  byId("prompt").textContent = prompt();
  byId("options").className = item?.blind ? "blind" : "";
  byId("options").replaceChildren(...(item?.options ?? []).map(option));
  for (const button of byId("actions").children) button.disabled = !KEYS[button.dataset.key].when();
  await viewer.show(item, FINISHED[tab.queue]);
}

const pass = () => (tab.skipped = [...tab.skipped.filter((id) => id !== item.id), item.id]);

const save = (items, label, isNew = false) => alone(async () => {
  const seen = items.map((each) => [each.id, each.answer?.id ?? null]);
  let next;
  if (tab.queue === "answered") pass(); // Or it would come straight back, as the newest answer.
  try {
    next = await ask("answer", { items: seen, label, unsure: label === null, new: isNew });
  } catch (error) {
    if (error.conflict) await show(await ask("state", { first: item.id }));
    throw new Error(`Not saved. ${error.message}`);
  }
  tab.batches.push(next.batch);
  remember();
  say(`Saved ${named(label)} for ${items.length > 1 ? `${items.length} items` : items[0].name}.`);
  await show(next);
});

const undo = () => alone(async () => {
  let next;
  try {
    next = await ask("undo", { batch: tab.batches.at(-1) });
  } catch (error) {
    if (error.conflict) tab.batches.pop();
    throw new Error(`Not undone. ${error.message}`);
  }
  tab.batches.pop();
  say(next.undone > 1 ? `Undid ${next.undone} answers.` : "Undone.");
  await show(next);
});

const skip = () => alone(async () => {
  pass();
  say(item.answer ? "Kept." : "Skipped. It will come last.");
  await show(await ask("state"));
});

const open = (queue) => alone(async () => {
  if (queue !== tab.queue) Object.assign(tab, { queue, skipped: [] });
  await show(await ask("state"));
});

const always = () => state !== null, hasItem = () => item !== null;
const pick = (at) => ({ when: () => item?.options[at], run: () => save([item], item.options[at].label) });
const look = (run) => ({ when: hasItem, run, repeats: true });
const KEYS = {
  ...Object.fromEntries([0, 1, 2, 3, 4, 5, 6, 7, 8].map((at) => [at + 1, pick(at)])),
  enter: { ...pick(0), when: () => item && !item.blind },
  "/": { when: hasItem, run: () => dialogs.search(state.classes, (label, isNew) => save([item], label, isNew)) },
  c: { when: hasItem, run: () => save([item], null) },
  u: { when: () => tab.batches.length > 0, run: undo },
  // A skipped audit item would leave the sample no longer random.
  s: { when: () => item && (!item.blind || item.answer), run: skip },
  g: {
    when: () => item && !item.blind && !item.answer && item.given === null,
    run: () => alone(async () => dialogs.grid((await ask("grid", { item: item.id })).items, save)),
  },
  q: { when: always, run: () => open(QUEUES[(QUEUES.indexOf(tab.queue) + 1) % QUEUES.length]) },
  r: { when: always, run: () => alone(async () => showSummary(await ask("refit"))) },
  e: { when: always, run: () => alone(() => dialogs.results(state.audit)) },
  z: { when: hasItem, run: viewer.toggle },
  "+": look(() => viewer.zoom(1.4)),
  "=": look(() => viewer.zoom(1.4)),
  "-": look(() => viewer.zoom(1 / 1.4)),
  arrowleft: look(() => viewer.pan(-80, 0)),
  arrowright: look(() => viewer.pan(80, 0)),
  arrowup: look(() => viewer.pan(0, -80)),
  arrowdown: look(() => viewer.pan(0, 80)),
};

addEventListener("keydown", (event) => {
  const key = KEYS[event.key.toLowerCase()];
  if (!key || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || (event.key === "Enter" && event.target.matches("button"))) return;
  event.preventDefault();
  if (!busy && key.when() && (key.repeats || !event.repeat)) key.run();
});

addEventListener("click", (event) => {
  const button = event.target.closest("[data-key], [data-queue]");
  if (!button || busy || event.detail > 1) return; // A double click would also label the next item.
  if (event.detail) button.blur(); // So that Enter confirms, and does not press it again.
  if (button.dataset.queue) open(button.dataset.queue);
  else if (KEYS[button.dataset.key].when()) KEYS[button.dataset.key].run();
});

open(tab.queue);
