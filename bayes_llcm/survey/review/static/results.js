// The Results view: the audit or the certificate, cover, and the export.
import { byId, element, fill, number, percent } from "./dom.js";
import { call } from "./server.js";
import { afterwards, onState, say, state, tab } from "./state.js";

const FORMATS = { csv: "CSV", coralnet: "CoralNet", "label-studio": "Label Studio" };
const KINDS = [["human", "answered", "by people"], ["machine", "accepted", "accepted from the model"], ["unsure", "unsure", "can’t tell"], ["unreviewed", "waiting", "not answered or accepted yet"]];
let by = null; // The column that divides the survey into groups.
let stamp = null; // Of the state that the figures are for.

function showVerdict(found) {
  byId("verdict-title").textContent = found.title;
  byId("verdict").classList.toggle("certified", Boolean(found.methods));
  byId("audit").textContent = found.audit;
  byId("model").textContent = found.finished ? "" : found.aim;
  byId("methods-panel").hidden = !found.methods;
  byId("methods").textContent = found.methods ?? "";
  const kinds = KINDS.filter(([kind]) => found.labels[kind]);
  byId("tally").replaceChildren(...kinds.map(([kind, className]) => element("span", { className, style: `flex: ${found.labels[kind]}` })));
  byId("legend").replaceChildren(...kinds.map(([kind, source, words]) =>
    element("li", { className: `source ${source}` }, `${number(found.labels[kind])} ${words}`)));
}

function coverTable(rows, classes, notes) {
  const cell = ({ share, low, high, note }) => element("td", { title: note }, share === null ? "–" : percent(share, 1),
    element("sup", {}, note ? `${notes.indexOf(note) + 1}` : ""),
    element("small", {}, low === null ? "" : `${(100 * low).toFixed(1)} to ${(100 * high).toFixed(1)}`));
  const lines = [element("tr", {}, ...["", "Photos", ...classes].map((name) => element("th", { scope: "col" }, name)))];
  for (let at = 0; at < rows.length; at += classes.length) {
    const name = element("th", { scope: "row" }, rows[at].group || "The whole survey");
    lines.push(element("tr", {}, name, element("td", {}, number(rows[at].photos)), ...rows.slice(at, at + classes.length).map(cell)));
  }
  return element("table", {}, ...lines);
}

function showCover({ cover, groups, columns, unshown, bars, excluded, finished }) {
  byId("cover-panel").hidden = !cover.length;
  byId("no-cover").hidden = state.step !== "audit";
  if (!cover.length) return;
  const rows = [...cover, ...groups], notes = [...new Set(rows.map((row) => row.note).filter(Boolean))];
  byId("cover-title").textContent = finished ? "Cover" : "Cover (unfinished)";
  byId("cover-note").textContent = state.step === "teach"
    ? "Counts of your labels and the model’s suggestions. The audit will correct them for the model’s mistakes."
    : "Each class’s share of the seabed. Its 90% interval counts the variation between photos or transects, and the model’s mistakes as the audit found them.";
  if (excluded.length) byId("cover-note").append(` Left out of the shares and their total: ${excluded.join(", ")}.`);
  fill(byId("by"), columns, () => columns.map((name) => element("option", { value: name }, `By ${name === "group" ? "site or dive" : name}`)));
  Object.assign(byId("by"), { value: by, hidden: columns.length < 2 });
  byId("bars").src = byId("bars-download").href = bars;
  byId("cover-download").href = `cover.csv?${new URLSearchParams({ by })}`;
  byId("cover").replaceChildren(coverTable(rows, cover.map((row) => row.class), notes));
  byId("cover-notes").replaceChildren(...notes.map((note) => element("li", {}, note)));
  byId("groups-note").textContent = (unshown ? `The CSV has ${number(unshown)} more groups. ` : "") + (groups.length
    ? "For several columns together, functional groups or differences, export and run bayes-llcm cover on this review’s folder."
    : "This survey is not divided into sites or dives. To divide it, keep each one’s photos in a folder of its own, or give your table a site column.");
}

async function load() {
  const found = await call("results", { by });
  if (found.stamp !== stamp) byId("exported").replaceChildren(); // Those files are of an earlier state.
  [by, stamp] = [found.by, found.stamp];
  showVerdict(found);
  showCover(found);
  fill(byId("format"), found.formats, () => found.formats.map((value) => element("option", { value }, FORMATS[value] ?? value)));
  offerChoice();
}

const offerChoice = () => (byId("with-accepted").hidden = byId("format").value !== "coralnet" || state.step !== "done");

byId("format").onchange = offerChoice;
byId("by").onchange = (event) => {
  by = event.target.value;
  afterwards(load);
};
byId("copy").onclick = () => navigator.clipboard.writeText(byId("methods").textContent)
  .then(() => say("Copied the paragraph."), () => say("Not copied. Select the paragraph, and copy it yourself.", true));

byId("export").onclick = async () => {
  const out = byId("exported");
  byId("export").disabled = true;
  out.replaceChildren("Exporting…");
  try {
    const choice = byId("with-accepted").hidden ? null : byId("with-accepted").control.checked ? "accepted" : "none";
    const { lines, folder, files } = await call("export", { format: byId("format").value, machine_labels: choice });
    const links = files.map((name) => element("a", { href: `exports/${folder}/${name}`, download: name }, name));
    out.replaceChildren(element("div", { className: "buttons" }, ...links), ...lines.map((line) => element("p", {}, line)));
  } catch (error) {
    out.replaceChildren(element("p", { className: "error" }, `Not exported. ${error.message}`));
  }
  byId("export").disabled = false;
};

onState((quietly) => {
  if (tab.view !== "results") return byId("exported").replaceChildren();
  if (!quietly || state.stamp !== stamp) return load();
});
