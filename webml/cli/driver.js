// The page of a headless tab. It queues what the worker says until tab.py polls for it.
import { Python } from "./js_bridge/host.js";

const POLL_MILLISECONDS = 100;

/** @type {Python} */
let python;
/** @type {[string, unknown][]} */
const events = [];
let wake = () => {};

/** @param {string} kind */
const queue = (kind) => (/** @type {unknown} */ value) => {
  events.push([kind, value]);
  wake();
};

const driver = {
  /** @param {import("./js_bridge/host.js").Options} options */
  start(options) {
    python = new Python(options);
    for (const kind of ["stdout", "stderr", "callback"]) python.on(kind, queue(kind));
  },

  /** @param {string} target @param {unknown[]} values */
  call(target, ...values) {
    python.call(target, ...values).then(queue("result"), (error) => {
      queue("failure")(error.traceback ?? error.message);
    });
  },

  interrupt: () => python.interrupt(),

  async poll() {
    if (events.length === 0) {
      await new Promise((resolve) => {
        wake = () => resolve(undefined);
        setTimeout(resolve, POLL_MILLISECONDS);
      });
    }
    return events.splice(0);
  },
};

Object.assign(globalThis, { driver });
