// Users' text only ever becomes text nodes.
export const byId = (id) => document.getElementById(id);
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function thumbnail(id) {
  const image = element("img", { src: `thumbnail/${id}`, alt: "", fetchPriority: "low" });
  const frame = element("span", { className: "thumbnail" }, image);
  image.onerror = () => frame.remove();
  return frame;
}

export async function call(action, body) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  } catch {
    throw new Error("The server has stopped. Run bayes-llcm review again, and open its new link.");
  }
  const reply = await response.json().catch(() => ({ error: "Open the newest link that bayes-llcm review printed." }));
  if (reply.error) throw Object.assign(new Error(reply.error), { conflict: response.status === 409 });
  return reply;
}
