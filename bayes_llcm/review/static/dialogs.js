// The class search, the grid and the results.
import { byId, call, element, percent, thumbnail } from "./shared.js";

const MATCHES = 8;
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();

export function search(classes, choose) {
  const dialog = byId("search"), query = byId("query");
  let at = 0, buttons = [];
  const mark = () => buttons.forEach((button, place) => button.setAttribute("aria-current", place === at));
  const row = (text, examples, ...choice) => {
    const onclick = () => { dialog.close(); choose(...choice); };
    const label = element("span", { className: "text" }, text);
    return element("button", { className: "option", tabIndex: -1, onclick }, label, ...examples.map(thumbnail));
  };
  query.oninput = () => {
    const typed = query.value.trim(), sought = plain(typed), words = sought.split(/\s+/);
    const rank = ({ name }) => (name === typed ? 0 : plain(name) === sought ? 1 : plain(name).startsWith(sought) ? 2 : 3);
    const found = classes.filter(({ name }) => words.every((word) => plain(name).includes(word)));
    found.sort((a, b) => rank(a) - rank(b));
    buttons = found.slice(0, MATCHES).map(({ name, examples }) => row(name, examples, name, false));
    // A slip of the fingers must save nothing, so only a match of typed text is chosen at first.
    at = typed && buttons.length ? 0 : -1;
    if (typed && !classes.some(({ name }) => name.toLowerCase() === typed.toLowerCase())) {
      buttons.push(row(`New class “${typed}”${at ? ": press ↓, then Enter" : ""}`, [], typed, true));
    }
    const more = found.length > MATCHES ? [element("p", { className: "quiet" }, `${found.length - MATCHES} more: keep typing.`)] : [];
    byId("matches").replaceChildren(...buttons, ...more);
    mark();
  };
  dialog.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) at = Math.min(Math.max(at + step, 0), buttons.length - 1);
    else buttons[at]?.click();
    mark();
  };
  query.value = "";
  query.oninput();
  dialog.showModal();
}

export async function grid(items, confirm) {
  const dialog = byId("grid"), label = items[0].options[0].label, save = byId("grid-confirm");
  const ticked = () => items.filter((_, at) => cells[at].ariaPressed === "true");
  const tick = (some, on) => {
    for (const cell of some) cell.ariaPressed = String(on && cell.hasChildNodes());
    save.replaceChildren(element("kbd", {}, "Enter"), ` Confirm ${ticked().length}`);
    save.disabled = !ticked().length;
  };
  const cells = items.map(({ id, name, photo }) => {
    const cell = element("button", { title: name, ariaLabel: name }, photo === null ? name : thumbnail(id));
    cell.onclick = () => tick([cell], cell.ariaPressed !== "true");
    return cell;
  });
  save.onclick = () => { dialog.close(); confirm(ticked(), label); };
  dialog.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -6, ArrowDown: 6 }[event.key];
    if (step) cells[Math.max(cells.indexOf(document.activeElement), 0) + step]?.focus();
    else if (event.key === "a") tick(cells, ticked().length < cells.length);
    else if (event.key !== "Enter") return;
    else if (!event.repeat) save.click();
    event.preventDefault();
  };
  byId("grid-title").textContent = `Untick any that is not ${label}`;
  byId("cells").replaceChildren(...cells);
  await Promise.allSettled(cells.map((cell) => cell.querySelector("img")?.decode()));
  tick(cells, true); // But for any whose image failed.
  dialog.showModal();
}

export async function results(audit) {
  const { cover } = await call("cover", {});
  const cells = (row) => [
    row.class,
    row.count.toLocaleString(),
    row.raw_share === null ? "–" : percent(row.raw_share, 1),
    row.share === null ? "Audit more first" : `${percent(row.share, 1)} (${percent(row.low, 1)} to ${percent(row.high, 1)})`,
  ];
  byId("cover").replaceChildren(...cover.map((row) => element("tr", {}, ...cells(row).map((text) => element("td", {}, text)))));
  byId("audit").textContent = audit;
  byId("exported").replaceChildren();
  byId("results").showModal();
}

byId("export").onclick = async () => {
  const out = byId("exported");
  if (out.ariaBusy === "true") return;
  out.ariaBusy = "true";
  out.replaceChildren("Exporting…");
  try {
    const { lines } = await call("export", { format: byId("format").value });
    out.replaceChildren(...lines.map((line) => element("p", {}, line)));
  } catch (error) {
    out.replaceChildren(element("p", { className: "error" }, `Not exported. ${error.message}`));
  }
  out.ariaBusy = "false";
};
