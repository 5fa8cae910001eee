// A whole photo with all its points, coloured by label. A click on a point corrects it.
import { save } from "./answers.js";
import { byId, element } from "./dom.js";
import { search } from "./search.js";
import { call } from "./server.js";
import { afterwards, onState, state } from "./state.js";

const dialog = byId("photo"), image = byId("photo-image");
const BY_MODEL = { accepted: "accepted from the model", waiting: "suggested by the model" };
const COLOURS = ["#ff3b30", "#2ee66b", "#3d7bff", "#ffe600", "#00e5ff", "#ff5ce1", "#ff9500", "#ffffff", "#8a3ffc", "#8b5a2b"];
let opened = null;

const nameOf = ({ source, label }) => (source === "hidden" ? "Not answered yet" : label ?? "Can’t tell");

// A class has the same colour in every photo. Beyond the list, hues go in steps of the golden angle.
function colourOf({ source, label }) {
  const at = state.classes.findIndex(({ name }) => name === label);
  return at < 0 ? (source === "hidden" ? "#9aa7b1" : "#000") : COLOURS[at] ?? `hsl(${at * 137.5} 70% ${at % 2 ? 80 : 40}%)`;
}

function point(item) {
  const title = nameOf(item) + (item.source in BY_MODEL ? `, ${BY_MODEL[item.source]}` : "");
  const [left, top] = [image.naturalWidth, image.naturalHeight].map((side, axis) => (100 * (item.place[axis] + 0.5)) / side);
  const made = element("button", { className: item.source in BY_MODEL ? "by-model" : "", title, ariaLabel: `${item.name}: ${title}` });
  made.style = `left: ${left}%; top: ${top}%; --colour: ${colourOf(item)}`;
  made.onclick = () => {
    for (const each of byId("photo-points").children) each.ariaCurrent = String(each === made);
    search((label, isNew) => save([item], label, isNew));
  };
  made.ariaCurrent = String(item.id === opened.id);
  return made;
}

async function load() {
  const { name, items } = await call("photo", { item: opened.id });
  byId("photo-title").textContent = name;
  await image.decode().catch(() => Promise.reject(new Error("This photo cannot be read. Has it been moved?")));
  image.parentNode.style = `--ratio: ${image.naturalWidth / image.naturalHeight}`;
  byId("photo-points").replaceChildren(...items.map(point));
  const groups = [...Map.groupBy(items, nameOf)].sort((a, b) => b[1].length - a[1].length);
  byId("photo-legend").replaceChildren(...groups.map(([label, some]) =>
    element("li", { className: "source", style: `--source: ${colourOf(some[0])}` }, `${label} `, element("span", { className: "count" }, some.length))));
}

export function openPhoto(item) {
  opened = item;
  image.src = `photo/${item.photo}`;
  byId("photo-points").replaceChildren();
  dialog.showModal();
  afterwards(load);
}

onState((quietly) => dialog.open && !quietly && load());
