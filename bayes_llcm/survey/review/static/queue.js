// The Answer view: one item at a time, from one of the queues.
import { save } from "./answers.js";
import { byId, element, fill, named, number, percent, thumbnail } from "./dom.js";
import { openGrid } from "./grid.js";
import { showCard } from "./guide.js";
import { command, enableButtons } from "./keys.js";
import { search } from "./search.js";
import { afterwards, alone, ask, busy, onState, say, show, state, tab } from "./state.js";
import { Viewer } from "./viewer.js";

const TITLES = { review: "To do", audit: "Audit", unfamiliar: "Unfamiliar", doubts: "Doubted labels", answered: "Answered" };
const NUMBERED = 9;
const viewer = new Viewer(byId("picture"));
let item = null, step = null;

const open = (queue) => afterwards(async () => {
  if (queue !== tab.queue) Object.assign(tab, { queue, skipped: [] });
  await show(await ask("state"));
});

function showProgress() {
  // The buttons stay, and only their counts change, so that a click during a save is not lost.
  const names = state.queues.map(({ name }) => name);
  fill(byId("queues"), names, () => names.map((name) =>
    element("button", { name, onclick: () => open(name) }, `${TITLES[name]} `, element("span", { className: "count" }))));
  state.queues.forEach(({ name, left, roughly }, at) => {
    const button = byId("queues").children[at];
    button.ariaCurrent = String(name === tab.queue);
    button.lastChild.textContent = (roughly ? "~" : "") + number(left);
  });
  const { done, left, roughly } = state.queues.find(({ name }) => name === tab.queue), counted = tab.queue !== "answered";
  Object.assign(byId("progress"), { max: done + left || 1, value: left ? done : done || 1 });
  byId("progress").style.visibility = counted ? "" : "hidden";
  byId("counts").textContent = counted ? `${number(done)} done, ${roughly ? "about " : ""}${number(left)} left` : "Newest first";
}

function prompt() {
  if (item.answer) return `You answered ${named(item.answer.label)}. Enter keeps that, and another class replaces it.`;
  if (item.blind) return "Audit: a random item, with no suggestion. The classes always come in this order, and / finds any.";
  if (item.given !== null) return `Labelled ${named(item.given)}, which the model doubts. Enter keeps it.`;
  if (tab.queue === "unfamiliar") return "Unlike the training data, so it may be a new class. Enter confirms the first.";
  return "What is this? Enter confirms the first class, and a number picks another.";
}

function pass() {
  tab.skipped = [...tab.skipped.filter((id) => id !== item.id), item.id];
}

const skip = () => alone(async () => {
  pass();
  const next = await ask("state");
  say(item.answer ? `Kept ${named(item.answer.label)} for ${item.name}.` : `Skipped ${item.name}. It will come last.`);
  await show(next);
});

function answer(label, isNew) {
  if (busy) return;
  if (!item) return say("Not saved. There is no item to label.", true);
  if (item.answer?.label === label) return skip();
  if (tab.queue === "answered") pass(); // Or it would come straight back, as the newest answer.
  save([item], label, isNew);
}

function badge(label) {
  if (item.answer) return label === item.answer.label ? "Your answer" : "";
  return label === item.given ? "Its label" : "";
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
  const stays = quietly && item && step === state.guide.step;
  [item, step] = [stays ? item : state.items[0] ?? null, state.guide.step];
  viewer.prepare(item ? [item, ...state.items] : []);
  showCard(!item);
  enableButtons();
  if (stays) return;
  const shown = item ? choices() : [];
  byId("name").textContent = item?.name ?? "";
  byId("prompt").textContent = item ? prompt() : "";
  byId("options").className = item?.blind ? "blind" : "";
  fill(byId("options"), shown, () => shown.map(option));
  byId("options").scrollTop = 0;
  await viewer.show(item);
});

const key = (name, run, settings) => command(name, run, { view: "answer", when: () => item, ...settings });
const pick = (at) => () => answer(item.options[at].label);
for (let at = 0; at < NUMBERED; at++) key(String(at + 1), pick(at), { when: () => item?.options[at] });
key("enter", pick(0), { when: () => item && (!item.blind || item.answer) });
key("/", () => search(answer), { when: () => true, instant: true });
byId("actions").onclick = (event) => event.detail > 1 && event.target.closest("[data-key=c]") && event.stopPropagation();
key("c", () => answer(null));
key("s", skip, { when: () => item && !item.asked }); // A skipped audit item would leave the sample no longer random.
key("g", () => openGrid(() => item), { when: () => item?.alike, instant: true });
key("q", () => {
  const names = state.queues.map(({ name }) => name);
  open(names[(names.indexOf(tab.queue) + 1) % names.length]);
}, { when: () => true });

const look = { instant: true, repeats: true };
key("z", () => viewer.toggle(), { instant: true });
for (const [name, factor] of [["+", 1.4], ["=", 1.4], ["-", 1 / 1.4]]) key(name, () => viewer.zoom(factor), look);
for (const [name, right, down] of [["left", -80, 0], ["right", 80, 0], ["up", 0, -80], ["down", 0, 80]]) {
  key(`arrow${name}`, () => viewer.pan(right, down), look);
}
