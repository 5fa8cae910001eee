// The Browse view: a gallery by source and class, in which labels are found and corrected.
import { save } from "./answers.js";
import { byId, element, fill, number, tile } from "./dom.js";
import { enlarge, updateEnlarged } from "./enlarged.js";
import { command } from "./keys.js";
import { search } from "./search.js";
import { call } from "./server.js";
import { afterwards, onState, tab } from "./state.js";
import { openView } from "./views.js";

const SOURCES = {
  answered: "Your answers", unsure: "Can’t tell", accepted: "Accepted from the model", waiting: "Suggested, still to answer",
  given: "Came with the survey", fitted: "Training data",
};
const TYPING = 200; // Milliseconds of quiet before a search.
const filter = { source: null, label: null, search: "", page: 0 };
const selected = new Set(); // Ids, all on this page, so that nothing out of sight is ever relabelled.
let items = [], anchor = null, timer = null;

const chosen = () => items.filter(({ id }) => selected.has(id));

function narrow(change) {
  Object.assign(filter, { page: 0 }, change);
  select(items, false);
  afterwards(async () => {
    await load();
    byId("shelf").scrollTop = 0;
  });
}

function choices(parent, field, counts, title, all = counts.reduce((sum, [, count]) => sum + count, 0)) {
  const rows = [[null, all], ...counts];
  fill(parent, [rows, filter[field]], () => rows.map(([value, count]) => {
    const name = element("span", { className: field === "source" ? `source ${value}` : "" }, value === null ? "All" : title(value));
    const properties = { ariaCurrent: String(value === filter[field]), onclick: () => narrow({ [field]: value }) };
    return element("button", properties, name, element("span", { className: "count" }, number(count)));
  }));
}

function select(some, on) {
  for (const item of some) {
    if (on) selected.add(item.id);
    else selected.delete(item.id);
  }
  byId("gallery").querySelectorAll(".tile").forEach((button, at) => (button.ariaPressed = String(selected.has(items[at].id))));
  byId("relabel").replaceChildren(element("kbd", {}, "/"), selected.size ? ` Label ${number(selected.size)} selected` : " Label selected");
  for (const id of ["relabel", "unsure", "select-none"]) byId(id).disabled = !selected.size;
}

function figure(item, at) {
  const button = tile(item), open = () => enlarge(items, at, relabel);
  button.ondblclick = open;
  button.onclick = (event) => {
    const other = event.shiftKey && selected.has(anchor) ? items.findIndex(({ id }) => id === anchor) : at;
    select(items.slice(Math.min(other, at), Math.max(other, at) + 1), !selected.has(item.id));
    anchor = item.id;
  };
  const label = element("b", { className: `source ${item.source}`, title: `${item.label ?? ""} (${item.origin})` }, item.label ?? "Can’t tell");
  const caption = element("figcaption", {}, label, element("span", { className: "quiet", title: item.name }, element("bdi", {}, item.name)));
  return element("figure", {}, button, element("button", { className: "enlarge", onclick: open }, "Enlarge"), caption);
}

async function load() {
  const found = await call("browse", filter), last = found.start + found.items.length;
  [items, filter.page] = [found.items.map((item) => ({ ...item, origin: SOURCES[item.source] })), found.page];
  choices(byId("sources"), "source", found.sources, (source) => SOURCES[source]);
  choices(byId("labels"), "label", found.labels, String, found.of_any_label);
  fill(byId("gallery"), items, () => items.map(figure));
  byId("found").textContent = found.total ? `${number(found.start + 1)} to ${number(last)} of ${number(found.total)}` : "Nothing matches";
  byId("withheld").hidden = !found.withheld;
  byId("earlier").disabled = !found.start;
  byId("later").disabled = last >= found.total;
  const kept = chosen();
  selected.clear();
  select(kept, true);
  await updateEnlarged(items);
}

async function relabel(label, isNew, some = chosen()) {
  const before = tab.done.at(-1);
  await save(some, label, isNew);
  if (tab.done.at(-1) !== before) select(some, false);
}

export function browseAnswers() {
  Object.assign(filter, { source: "answered", label: null, search: (byId("sought").value = ""), page: 0 });
  openView("browse");
  byId("sought").focus();
}

byId("sought").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(() => narrow({ search: byId("sought").value }), TYPING);
};
byId("select-page").onclick = () => select(items, true);
byId("select-none").onclick = () => select(items, false);
byId("relabel").onclick = () => search(relabel);
byId("unsure").onclick = () => relabel(null);
byId("earlier").onclick = () => narrow({ page: filter.page - 1 });
byId("later").onclick = () => narrow({ page: filter.page + 1 });
command("/", () => (selected.size ? search(relabel) : byId("sought").focus()), { view: "browse", instant: true });
onState(() => tab.view === "browse" && load());
