// Lets Python wait for the GPU in a browser without JSPI. The executor then lives in a second
// worker (relay-worker.js), which goes on while this one is blocked. That needs shared memory.
import { parseCommands, READ } from "./executor-protocol.js";
import { createMailbox, Receiver } from "./mailbox.js";
import { spawn } from "./spawn.js";

/**
 * @typedef {import("./executor.js").PyBuffer} PyBuffer
 * @typedef {import("./mailbox.js").Letter} Letter
 */

// Python looks for an interrupt only on some of its returns from a wait.
const WAIT_MILLISECONDS = 5;

/** Returns a relay, unless the second worker does not start or gets no GPU. */
export async function startRelay() {
  let worker;
  try {
    const mailbox = createMailbox();
    const started = (worker = spawn(new URL("relay-worker.js", import.meta.url)));
    started.postMessage({ kind: "start", mailbox });
    const hasAdapter = await new Promise((resolve) => {
      started.onmessage = ({ data }) => resolve(data);
      started.onerror = () => resolve(false);
    });
    if (hasAdapter) return new Relay(started, mailbox);
  } catch (error) {
    console.warn(error); // Python still works without the relay.
  }
  worker?.terminate();
  return undefined;
}

/** Each request has an id, under which the other worker keeps its outcome until that is claimed. */
class Relay {
  #lastId = 0;
  /** @type {Map<number, (letter: Letter) => void>} */
  #claims = new Map();
  #unclaimed = new FinalizationRegistry((id) => this.post({ kind: "forget", id }));
  #worker;
  #receiver;

  /** @param {Worker} worker @param {SharedArrayBuffer} mailbox */
  constructor(worker, mailbox) {
    this.#worker = worker;
    const deliver = (/** @type {Letter} */ letter) => {
      this.#claims.get(letter.head.id)?.(letter);
      this.#claims.delete(letter.head.id);
    };
    this.#receiver = new Receiver(mailbox, () => this.post({ kind: "refill" }), deliver);
    worker.onmessage = () => this.#receiver.answerRing();
  }

  /**
   * As `openExecutor` of executor.js, but it returns a ticket.
   * @param {string} limitNames
   * @param {boolean} defaultLimits
   */
  openExecutor(limitNames, defaultLimits) {
    return this.request({ kind: "open", limitNames, defaultLimits }, [], ({ head }) =>
      head.value ? new RelayedExecutor(this, head.id, head.value) : undefined,
    );
  }

  /** @param {object} message @param {Transferable[]} [transfer] */
  post(message, transfer = []) {
    this.#worker.postMessage(message, transfer);
  }

  /**
   * Posts a message, and returns a ticket for what `read` makes of its outcome.
   * @param {object} message
   * @param {Transferable[]} transfer
   * @param {(letter: Letter) => unknown} read
   */
  request(message, transfer, read) {
    const id = ++this.#lastId;
    this.post({ ...message, id }, transfer);
    /** @type {Letter | undefined} */
    let letter;
    /** @type {Promise<Letter> | undefined} */
    let arrival;
    const claim = () =>
      (arrival ??= new Promise((resolve) => {
        this.#unclaimed.unregister(ticket);
        this.#claims.set(id, (arrived) => resolve((letter = arrived)));
        this.post({ kind: "claim", id });
      }));
    const open = (/** @type {Letter} */ arrived) => {
      if (arrived.head.error !== undefined) throw new Error(arrived.head.error);
      return read(arrived);
    };
    const ticket = {
      get promise() {
        return claim().then(open);
      },
      /** Blocks for a moment, and tells whether `result` can be called. */
      wait: () => {
        claim();
        if (!letter) this.#receiver.wait(WAIT_MILLISECONDS);
        return Boolean(letter);
      },
      result: () => open(/** @type {Letter} */ (letter)),
    };
    this.#unclaimed.register(ticket, id, ticket);
    return ticket;
  }
}

/** Stands for an executor of executor.js. */
class RelayedExecutor {
  #relay;
  #id;

  /** @param {Relay} relay @param {number} id @param {string} description */
  constructor(relay, id, description) {
    this.#relay = relay;
    this.#id = id;
    this.description = description;
  }

  /** @param {number} serial @param {PyBuffer} message */
  send(serial, message) {
    const view = message.getBuffer("u8");
    const bytes = view.data.slice();
    view.release();
    const isRead = parseCommands(bytes).at(-1)?.opcode === READ;
    const request = { kind: "send", executor: this.#id, serial, bytes, isRead };
    if (isRead) return this.#relay.request(request, [bytes.buffer], toAnswer);
    return void this.#relay.post(request, [bytes.buffer]);
  }

  close() {
    this.#relay.post({ kind: "close", executor: this.#id });
  }
}

/**
 * @param {Letter} letter
 * @returns {import("./executor.js").Answer | string}
 */
function toAnswer({ head, body }) {
  if (head.summary === undefined) return head.value;
  return {
    summarize: () => head.summary,
    copyTo(target) {
      const view = target.getBuffer("u8");
      view.data.set(body);
      view.release();
    },
  };
}
