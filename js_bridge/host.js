// The page's handle on Python, which runs in a worker so that the page never freezes.
import { spawn } from "./spawn.js";
import { decode, encode } from "./values.js";

const SIGINT = 2;
const WORKER_URL = new URL("worker.js", import.meta.url);

/**
 * @typedef {object} Options
 * @property {Record<string, string | URL>} [modules] Python modules to load, by name and URL
 * @property {string[]} [packages] URLs of more wheels to install
 * @property {string} [prelude] URL of a module that the worker imports before Pyodide
 * @property {string} [desktop] private: where `webml run --browser` serves the desktop's files
 */

/**
 * @typedef {object} Environment
 * @property {string} webml the version of webml
 * @property {string} pyodide the version of Pyodide
 * @property {boolean} jspi whether Python can wait for the GPU without `await`
 * @property {boolean} isolated whether a busy loop can be interrupted without a restart
 */

/** @typedef {{ resolve: Function, reject: Function, functions: Function[] }} Call */

/** An exception that Python raised. */
export class PythonError extends Error {
  name = "PythonError";

  /** @param {{ type: string, message: string, traceback: string }} description */
  constructor({ type, message, traceback }) {
    super(message || type);
    /** The name of the exception's class. */
    this.type = type;
    this.traceback = traceback;
  }
}

/** The interpreter died, could not start, or was restarted before the call returned. */
export class TerminatedError extends Error {
  name = "TerminatedError";
}

/**
 * Pyodide with NumPy and webml, in a worker. It starts when it is made.
 *
 * Events: "progress" `{ stage, fraction }`, "stdout" and "stderr" (text), "fatal" (a
 * TerminatedError; call `restart` to go on), "restart", and those that Python emits.
 */
export class Python {
  /** @type {Promise<Environment>} Settles when the current interpreter has started. */
  ready;

  #options;
  /** @type {Worker | undefined} */
  #worker;
  /** @type {Uint8Array | undefined} */
  #signal;
  /** @type {TerminatedError | undefined} */
  #death;
  /** @type {Map<number, Call>} */
  #calls = new Map();
  /** @type {Set<Promise<unknown>>} */
  #running = new Set();
  /** @type {Map<string, Set<(value: any) => void>>} */
  #listeners = new Map();
  #lastId = 0;

  /** @param {Options} [options] */
  constructor(options = {}) {
    this.#options = options;
    this.ready = this.#start();
  }

  /**
   * Listens to an event, and returns a function that stops listening.
   * @param {string} name
   * @param {(value: any) => void} listener
   */
  on(name, listener) {
    const listeners = this.#listeners.get(name) ?? new Set();
    this.#listeners.set(name, listeners.add(listener));
    return () => void listeners.delete(listener);
  }

  /**
   * Calls a Python function or coroutine function, named as "module:function".
   *
   * Values are JSON, NaN, infinities and bytes (Uint8Array). A function among the arguments
   * becomes a Python callable that does not wait for an answer, and lasts as long as the call.
   * @param {string} target
   * @param {...unknown} values
   * @returns {Promise<any>}
   */
  async call(target, ...values) {
    if (!/^[^:]+:[^:]+$/.test(target)) {
      throw new TypeError(`call: expected "module:function", got "${target}"`);
    }
    /** @type {Function[]} */
    const functions = [];
    const result = this.#request({ kind: "call", target, ...encode(values, functions) }, functions);
    this.#running.add(result);
    try {
      return await result;
    } finally {
      this.#running.delete(result);
    }
  }

  /**
   * Runs Python source, and returns the value of a last expression, or its `repr` if that value
   * cannot travel. Runs share their variables.
   * @param {string} source
   */
  run(source) {
    return this.call("webml._host.cells:evaluate", source);
  }

  /**
   * @param {string} path
   * @param {string | Uint8Array | ArrayBuffer} data
   * @returns {Promise<void>}
   */
  writeFile(path, data) {
    return this.call("webml._host.worker:write_file", path, data);
  }

