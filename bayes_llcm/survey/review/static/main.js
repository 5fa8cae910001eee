// Starts the page, with the commands that every view has.
import { redo, undo } from "./answers.js";
import { byId } from "./dom.js";
import { command } from "./keys.js";
import "./queue.js";
import "./results.js";
import { catchUp, tab } from "./state.js";
import { openView } from "./views.js";

const WATCH = 5000; // Milliseconds between looks for another tab's answers, while Results shows.

command("u", undo, { when: () => tab.done.length });
command("y", redo, { when: () => tab.undone.length });
command("?", () => byId("help").showModal(), { instant: true });
for (const [key, view] of [["b", "browse"], ["e", "results"], ["escape", "answer"]]) {
  command(key, () => tab.view === view || openView(view), { instant: true });
}

addEventListener("focus", catchUp);
setInterval(() => tab.view === "results" && !document.hidden && catchUp(), WATCH);
openView(tab.view);
