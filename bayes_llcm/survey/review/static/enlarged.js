// One of the gallery's items, large, to check and correct.
import { byId } from "./dom.js";
import { openPhoto } from "./photo.js";
import { search } from "./search.js";
import { Viewer } from "./viewer.js";

const dialog = byId("enlarged"), viewer = new Viewer(byId("enlarged-picture"));
const KEYS = { ArrowLeft: "enlarged-earlier", ArrowRight: "enlarged-later", z: "enlarged-zoom", p: "enlarged-photo", "/": "enlarged-relabel" };
let items = [], at = 0, relabel = null;

function showAt(place) {
  const item = items[(at = Math.min(Math.max(place, 0), items.length - 1))];
  byId("enlarged-title").textContent = item.label ?? "Can’t tell";
  Object.assign(byId("enlarged-source"), { textContent: item.origin, className: `source ${item.source}` });
  byId("enlarged-earlier").ariaDisabled = String(at === 0);
  byId("enlarged-later").ariaDisabled = String(at === items.length - 1);
  byId("enlarged-name").textContent = item.name;
  viewer.prepare(items.slice(Math.max(at - 1, 0), at + 3));
  return viewer.show(item);
}

export function enlarge(shown, place, correct) {
  [items, relabel] = [shown, correct];
  dialog.showModal();
  byId("enlarged-later").focus();
  showAt(place);
}

// A correction reorders the gallery. Here the order stays, and an item that has left the gallery is dropped.
export async function updateEnlarged(shown) {
  if (!dialog.open) return;
  const now = new Map(shown.map((item) => [item.id, item]));
  items = items.map(({ id }) => now.get(id)).filter(Boolean);
  if (items.length) await showAt(at);
  else dialog.close();
}

byId("enlarged-earlier").onclick = () => showAt(at - 1);
byId("enlarged-later").onclick = () => showAt(at + 1);
byId("enlarged-photo").onclick = () => items[at].place && openPhoto(items[at]);
byId("enlarged-zoom").onclick = () => viewer.toggle();
byId("enlarged-relabel").onclick = () => search((label, isNew) => relabel(label, isNew, [items[at]]));
dialog.onkeydown = (event) => {
  if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  byId(KEYS[event.key]).click();
};