  /**
   * @param {string} path
   * @returns {Promise<Uint8Array<ArrayBuffer>>}
   */
  readFile(path) {
    return this.call("webml._host.worker:read_file", path);
  }

  /** Raises KeyboardInterrupt in the running call, as soon as it can be reached. */
  interrupt() {
    if (this.#running.size === 0) return;
    if (this.#signal) this.#signal[0] = SIGINT;
    this.#worker?.postMessage({ kind: "interrupt" });
  }

  /**
   * Ends the running calls: by an interrupt if they heed it in time, and else by a restart.
   * @param {number} [milliseconds] how long to wait for them
   * @returns {Promise<boolean>} whether Python was restarted, and so lost its variables
   */
  async stop(milliseconds = 1500) {
    this.interrupt();
    const isStuck = await Promise.race([
      Promise.allSettled(this.#running).then(() => false),
      new Promise((resolve) => setTimeout(resolve, milliseconds, true)),
    ]);
    if (isStuck) this.restart();
    return isStuck;
  }

  /** Replaces the interpreter by a new one. */
  restart() {
    this.#end(new TerminatedError("Python was restarted"));
    this.ready = this.#start();
    this.#emit("restart", undefined);
    return this.ready;
  }

  /** Ends the worker and frees its memory. */
  terminate() {
    this.#end(new TerminatedError("Python was terminated"));
  }

  #start() {
    this.#death = undefined;
    // WebKitGTK has no shared memory even on an isolated page.
    const canShare = crossOriginIsolated && "SharedArrayBuffer" in globalThis;
    this.#signal = canShare ? new Uint8Array(new SharedArrayBuffer(1)) : undefined;
    const worker = (this.#worker = spawn(WORKER_URL));
    worker.onmessage = ({ data }) => this.#receive(data);
    worker.onerror = (event) => this.#fail(event.message || `cannot load ${WORKER_URL}`);

    const { modules = {}, packages = [], prelude, desktop } = this.#options;
    const absolute = (/** @type {string | URL} */ url) => new URL(url, document.baseURI).href;
    const ready = this.#request({
      kind: "start",
      modules: Object.entries(modules).map(([name, url]) => [name, absolute(url)]),
      packages: packages.map(absolute),
      prelude: prelude && absolute(prelude),
      desktop,
      signal: this.#signal,
    });
    // A failed start also fires "fatal" and fails each call, so nobody has to await this.
    ready.catch(() => {});
    return ready;
  }

  /**
   * @param {object} message
   * @param {Function[]} [functions]
   * @returns {Promise<any>}
   */
  #request(message, functions = []) {
    if (this.#death) return Promise.reject(this.#death);
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      this.#calls.set(id, { resolve, reject, functions });
      this.#worker?.postMessage({ ...message, id });
    });
  }

  /** @param {any} message */
  #receive(message) {
    if (message.kind === "fatal") return this.#fail(message.reason);
    const value = message.text === undefined ? message.value : decode(message);
    if (message.kind === "event") return this.#emit(message.name, value);
    const call = this.#calls.get(message.id);
    if (message.kind === "callback") return call?.functions[message.index](...value);
    this.#calls.delete(message.id);
    if (message.kind === "result") call?.resolve(value);
    else call?.reject(new PythonError(value));
  }

  /** @param {string} reason */
  #fail(reason) {
    const error = new TerminatedError(reason);
    this.#end(error);
    this.#emit("fatal", error);
  }

  /** @param {TerminatedError} error */
  #end(error) {
    if (this.#worker) this.#worker.onmessage = this.#worker.onerror = null;
    this.#worker?.terminate();
    this.#worker = undefined;
    this.#death = error;
    for (const call of this.#calls.values()) call.reject(error);
    this.#calls.clear();
  }

  /** @param {string} name @param {unknown} value */
  #emit(name, value) {
    for (const listener of this.#listeners.get(name) ?? []) listener(value);
  }
}
