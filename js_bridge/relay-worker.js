// The worker that has the GPU where Python cannot wait for it otherwise. relay.js talks to it.
import { openExecutor } from "./executor.js";
import { Sender } from "./mailbox.js";

/** @type {Sender} */
let sender;
/** @type {Map<number, any>} By the id of the request that opened each. */
const executors = new Map();
/** @type {Map<number, Promise<any>>} By the id of each request. */
const outcomes = new Map();

/** @type {Record<string, (message: any) => unknown>} */
const handlers = {
  async start({ mailbox }) {
    sender = new Sender(mailbox, () => self.postMessage(null));
    try {
      const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
      self.postMessage(Boolean(adapter));
    } catch {
      self.postMessage(false);
    }
  },

  open({ id, limitNames, defaultLimits }) {
    const opening = openExecutor(limitNames, defaultLimits).then((executor) => {
      executors.set(id, executor);
      return executor?.description ?? "";
    });
    outcomes.set(id, opening);
  },

  send({ id, executor, serial, bytes, isRead }) {
    const message = asPythonBuffer(bytes);
    let answer;
    try {
      answer = executors.get(executor).send(serial, message);
    } catch (error) {
      // Once a message has been dropped, no later answer can be trusted.
      executors.get(executor).close();
      executors.set(executor, lost(error));
      answer = executors.get(executor).send();
    }
    if (isRead) outcomes.set(id, answer.promise);
  },

  close: ({ executor }) => executors.get(executor).close(),

  // An answer is opened only now, since it hands over the timings that no other has given yet.
  async claim({ id }) {
    const outcome = outcomes.get(id);
    outcomes.delete(id);
    try {
      const value = await outcome;
      if (typeof value === "string") return sender.send({ id, value });
      const summary = value.summarize();
      const body = new Uint8Array(JSON.parse(summary)[0]);
      value.copyTo(asPythonBuffer(body));
      sender.send({ id, summary }, body);
    } catch (error) {
      sender.send({ id, error: String(error) });
    }
  },

  forget: ({ id }) => outcomes.delete(id),

  refill: () => sender.refill(),
};

self.onmessage = ({ data: message }) => handlers[message.kind](message);

/** An executor whose device is lost, which Python knows how to replace. @param {unknown} cause */
function lost(cause) {
  const summary = JSON.stringify([0, ["lost", 0, String(cause)], []]);
  const promise = Promise.resolve({ summarize: () => summary, copyTo() {} });
  return { send: () => ({ promise }), close() {} };
}

/** @param {Uint8Array<ArrayBuffer>} data */
function asPythonBuffer(data) {
  return { getBuffer: () => ({ data, release() {} }) };
}
