// Confirming alike items together.
import { save } from "./answers.js";
import { byId, element, named, tile } from "./dom.js";
import { afterwards, ask, remember, tab } from "./state.js";

const COLUMNS = 8;
const dialog = byId("grid"), confirm = byId("grid-confirm");
let label = null, cells = []; // A cell is an item and its tile.

// An item whose image failed has an empty tile, and cannot be ticked.
const isTicked = ({ item, button }) => tab.unticked[item.id] !== label && button.hasChildNodes();

function tick(some, on) {
  for (const { item } of some) {
    if (on) delete tab.unticked[item.id];
    else tab.unticked[item.id] = label;
  }
  remember();
  for (const cell of cells) cell.button.ariaPressed = String(isTicked(cell));
  const count = cells.filter(isTicked).length;
  confirm.replaceChildren(element("kbd", {}, "Enter"), ` Confirm ${count}`);
  confirm.disabled = !count;
}

// The dialog opens at once, to catch the keys meant for it. `current` gives the item once any save has ended.
export function openGrid(current) {
  tick((cells = []));
  byId("grid-title").textContent = "Finding alike items…";
  byId("cells").replaceChildren();
  dialog.showModal();
  byId("cells").focus();
  afterwards(async () => {
    const { items } = await ask("grid", { item: current()?.id }).catch((error) => {
      dialog.close();
      throw error;
    });
    const loaded = items.map((item) => ({ item, button: tile(item, "eager") }));
    await Promise.allSettled(loaded.map(({ button }) => button.querySelector("img")?.decode()));
    [cells, label] = [loaded, items[0].options[0].label];
    for (const cell of cells) cell.button.onclick = () => tick([cell], !isTicked(cell));
    byId("grid-title").textContent = `Untick any that is not ${named(label)}`;
    byId("cells").replaceChildren(...cells.map(({ button }) => button));
    tick([]);
  });
}

byId("cells").tabIndex = -1;
byId("grid-all").onclick = () => tick(cells, !cells.every(isTicked));
confirm.onclick = () => {
  dialog.close();
  save(cells.filter(isTicked).map(({ item }) => item), label);
};
dialog.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -COLUMNS, ArrowDown: COLUMNS }[event.key];
  const at = cells.findIndex(({ button }) => button === document.activeElement);
  if (step) cells[at < 0 ? 0 : at + step]?.button.focus();
  else if (event.key === "a" && !event.repeat) byId("grid-all").click();
  else if (event.key === "Enter" && !event.target.matches("[data-close]")) confirm.click();
  else return;
  event.preventDefault();
};
