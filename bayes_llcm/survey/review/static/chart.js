// Shares with their intervals, as an SVG that carries its own styles so that it can be downloaded.
import { percent } from "./dom.js";

const WIDTH = 660, ROW = 24, TOP = 74, RIGHT = 510, LONGEST_NAME = 31, LETTER = 7.2;
const INK = "#1c2a35", QUIET = "#5b6b78", SHARE = "#0b7ea0", RAW = "#d9822b";

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const text = (x, y, content, more) => shape("text", { x, y, fill: INK, "dominant-baseline": "middle", ...more }, content);
const line = (x1, y1, x2, y2, stroke, width) => shape("line", { x1, y1, x2, y2, stroke, "stroke-width": width });
const rawMark = (x, y) => line(x, y - 7, x, y + 7, RAW, 2);
const shareMark = (low, share, high, y) => [line(low, y, high, y, SHARE, 2.5), shape("circle", { cx: share, cy: y, r: 4.5, fill: SHARE })];

// How many words every one of several lists starts with. Each keeps at least one.
function shared(lists) {
  return lists[0].findIndex((word, at) => lists.some((words) => words[at] !== word || at === words.length - 1));
}

// Long names lose the words that all of them start and end with, so that what tells them apart stays. Then their middle.
function shortened(names) {
  if (names.length > 1 && names.some((name) => name.length > LONGEST_NAME)) {
    const lists = names.map((name) => name.split(/(?<=[\s_./])/)), start = shared(lists);
    const end = shared(lists.map((words) => words.slice(start).reverse()));
    names = lists.map((words) => (start ? "…" : "") + words.slice(start, words.length - end).join("") + (end ? "…" : ""));
  }
  const half = (LONGEST_NAME - 1) / 2;
  return names.map((name) => [...name]).map((letters) =>
    (letters.length > LONGEST_NAME ? [...letters.slice(0, half), "…", ...letters.slice(-half)] : letters).join(""));
}

// A row has a name, a raw_share, and a share from low to high. A share that is not known is null.
export function chart(title, rows, chosen) {
  const most = rows.reduce((found, row) => Math.max(found, row.high ?? 0, row.raw_share ?? 0), 0.01);
  const step = [0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2].find((each) => most <= 5 * each) ?? 0.2, steps = Math.ceil(most / step);
  const names = shortened(rows.map((row) => row.name));
  const left = 26 + LETTER * names.reduce((found, name) => Math.max(found, name.length), 0);
  const x = (share) => left + ((RIGHT - left) * share) / (steps * step), bottom = TOP + ROW * rows.length;
  const axis = Array.from({ length: steps + 1 }, (_, at) => at * step).flatMap((share) => [
    line(x(share), TOP, x(share), bottom, "#dde4e9", 1),
    text(x(share), TOP - 9, percent(share, step < 0.01 ? 1 : 0), { fill: QUIET, "text-anchor": "middle", "font-size": 11 }),
  ]);
  const marks = rows.map(({ name, raw_share: raw, share, low, high }, at) => {
    const y = TOP + ROW * (at + 0.5), isCorrected = share !== null;
    const figure = isCorrected ? `${percent(share, 1)} (${(100 * low).toFixed(1)}–${(100 * high).toFixed(1)})` : raw === null ? "–" : `${percent(raw, 1)} raw`;
    return shape(
      "g",
      { "data-name": name },
      shape("title", {}, `${name}: ${figure}`),
      shape("rect", { y: y - ROW / 2, width: WIDTH, height: ROW, fill: SHARE, "fill-opacity": name === chosen ? 0.1 : 0 }),
      text(left - 12, y, names[at], { "text-anchor": "end" }),
      ...(raw === null ? [] : [rawMark(x(raw), y)]),
      ...(isCorrected ? shareMark(x(low), x(share), x(high), y) : []),
      text(WIDTH - 14, y, figure, { "text-anchor": "end" }),
    );
  });
  const legend = [rawMark(16, 42), text(24, 42, "Raw count of the labels", { fill: QUIET })];
  if (rows.some((row) => row.share !== null)) {
    legend.push(...shareMark(190, 202, 214, 42), text(222, 42, "Corrected by the audit, with its 90% interval", { fill: QUIET }));
  }
  const frame = { viewBox: `0 0 ${WIDTH} ${bottom + 12}`, role: "img", "aria-label": title, "font-family": "system-ui, sans-serif", "font-size": 12 };
  const paper = shape("rect", { width: "100%", height: "100%", fill: "#fff" });
  return shape("svg", frame, paper, text(14, 19, title, { "font-size": Math.min(14, 1000 / title.length), "font-weight": 600 }), ...legend, ...axis, ...marks);
}
