// Making elements. Users' text only ever becomes text nodes.
export const byId = (id) => document.getElementById(id);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const number = (count) => count.toLocaleString("en");
export const named = (label) => `“${label ?? "Can’t tell"}”`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function thumbnail(id, loading = "lazy") {
  const image = element("img", { loading, src: `thumbnail/${id}`, alt: "", fetchPriority: "low" });
  const frame = element("span", { className: "thumbnail" }, image);
  image.onerror = () => frame.remove();
  return frame;
}

// A button that shows an item and can be ticked.
export const tile = ({ id, name, photo }, loading) =>
  element("button", { className: "tile", title: name, ariaLabel: name }, photo === null ? name : thumbnail(id, loading));

// Leaves the children alone while `content` is the same, so that a click or a scroll in progress is not lost.
export function fill(parent, content, make) {
  const stamp = JSON.stringify(content);
  if (parent.stamp !== stamp) parent.replaceChildren(...make());
  parent.stamp = stamp;
}
