// The Results view: the audit or the certificate, cover, and the export.
import { chart } from "./chart.js";
import { byId, element, fill, number } from "./dom.js";
import { call } from "./server.js";
import { afterwards, onState, say, state, tab } from "./state.js";

const FORMATS = { csv: "CSV", coralnet: "CoralNet", "label-studio": "Label Studio" };
const KINDS = [["human", "answered", "by people"], ["machine", "accepted", "accepted from the model"], ["unsure", "unsure", "can’t tell"], ["unreviewed", "waiting", "not answered or accepted yet"]];
let label = null; // The class whose cover is shown by group.
let stamp = null; // Of the state that the figures are for.

function draw(id, svg) {
  const link = byId(`${id}-download`);
  URL.revokeObjectURL(link.href);
  byId(id).replaceChildren(...(svg ? [svg] : []));
  if (svg) link.href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }));
  else link.removeAttribute("href");
}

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

function showCover({ cover, groups, excluded, finished }) {
  byId("cover-panels").hidden = !cover.length;
  byId("no-cover").hidden = state.step !== "audit";
  const classes = cover.map((row) => row.class), mark = finished ? "" : " (unfinished)";
  byId("cover-note").textContent = cover.some((row) => row.share !== null)
    ? "Each class’s share of these items. The audit corrects the count for the model’s mistakes."
    : "Counts of your labels and the model’s suggestions. The audit will correct them for the model’s mistakes.";
  if (excluded.length) byId("cover-note").append(` Left out of the shares and their total: ${excluded.join(", ")}.`);
  draw("cover", chart(`Cover in the whole survey${mark}`, cover.map((row) => ({ ...row, name: row.class })), groups.length ? label : null));
  fill(byId("group-class"), classes, () => classes.map((name) => element("option", { value: name }, name)));
  Object.assign(byId("group-class"), { value: label, hidden: !groups.length });
  byId("groups-note").textContent = groups.length
    ? "Choose a class here, or click its row in the other chart."
    : "This survey is not divided into sites or dives. To divide it, keep each one’s photos in a folder of its own, or give your table a site column."
      + (state.points ? ' For each photo’s cover, run review again with --group-pattern ".+".' : "");
  draw("groups", groups.length ? chart(`Cover of ${label} by group${mark}`, groups.map((row) => ({ ...row, name: row.group }))) : null);
}

async function load() {
  const found = await call("results", { label });
  if (found.stamp !== stamp) byId("exported").replaceChildren(); // Those files are of an earlier state.
  [label, stamp] = [found.label, found.stamp];
  showVerdict(found);
  showCover(found);
  fill(byId("format"), found.formats, () => found.formats.map((value) => element("option", { value }, FORMATS[value] ?? value)));
  offerChoice();
}

const offerChoice = () => (byId("with-accepted").hidden = byId("format").value !== "coralnet" || state.step !== "done");

function chooseClass(name) {
  label = name ?? label;
  afterwards(load);
}

byId("format").onchange = offerChoice;
byId("group-class").onchange = (event) => chooseClass(event.target.value);
byId("cover").onclick = (event) => chooseClass(event.target.closest("[data-name]")?.dataset.name);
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
