// The Answer view: one item at a time, from one of the queues.
import { save } from "./answers.js";
import { browseAnswers } from "./browse.js";
import { byId, element, fill, named, number, percent, thumbnail } from "./dom.js";
import { openGrid } from "./grid.js";
import { showCard } from "./guide.js";
import { command, enableButtons } from "./keys.js";
import { openPhoto } from "./photo.js";
import { search } from "./search.js";
import { afterwards, alone, ask, onState, say, show, state, tab } from "./state.js";
import { Viewer } from "./viewer.js";

const TITLES = { review: "To do", unfamiliar: "Unfamiliar", doubts: "Doubted labels", answered: "Answered" };
const NUMBERED = 9;
const viewer = new Viewer(byId("picture"));
let item = null, step = null, shown = []; // `shown` are the item's classes, as numbered on the screen.

const open = (queue) => afterwards(async () => {
  if (queue !== tab.queue) Object.assign(tab, { queue, skipped: [] });
  await show(await ask("state"));
});

function showProgress() {
  const { done, left, words, answered } = state.progress, isRough = state.step === "teach" || state.step === "audit";
  const queues = [{ name: "review", left }, ...state.queues, { name: "answered", left: answered }];
  // The buttons stay, and only their counts change, so that a click during a save is not lost.
  fill(byId("queues"), queues.map(({ name }) => name), () => queues.map(({ name }) => {
    const onclick = name === "answered" ? browseAnswers : () => open(name);
    return element("button", { name, onclick }, `${TITLES[name]} `, element("span", { className: "count" }));
  }));
  queues.forEach(({ name, left: count }, at) => {
    const button = byId("queues").children[at];
    button.ariaCurrent = String(name === tab.queue);
    button.lastChild.textContent = (isRough && !at ? "about " : "") + number(count);
  });
  Object.assign(byId("progress"), { max: done + left || 1, value: left ? done : done || 1 });
  byId("counts").textContent = words;
}

function prompt() {
  if (item.answer) return `You answered ${named(item.answer.label)}. Press Enter to keep that, or pick another class.`;
  if (item.blind) return "What is this? The audit hides the model’s suggestion, so the order of the classes below tells you nothing.";
  if (item.given !== null) return `Your data calls this ${named(item.given)}, but the model disagrees. Press Enter to keep that label, or pick another class.`;
  if (tab.queue === "unfamiliar") return "This looks unlike the training data, so it may be a new class. Pick a class by its number, or press / to add one.";
  return "What is this? Press Enter for the model’s first suggestion, or a number for another.";
}

const skip = () => alone(async () => {
  tab.skipped = [...tab.skipped.filter((id) => id !== item.id), item.id];
  const next = await ask("state");
  say(item.answer ? `Kept ${named(item.answer.label)} for ${item.name}.` : `Skipped ${item.name}. It will come back at the end of this list.`);
  await show(next);
});

function answer(label, isNew) {
  if (!item) return say("Not saved. There is no item to label.", true);
  if (item.answer?.label === label) return skip();
  save([item], label, isNew);
}

function badge(label) {
  if (item.answer) return label === item.answer.label ? "Your answer" : "";
  return label === item.given ? "In your data" : "";
}

// With no suggestion to go by, every class is one click away.
function choices() {
  const others = state.classes.map(({ name }) => name).filter((name) => !item.options.some(({ label }) => label === name));
  const all = [...item.options, ...(item.blind ? others.sort((a, b) => a.localeCompare(b)) : []).map((label) => ({ label }))];
  const examplesOf = new Map(state.classes.map(({ name, examples }) => [name, examples.filter((id) => id !== item.id)]));
  return all.map((each) => ({ ...each, examples: examplesOf.get(each.label) ?? [], badge: badge(each.label) }));
}

function option({ label, mean, spread, examples, badge }, at) {
  const text = element("span", { className: "text" }, element("b", {}, label ?? "Can’t tell"));
  if (badge) text.append(element("span", { className: "badge" }, badge));
  if (mean !== undefined) {
    text.append(element("span", { className: "odds quiet" }, element("progress", { value: mean }), `${percent(mean)} ± ${percent(spread)}`));
  }
  const onclick = (event) => event.detail > 1 || answer(label); // A double click would also label the next item.
  const key = element("kbd", {}, at < NUMBERED ? at + 1 : "");
  return element("button", { className: "option", ariaCurrent: String(Boolean(badge)), onclick }, key, text, ...examples.map((id) => thumbnail(id)));
}

onState(async (quietly) => {
  showProgress();
  const stays = quietly && item && step === state.step, isPaused = tab.paused && tab.queue === "review";
  [item, step] = [stays ? item : (!isPaused && state.items[0]) || null, state.step];
  viewer.prepare(item ? [item, ...state.items] : []);
  showCard(!item);
  enableButtons();
  if (stays) return;
  shown = item ? choices() : [];
  byId("name").textContent = item?.name ?? "";
  byId("prompt").textContent = item ? prompt() : "";
  byId("cost").hidden = !item?.asked;
  byId("options").className = item?.blind ? "blind" : "";
  fill(byId("options"), shown, () => shown.map(option));
  byId("options").scrollTop = 0;
  await viewer.show(item);
});

const key = (name, run, settings) => command(name, run, { view: "answer", when: () => item, ...settings });
const pick = (at) => () => answer(shown[at].label);
for (let at = 0; at < NUMBERED; at++) key(String(at + 1), pick(at), { when: () => shown[at] });
key("enter", pick(0), { when: () => item && (!item.blind || item.answer) });
key("/", () => search(answer), { when: () => true, instant: true });
byId("actions").onclick = (event) => event.detail > 1 && event.target.closest("[data-key=c]") && event.stopPropagation();
key("c", () => answer(null));
key("s", skip, { when: () => item && !item.asked }); // A skipped audit item would leave the sample no longer random.
key("g", () => openGrid(() => item), { when: () => item?.similar, instant: true });
key("p", () => openPhoto(item), { when: () => item?.place });
key("q", () => {
  const names = ["review", ...state.queues.map(({ name }) => name)];
  open(names[(names.indexOf(tab.queue) + 1) % names.length]);
}, { when: () => true });

const look = { instant: true, repeats: true };
key("z", () => viewer.toggle(), { instant: true });
for (const [name, factor] of [["+", 1.4], ["=", 1.4], ["-", 1 / 1.4]]) key(name, () => viewer.zoom(factor), look);
for (const [name, right, down] of [["left", -80, 0], ["right", 80, 0], ["up", 0, -80], ["down", 0, 80]]) {
  key(`arrow${name}`, () => viewer.pan(right, down), look);
}
