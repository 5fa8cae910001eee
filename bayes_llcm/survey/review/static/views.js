// Switching between Answer, Browse and Results.
import { byId } from "./dom.js";
import { afterwards, ask, remember, show, tab } from "./state.js";

const buttons = [...byId("views").children];

// Each view is filled afresh from the server, so none shows a stale figure.
export function openView(view) {
  tab.view = view;
  remember();
  for (const button of buttons) {
    button.ariaCurrent = String(button.dataset.view === view);
    byId(button.dataset.view).hidden = button.dataset.view !== view;
  }
  return afterwards(async () => show(await ask("state")));
}

for (const button of buttons) button.onclick = () => openView(button.dataset.view);
