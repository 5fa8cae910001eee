// Where the user is, and what to do next. The server chooses the words.
import { confirm } from "./dialogs.js";
import { byId, element, fill } from "./dom.js";
import { afterwards, ask, catchUp, onState, remember, show, state, tab } from "./state.js";
import { openView } from "./views.js";

const EMPTY = {
  unfamiliar: { title: "No unfamiliar item is left", text: "This list holds the items that look least like the model’s training data." },
  doubts: { title: "No doubted label is left", text: "This list holds labels that came with your data, where the model prefers another class." },
};
const LEARNING = { title: "The model is learning…", text: "It is learning from your latest answers. This page will go on by itself." };
const POLL = 700; // Milliseconds between looks at a refit.
let timer = null;

function take({ action, label, warning, body }) {
  if (action === "results") return openView("results");
  const run = () => afterwards(async () => {
    tab.paused = false;
    await show(await ask(action === "continue" ? "state" : action, body).catch(async (error) => {
      await show(await ask("state"), true);
      throw error;
    }));
  });
  if (warning) confirm(label, warning, run);
  else run();
}

const button = (offer) => element("button", { className: offer.primary ? "primary" : "", onclick: () => take(offer) }, offer.label);

// In place of an item, when the queue has none.
export function showCard(isShown) {
  const { title, text, offers = [] } = EMPTY[tab.queue] ?? (state.refitting || !state.card ? LEARNING : state.card);
  byId("card").hidden = !isShown;
  byId("card-title").textContent = title;
  byId("card-text").textContent = text;
  fill(byId("card-actions"), offers, () => offers.map(button));
  const shortcuts = state.shortcut && !isShown ? [state.shortcut] : [];
  fill(byId("shortcuts"), shortcuts, () => shortcuts.map(button));
}

function showNotices() {
  const notices = state.notices.filter(({ text }) => !tab.dismissed.includes(text));
  fill(byId("notices"), notices, () => notices.map(({ text, offer }) => {
    const onclick = () => {
      tab.dismissed.push(text);
      remember();
      showNotices();
    };
    return element("li", {}, element("span", {}, text), offer ? button(offer) : element("button", { onclick }, "Dismiss"));
  }));
}

function watchRefit() {
  timer ??= setTimeout(async () => {
    await catchUp();
    timer = null;
    if (state.refitting) watchRefit();
  }, POLL);
}

onState(() => {
  for (const each of byId("steps").children) each.ariaCurrent = each.dataset.step === state.step ? "step" : null;
  showNotices();
  byId("learning").hidden = !state.refitting;
  document.body.classList.toggle("points", state.points);
  if (state.refitting) watchRefit();
});
