// Saving, undoing and redoing. An answer shows as saved only after the server has stored it.
import { named, number } from "./dom.js";
import { alone, ask, say, show, tab } from "./state.js";

const KEPT = 500; // Answers that can be undone. The tab's storage is small.

// The reply may have been lost after the answer was stored, so the server is asked what it has.
async function recovered({ seen, label }, error) {
  const [id, last] = seen[0], next = await ask("state", { first: id }).catch(() => null);
  if (!next) throw new Error(`This answer may not have been saved. ${error.message}`);
  const [first, ...rest] = next.items;
  if (first.seen === last || first.answer?.label !== label) throw new Error("Not saved: the connection failed. Answer again.");
  return { ...next, items: rest, batch: first.answer.batch, seen: [[id, first.seen]] };
}

async function send(answer) {
  const { seen, label, blind, isNew } = answer;
  const next = await ask("answer", { items: seen, label, unsure: label === null, new: isNew, blind }).catch(async (error) => {
    if (error.noReply) return recovered(answer, error);
    if (error.conflict) await show(await ask("state", { first: seen[0][0] }));
    throw new Error(`Not saved. ${error.message}`);
  });
  tab.done = [...tab.done, { ...answer, batch: next.batch }].slice(-KEPT);
  return next;
}

export const save = (items, label, isNew = false) => alone(async () => {
  const what = `${named(label)} for ${items.length > 1 ? `${number(items.length)} items` : items[0].name}`;
  const seen = items.map((item) => [item.id, item.seen]);
  const next = await send({ seen, label, isNew, what, blind: items.every((item) => item.blind) });
  tab.undone = [];
  say(`Saved ${what}.${label === null && items[0].asked ? " In the audit, that counts as a mistake by the model." : ""}`);
  await show(next);
});

export const undo = () => alone(async () => {
  const answer = tab.done.at(-1);
  let next;
  try {
    next = await ask("undo", { batch: answer.batch });
  } catch (error) {
    if (error.conflict) tab.done.pop();
    throw new Error(`${error.noReply ? "This may not have been" : "Not"} undone. ${error.message}`);
  }
  tab.done.pop();
  tab.undone.push({ ...answer, seen: next.seen });
  say(`Undid ${answer.what}.`);
  await show(next);
});

export const redo = () => alone(async () => {
  const answer = tab.undone.at(-1);
  const next = await send({ ...answer, isNew: true }); // A new class goes when its only answer is undone.
  tab.undone.pop();
  // The step after this one may be of the same items, and must know their answers as they now are.
  const now = new Map(next.seen);
  for (const later of tab.undone) later.seen = later.seen.map(([id, last]) => [id, now.get(id) ?? last]);
  say(`Redid ${answer.what}.`);
  await show(next);
});
