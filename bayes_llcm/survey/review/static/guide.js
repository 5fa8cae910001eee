// Where the user is, what to do next, and news of refits. The server chooses the words.
import { confirm } from "./dialogs.js";
import { byId, element, fill } from "./dom.js";
import { command } from "./keys.js";
import { afterwards, ask, catchUp, onState, remember, show, state, tab } from "./state.js";
import { openView } from "./views.js";

const EMPTY = {
  audit: ["The audit is done", "Results shows what it found."],
  unfamiliar: ["No unfamiliar item is left", "This queue holds the items that are least like the training data."],
  doubts: ["The model doubts no other label", "This queue holds labels that came with your data, where the model prefers another class."],
  answered: ["Nothing is answered yet", "Your answers will be here, newest first."],
};
const REFITTING = ["Refitting…", "The model is learning from your answers. Meanwhile you can use the other queues, or Browse."];
const POLL = 700; // Milliseconds between looks at a refit.
let timer = null;

function take({ action, label, warning, body }) {
  if (action === "results") return openView("results");
  // The server refuses if there is now a warning that this tab has not shown.
  const run = () => afterwards(async () => {
    const next = await ask(action, { ...body, warned: Boolean(warning) }).catch(async (error) => {
      await show(await ask("state"), true);
      throw error;
    });
    await show(next, action === "refit");
  });
  if (warning) confirm(label, warning, run);
  else run();
}

const button = (offer) => element("button", { className: offer.primary ? "primary" : "", onclick: () => take(offer) }, offer.label);

// In place of an item, when the queue has none.
export function showCard(isShown) {
  const isWaiting = state.refit.running, fixed = EMPTY[tab.queue] ?? (isWaiting ? REFITTING : null);
  const [title, text] = fixed ?? [state.guide.title, state.guide.text], offers = fixed ? [] : state.guide.offers;
  byId("card").hidden = !isShown;
  byId("card-title").textContent = title;
  byId("card-text").textContent = text;
  fill(byId("card-actions"), offers, () => offers.map(button));
  const shortcuts = isWaiting || (isShown && offers.length) ? [] : state.guide.offers.filter((offer) => offer.always);
  fill(byId("shortcuts"), shortcuts, () => shortcuts.map((offer) => button({ ...offer, primary: false })));
}

function step({ name, status, note }, at) {
  const mark = element("span", { className: "number" }, status === "done" ? "✓" : at + 1);
  const made = element("li", { className: status }, mark, name, element("span", { className: "count" }, note));
  if (status === "now") made.ariaCurrent = "step";
  return made;
}

function notice({ text, offer, isNews }) {
  const onclick = () => {
    tab.dismissed.push(text);
    remember();
    showNotices();
  };
  const buttons = [...(offer ? [button(offer)] : []), element("button", { onclick }, "Dismiss")];
  return element("li", { className: isNews ? "news" : "" }, element("span", {}, text), ...buttons);
}

function showNotices() {
  const { running, message, back } = state.refit;
  const news = message ? [{ text: running ? `Refitting. ${message}…` : message, offer: back, isNews: true }] : [];
  if (state.guide.news) news.push({ text: state.guide.news, isNews: true });
  const notices = [...news, ...state.warnings].filter(({ text }) => !tab.dismissed.includes(text));
  fill(byId("notices"), notices, () => notices.map(notice));
}

function watchRefit() {
  timer ??= setTimeout(async () => {
    await catchUp();
    timer = null;
    if (state.refit.running) watchRefit();
  }, POLL);
}

onState(() => {
  fill(byId("steps"), state.guide.steps, () => state.guide.steps.map(step));
  showNotices();
  byId("refit").hidden = !state.refit.possible;
  document.body.classList.toggle("points", state.points);
  if (state.refit.running) watchRefit();
});

command("r", () => take(state.refit.offer), { view: "answer", when: () => state.refit.possible && !state.refit.running });
