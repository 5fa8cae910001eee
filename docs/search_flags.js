// The search engine reads a leading "-" as "without this word", so "--max-error" would find nothing.
// The theme has no setting for that, so each query is rewritten on its way to the search worker:
// a flag becomes "+max* +error*", which asks for all of its words.
const postToWorker = Worker.prototype.postMessage;

Worker.prototype.postMessage = function (message, ...rest) {
  if (typeof message?.data === "string") {
    const data = message.data.replace(/(?<!\S)--[\w-]*/g, (flag) => flag.replace(/-+(\w*)/g, (_, word) => word && ` +${word}*`));
    message = { ...message, data };
  }
  return postToWorker.call(this, message, ...rest);
};
