// Confirming similar items together. The server remembers which were unticked.
import { save } from "./answers.js";
import { byId, element, named, tile } from "./dom.js";
import { afterwards, ask, whenFree } from "./state.js";

const COLUMNS = 8;
const dialog = byId("grid"), confirm = byId("grid-confirm");
let label = null, cells = []; // A cell is an item and its tile.

// An item whose image failed has an empty tile, and cannot be ticked.
const isTicked = ({ item, button }) => item.ticked && button.hasChildNodes();

function tick(some, on) {
  for (const { item } of some) item.ticked = on;
  const change = { items: some.map(({ item }) => item.id), label: on ? null : label };
  if (some.length) afterwards(() => ask("untick", change));
  for (const cell of cells) cell.button.ariaPressed = String(isTicked(cell));
  const count = cells.filter(isTicked).length;
  confirm.replaceChildren(element("kbd", {}, "Enter"), ` Confirm ${count}`);
  confirm.disabled = !count;
}

// The dialog opens at once, to catch the keys meant for it. `current` gives the item once any save has ended.
export function openGrid(current) {
  tick((cells = []));
  byId("grid-title").textContent = "Finding similar items…";
  byId("cells").replaceChildren();
  dialog.showModal();
  byId("cells").focus();
  afterwards(async () => {
    const found = await ask("grid", { item: current()?.id }).catch((error) => {
      dialog.close();
      throw error;
    });
    const loaded = found.items.map((item) => ({ item, button: tile(item, "eager") }));
    await Promise.allSettled(loaded.map(({ button }) => button.querySelector("img")?.decode()));
    [cells, label] = [loaded, found.label];
    for (const cell of cells) cell.button.onclick = () => tick([cell], !isTicked(cell));
    byId("grid-title").textContent = `The model suggests ${named(label)} for these. Untick any that are something else.`;
    byId("cells").replaceChildren(...cells.map(({ button }) => button));
    tick([]);
  });
}

byId("cells").tabIndex = -1;
byId("grid-all").onclick = () => tick(cells, !cells.every(isTicked));
confirm.onclick = () => {
  dialog.close();
  const ticked = cells.filter(isTicked).map(({ item }) => item);
  whenFree(() => save(ticked, label));
};
dialog.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -COLUMNS, ArrowDown: COLUMNS }[event.key];
  const at = cells.findIndex(({ button }) => button === document.activeElement);
  if (step) cells[at < 0 ? 0 : at + step]?.button.focus();
  else if (event.key === "a" && !event.repeat) byId("grid-all").click();
  else if (event.key === "Enter" && !event.target.matches("[data-close], #grid-all")) confirm.click();
  else return;
  event.preventDefault();
};
