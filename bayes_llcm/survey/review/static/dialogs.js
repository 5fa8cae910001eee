// What all dialogs share, and the one that asks before a costly step.
import { byId } from "./dom.js";

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector("[data-close]").onclick = () => dialog.close();
  // Focus must not stay on a button, where the next Enter would press it instead of confirming the item.
  dialog.addEventListener("close", () => {
    if (!document.querySelector("dialog[open]")) document.activeElement.blur();
    dialog.querySelector(".status")?.replaceChildren();
  });
}

export function confirm(label, text, proceed) {
  byId("confirm-title").textContent = `${label}?`;
  byId("confirm-text").textContent = text;
  byId("confirm-yes").textContent = label;
  byId("confirm-yes").onclick = () => {
    byId("confirm").close();
    proceed();
  };
  byId("confirm").showModal();
}
