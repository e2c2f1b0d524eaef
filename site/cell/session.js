// One interpreter that runs cells in turn, and that comes back when it has been stopped or has died.
import { Python, TerminatedError } from "../js_bridge/host.js";
import * as format from "../shared/format.js";

const CELLS = "webml._host.cells";
const CPU = "NumPy";
const RUNNING = "Running…";

/** @typedef {{ stopped?: boolean, line?: number | null } & Partial<import("./output.js").Raised>} Failure */
/** @typedef {import("./output.js").Output} Output */

/** Fires "change" when one of its texts does, and "reset" when its variables are lost. */
export class Session extends EventTarget {
  /** What Python is doing while it starts, and then what it computes on. */
  status = "";
  /** What this browser lacks, if anything. */
  notice = "";
  /** What the running cell is doing. */
  activity = RUNNING;
  isReady = false;

  /** @type {Python | undefined} */
  #python;
  /** @type {Promise<Python> | undefined} */
  #started;
  /** @type {Output | undefined} */
  #output;
  #device = "";
  #isStopping = false;
  /** @type {AbortController | undefined} Set while the cell waits for the reader to type. */
  #question;

  /** Starts Python unless it has been started, and resolves when it can run a cell. */
  start() {
    return (this.#started ??= this.#start());
  }

  /**
   * Calls a function of webml._host.cells.
   * @param {string} name
   * @param {...unknown} values
   */
  async call(name, ...values) {
    return (await this.start()).call(`${CELLS}:${name}`, ...values);
  }

  /**
   * Carries out `work` with its prints and its failure going to `output`.
   * @param {Output} output
   * @param {() => Promise<Failure | null>} work
   * @returns {Promise<Failure | null>}
   */
  async run(output, work) {
    this.#output = output;
    this.#isStopping = false;
    output.clear();
    try {
      const failure = await work();
      if (failure?.stopped) output.note("Stopped.");
      if (failure?.traceback) output.fail({ ...failure, traceback: failure.traceback });
      return failure;
    } catch (error) {
      const { message, traceback } = /** @type {any} */ (error);
      if (error instanceof TerminatedError) {
        const cause = this.#isStopping ? "Stopped by restarting Python." : `${message}.`;
        output.note(`${cause} Its variables are gone; your code is as you left it.`);
      } else if (this.#isStopping) output.note("Stopped.");
      else output.fail({ message, traceback: traceback ?? message });
      return { stopped: true };
    }
  }

  /** Leaves nothing of earlier programs, if need be by replacing the interpreter. */
  async clear() {
    if (!(await this.call("clear_if_possible"))) this.#python?.restart();
  }

  /** Ends the running cell, if need be by replacing the interpreter. */
  async stop() {
    this.#isStopping = true;
    if (this.#question) this.#question.abort();
    else if (!this.isReady) this.#python?.restart();
    else await this.#python?.stop();
  }

  /**
   * Lists the attributes of a dotted name. Completion alone never starts Python.
   * @param {string} source
   * @param {string} owner
   * @returns {Promise<{ label: string, type: string, info: string }[]>}
   */
  async complete(source, owner) {
    if (!this.isReady || !this.#python) return [];
    return this.#python.call("webml._host.completion:complete", source, owner).catch(() => []);
  }

  /** Gets a line of standard input. @param {Python} python */
  async #ask(python) {
    // A program that catches the interrupt, and asks again, could never be stopped otherwise.
    if (this.#isStopping) return void python.stop();
    const { signal } = (this.#question = new AbortController());
    this.#setActivity("Waiting for input…");
    const line = await this.#output?.ask(signal);
    this.#question = undefined;
    this.#setActivity(RUNNING);
    // If Python has gone, the run reports that.
    await python.call("webml._host.keyboard:answer", line).catch(() => {});
  }

  async #start() {
    this.#setStatus("Loading Python…");
    const python = (this.#python ??= this.#create());
    await python.ready;
    const { adapter, isSoftware } = await python.call(`${CELLS}:prepare`);
    if (!adapter) {
      this.notice = "This browser offers no WebGPU, so the code runs on the CPU, with NumPy.";
    }
    this.isReady = true;
    this.#device = adapter ? `${adapter}${isSoftware ? " (software)" : ""}` : CPU;
    this.#setStatus(this.#device);
    return python;
  }

  #create() {
    const python = new Python();
    python.on("progress", ({ stage }) => this.#setStatus(`${stage}…`));
    python.on("loading", (loading) => {
      const amount = loading?.bytes ? ` ${format.size(loading.bytes)}` : "";
      this.#setActivity(loading ? `Loading ${loading.name}…${amount}` : RUNNING);
    });
    python.on("fallback", (isOnCPU) => {
      this.notice = isOnCPU ? explainFallback() : "";
      this.#setStatus(isOnCPU ? CPU : this.#device);
    });
    python.on("input", () => this.#ask(python));
    python.on("stdout", (text) => this.#output?.write(text));
    python.on("stderr", (text) => this.#output?.write(text, "stderr"));
    python.on("restart", () => this.#forget("Restarting Python…", true));
    python.on("fatal", () => {
      // A start that failed is tried again at the next run, not in an endless loop.
      if (this.isReady) return void python.restart();
      this.#python = undefined;
      this.#forget("Python could not start", false);
    });
    return python;
  }

  /** @param {string} status @param {boolean} startsAgain */
  #forget(status, startsAgain) {
    this.#question?.abort();
    this.#started = undefined;
    this.isReady = false;
    this.activity = RUNNING;
    this.#setStatus(status);
    this.dispatchEvent(new Event("reset"));
    // A failure here is reported by the next run.
    if (startsAgain) this.start().catch(() => {});
  }

  /** @param {string} activity */
  #setActivity(activity) {
    this.activity = activity;
    this.dispatchEvent(new Event("change"));
  }

  /** @param {string} status */
  #setStatus(status) {
    this.status = status;
    this.dispatchEvent(new Event("change"));
  }
}

function explainFallback() {
  const awaiting = "Code that reads its results with await tensor.read() uses the GPU.";
  if (crossOriginIsolated) {
    return `This code runs on the CPU, since the worker that waits for the GPU did not start. ${awaiting}`;
  }
  const canIsolate =
    self === top && navigator.serviceWorker?.controller?.scriptURL.endsWith("?isolate");
  return (
    "This code runs on the CPU, since this browser lets Python wait for the GPU only on a page " +
    `that is cross-origin isolated. ${canIsolate ? "Reload the page to use the GPU." : awaiting}`
  );
}
