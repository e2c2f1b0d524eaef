// The worker that has the GPU where Python cannot wait for it otherwise. relay.js talks to it.
import { openExecutor } from "./executor.js";
import { Sender } from "./mailbox.js";

/** @type {Sender} */
let sender;
/** @type {Map<number, any>} By the id of the request that opened each. */
const executors = new Map();
/** @type {Map<number, Promise<any>>} By the id of each request. */
const outcomes = new Map();
/** @type {unknown} Once a message has been dropped, no later answer can be trusted. */
let breakdown;

/** @type {Record<string, (message: any) => unknown>} */
const handlers = {
  async start({ mailbox }) {
    sender = new Sender(mailbox, () => self.postMessage(null));
    const options = /** @type {const} */ ({ powerPreference: "high-performance" });
    const adapter = await navigator.gpu?.requestAdapter(options).catch(() => null);
    self.postMessage(Boolean(adapter));
  },

  open({ id, limitNames, defaultLimits }) {
    const opening = openExecutor(limitNames, defaultLimits).then((executor) => {
      executors.set(id, executor);
      return executor?.description ?? "";
    });
    outcomes.set(id, opening);
  },

  send({ id, executor, serial, bytes }) {
    const answer = executors.get(executor).send(serial, asPythonBuffer(bytes));
    if (answer) outcomes.set(id, answer.promise);
  },

  close: ({ executor }) => executors.get(executor).close(),

  // An answer is opened only now, since it hands over the timings that no other has given yet.
  async claim({ id }) {
    const outcome = outcomes.get(id);
    outcomes.delete(id);
    try {
      if (breakdown) throw breakdown;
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

self.onmessage = ({ data: message }) => {
  try {
    handlers[message.kind](message);
  } catch (error) {
    breakdown ??= error;
  }
};

/** @param {Uint8Array<ArrayBuffer>} data */
function asPythonBuffer(data) {
  return { getBuffer: () => ({ data, release() {} }) };
}
