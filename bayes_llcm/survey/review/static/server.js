// Calls to the server.
export async function call(action, body) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  } catch {
    const message = "The review did not reply. If it has stopped, run bayes-llcm review again and open its new link.";
    throw Object.assign(new Error(message), { noReply: true });
  }
  const reply = await response.json().catch(() => ({ error: "Open the newest link that bayes-llcm review printed." }));
  if (reply.error) throw Object.assign(new Error(reply.error), { conflict: response.status === 409 });
  return reply;
}
