// Carries out webml's messages on navigator.gpu, in order, and reports what fails.
// Python loads this file and its imports from the package, as blobs.

import { Copies } from "./executor-copies.js";
import * as protocol from "./executor-protocol.js";
import { Resources } from "./executor-resources.js";

/**
 * @typedef {import("./executor-protocol.js").Command} Command
 * @typedef {import("./executor-resources.js").Pipeline} Pipeline
 * @typedef {{ getBuffer(type: "u8"): { data: Uint8Array<ArrayBuffer>, release(): void } }} PyBuffer
 * @typedef {[kind: string, serial: number, text: string]} Failure
 * @typedef {{ staging: GPUBuffer, mapped: Promise<unknown>, checked: Promise<unknown> }} Mapping
 * @typedef {{ summarize(): string, copyTo(target: PyBuffer): void }} Answer
 */

const TENSOR_CORE_FEATURES = ["shader-f16", "chromium-experimental-subgroup-matrix"];
// Asking keeps a core busy, so it goes on only for this long at a time.
const HURRY_MILLISECONDS = 10;
const HEXADECIMAL_BYTES = 256;

/**
 * Whether 32 threads can multiply 16 by 16 halves into floats, which is what our kernels ask.
 * @param {GPUAdapter} adapter
 */
function hasTensorCores({ features, info }) {
  const draft = /** @type {{ subgroupMatrixConfigs?: Record<string, unknown>[] }} */ (info);
  const fits = draft.subgroupMatrixConfigs?.some(
    ({ componentType, resultComponentType, M, N, K }) =>
      [componentType, resultComponentType, M, N, K].join() === "f16,f32,16,16,16",
  );
  const hasFeatures = ["subgroups", ...TENSOR_CORE_FEATURES].every((name) => features.has(name));
  return fits && hasFeatures && info.subgroupMinSize === 32 && info.subgroupMaxSize === 32;
}

/**
 * @param {string} limitNames JSON: the limits to raise to the adapter's best.
 * @param {boolean} defaultLimits Whether to go without raised limits and optional features.
 */
export async function openExecutor(limitNames, defaultLimits) {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) return undefined;
  const names = /** @type {"maxBufferSize"[]} */ (JSON.parse(limitNames));
  /** @param {GPUSupportedLimits} limits */
  const pick = (limits) => Object.fromEntries(names.map((name) => [name, limits[name]]));
  const wanted = ["timestamp-query", "subgroups"];
  if (hasTensorCores(adapter)) wanted.push(...TENSOR_CORE_FEATURES);
  const features = defaultLimits ? [] : wanted.filter((name) => adapter.features.has(name));
  const device = await adapter.requestDevice({
    requiredFeatures: /** @type {GPUFeatureName[]} */ (features),
    requiredLimits: defaultLimits ? {} : pick(adapter.limits),
  });
  const { vendor, architecture, description, isFallbackAdapter } = adapter.info;
  const name = description || `${vendor} ${architecture}`.trim() || "WebGPU adapter";
  const isSoftware = Boolean(isFallbackAdapter) || /swiftshader|llvmpipe/i.test(name);
  return new Executor(device, {
    name,
    vendor,
    is_software: isSoftware,
    features,
    limits: pick(device.limits),
    is_on_windows: navigator.userAgent.includes("Windows"),
  });
}

/**
 * @param {Failure | undefined} failure
 * @param {Uint8Array} data
 * @param {number[]} times Taken by whichever answer Python looks at next.
 * @returns {Answer}
 */
function answer(failure, data = new Uint8Array(), times = []) {
  return {
    summarize: () => JSON.stringify([data.length, failure ?? null, failure ? [] : times.splice(0)]),
    copyTo(target) {
      const view = target.getBuffer("u8");
      view.data.set(data);
      view.release();
    },
  };
}

/** @param {Uint8Array} data */
const toHexadecimal = (data) =>
  data.reduce((text, byte) => text + byte.toString(16).padStart(2, "0"), "");

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

class Executor {
  /** @type {Failure | undefined} All work is skipped from a failure until RESUME. */
  #failure;
  /** Counts failures, so that a late error from before a RESUME is ignored. */
  #epoch = 0;
  /** @type {Promise<unknown>} Settles when the errors of all messages so far are known. */
  #checked = Promise.resolve();
  /** @type {Promise<unknown> | undefined} The last message that had to wait. */
  #backlog;
  /** @type {number[]} */
  #times = [];
  /** The milliseconds that the last read of a tensor took. In a loop, the next takes as long. */
  #lastWait = 0;
  #copies = new Copies();
  /** @type {Mapping | undefined} The last early copy, until it is read. */
  #earlyCopy;

  /**
   * @param {GPUDevice} device
   * @param {{ is_software: boolean } & Record<string, unknown>} description
   */
  constructor(device, description) {
    this.device = device;
    this.resources = new Resources(device);
    this.isSoftware = description.is_software;
    this.description = JSON.stringify(description);
    device.lost.then(({ message }) => (this.#failure = ["lost", 0, message.trim()]));
  }

  /** @param {string} code */
  async compiles(code) {
    this.device.pushErrorScope("validation");
    const module = this.device.createShaderModule({ code });
    this.device.createComputePipeline({ layout: "auto", compute: { module } });
    return !(await this.device.popErrorScope());
  }

  /** Makes the browser take up all calls so far and look for finished work, as any submit does. */
  nudge() {
    this.device.queue.submit([]);
  }

  close() {
    this.device.destroy();
  }

  /**
   * Python does not yield between messages, so one that need not wait is encoded at once.
   * @param {number} serial
   * @param {PyBuffer} message
   */
  send(serial, message) {
    const view = message.getBuffer("u8");
    const bytes = this.#copies.make(view.data);
    view.release();
    const commands = protocol.parseCommands(bytes);
    const execute = () => {
      const reply = this.#execute(serial, commands);
      this.#copies.giveBack(bytes);
      return reply;
    };

    const mustWait = commands.some(
      ({ opcode }) => opcode === protocol.PIPELINE || opcode === protocol.ALLOCATE,
    );
    const reply = this.#backlog || mustWait ? this.#defer(serial, commands, execute) : execute();
    // Wrapped, since Pyodide ties the lifetime of the arguments to a returned promise.
    return commands.at(-1)?.opcode === protocol.READ ? { promise: reply } : undefined;
  }

  /**
   * @param {number} serial
   * @param {Command[]} commands
   * @param {() => Promise<Answer | string> | undefined} execute
   */
  async #defer(serial, commands, execute) {
    // Pipelines start to compile now, beside those of the messages ahead.
    const compiling = commands.map(({ opcode, words, payload }) => {
      if (opcode !== protocol.PIPELINE) return undefined;
      const compiled = this.resources.compile(words.subarray(1), new TextDecoder().decode(payload));
      compiled.catch(() => {}); // The error is reported in its turn.
      return compiled;
    });
    const done = Promise.resolve(this.#backlog).then(async () => {
      await this.#prepare(serial, commands, compiling);
      if (this.#backlog === done) this.#backlog = undefined;
      return { reply: execute() };
    });
    this.#backlog = done;
    return (await done).reply;
  }

  /**
   * Does the part of a message that has to be waited for.
   * @param {number} serial
   * @param {Command[]} commands
   * @param {(Promise<Pipeline> | undefined)[]} compiling
   */
  async #prepare(serial, commands, compiling) {
    for (const [index, { opcode, words }] of commands.entries()) {
      const pipeline = compiling[index];
      try {
        if (pipeline) this.resources.pipelines.set(words[0], await pipeline);
        else if (opcode === protocol.ALLOCATE) await this.#allocate(serial, words);
      } catch (error) {
        this.#failure ??= ["error", serial, error instanceof Error ? error.message : String(error)];
      }
    }
  }

  /**
   * @param {number} serial
   * @param {Uint32Array} words
   */
  async #allocate(serial, words) {
    const ids = Array.from({ length: words[0] }, (_, index) => words[1 + 2 * index]);
    const sizes = ids.map((_, index) => words[2 + 2 * index]);
    ids.forEach((id, index) => this.resources.sizes.set(id, sizes[index]));
    if (this.#failure || (await this.#create(ids))) return;
    this.resources.giveUp(words.subarray(1 + 2 * ids.length));
    await this.device.queue.onSubmittedWorkDone();
    if (await this.#create(ids)) return;
    const total = sizes.reduce((sum, size) => sum + size).toLocaleString("en");
    this.#failure ??= ["memory", serial, `could not allocate ${total} bytes`];
  }

  /** @param {number[]} ids */
  async #create(ids) {
    this.device.pushErrorScope("out-of-memory");
    for (const id of ids) this.resources.buffer(id);
    const error = await this.device.popErrorScope();
    if (error) this.resources.giveUp(ids);
    return !error;
  }

  /**
   * @param {number} serial
   * @param {Command[]} commands
   */
  #execute(serial, commands) {
    const { device, resources } = this;
    device.pushErrorScope("out-of-memory");
    device.pushErrorScope("validation");
    let staging;
    const earlyStagings = [];
    try {
      for (const { opcode, words, payload } of commands) {
        if (opcode === protocol.RESUME) this.#resume(Boolean(words[0]));
        else if (opcode === protocol.DESTROY) resources.destroy(words);
        else if (opcode === protocol.DROP_PIPELINE) resources.pipelines.delete(words[0]);
        else if (opcode === protocol.DROP_PROGRAM) resources.dropProgram(words[0]);
        else if (this.#failure) continue;
        else if (opcode === protocol.PROGRAM) resources.define(words, payload);
        else if (opcode === protocol.RUN) earlyStagings.push(resources.run(words));
        else if (opcode === protocol.WRITE) resources.write(words[0], words[1], payload);
        else if (opcode === protocol.READ && words[0] !== protocol.EARLY_COPY)
          staging = resources.copyOut(words[0], words[1], words[2]);
      }
      resources.submit();
    } catch (error) {
      resources.forget();
      this.#failure ??= ["error", serial, String(error)];
    }

    const epoch = this.#epoch;
    const scopes = [device.popErrorScope(), device.popErrorScope()];
    const errors = Promise.all(scopes.map((scope) => scope.catch(() => null)));
    this.#checked = Promise.all([errors, this.#checked]).then(([[invalid, exhausted]]) => {
      const error = exhausted ?? invalid;
      if (error && epoch === this.#epoch) this.#failure ??= ["error", serial, error.message];
    });
    for (const each of earlyStagings) if (each) this.#keepEarlyCopy(each);
    const last = commands.at(-1);
    if (last?.opcode !== protocol.READ) return undefined;
    if (this.#failure) return Promise.resolve(answer(this.#failure));
    return this.#receive(staging ? this.#map(staging) : this.#takeEarlyCopy(), last.words[2]);
  }

  /**
   * @param {GPUBuffer} staging
   * @returns {Mapping}
   */
  #map(staging) {
    return { staging, mapped: staging.mapAsync(GPUMapMode.READ), checked: this.#checked };
  }

  /** @param {GPUBuffer} staging */
  #keepEarlyCopy(staging) {
    const unread = this.#earlyCopy;
    unread?.mapped.then(() => this.resources.recycle(unread.staging)).catch(() => {});
    this.#earlyCopy = this.#map(staging);
    this.#earlyCopy.mapped.catch(() => {}); // A read reports it.
  }

  #takeEarlyCopy() {
    const copy = this.#earlyCopy;
    if (!copy) throw new Error("no run has made an early copy");
    this.#earlyCopy = undefined;
    return copy;
  }

  /** @param {boolean} afterFailure */
  #resume(afterFailure) {
    if (this.#failure?.[0] === "lost") return;
    if (afterFailure) {
      this.resources.forget();
      this.#failure = undefined;
      this.#times = [];
      this.#epoch += 1;
    } else {
      this.resources.write(protocol.FAULT_BUFFER, 0, new Uint8Array(protocol.FAULT_BYTES));
    }
  }

  /**
   * @param {Mapping} mapping
   * @param {number} size
   * @returns {Promise<Answer | string>}
   */
  async #receive({ staging, mapped, checked }, size) {
    const epoch = this.#epoch;
    const timings = this.resources.timings.splice(0);
    const mappings = [mapped, ...timings.map((buffer) => buffer.mapAsync(GPUMapMode.READ))];
    const began = performance.now();
    this.#hurry(staging, size ? this.#lastWait : 0).catch(() => {}); // The mapping reports a loss.
    let data;
    try {
      await Promise.all([checked, ...mappings]);
      data = new Uint8Array(staging.getMappedRange(0, protocol.FAULT_BYTES + size).slice(0));
    } catch (error) {
      // A loss can reject the mapping before it is announced.
      await Promise.all([checked, Promise.race([this.device.lost, sleep(100)])]);
      if (epoch === this.#epoch) this.#failure ??= ["error", 0, String(error)];
      return answer(this.#failure ?? ["error", 0, String(error)]);
    }
    if (size) this.#lastWait = performance.now() - began;
    this.resources.recycle(staging);
    if (epoch !== this.#epoch) return answer(["error", 0, "an earlier error"]);
    for (const buffer of timings) {
      this.#times.push(...Array.from(new BigUint64Array(buffer.getMappedRange()), Number));
      buffer.destroy();
    }
    // A string reaches Python without a proxy, which matters when a loss is read on every step.
    const isPlain = !this.#failure && !this.#times.length && size <= HEXADECIMAL_BYTES;
    return isPlain ? toHexadecimal(data) : answer(this.#failure, data, this.#times);
  }

  /**
   * Browsers look for finished work only when they are asked something, or on a timer: every few
   * milliseconds in Chromium, and every 100 in Firefox. So this keeps asking: at the start of a
   * wait, and again around its expected end.
   * @param {GPUBuffer} staging
   * @param {number} expected In milliseconds.
   */
  async #hurry(staging, expected) {
    const isFirefox = navigator.userAgent.includes("Firefox");
    const began = performance.now();
    while (staging.mapState === "pending") {
      const waited = performance.now() - began;
      const early = expected - HURRY_MILLISECONDS / 2 - waited;
      if (isFirefox) {
        this.device.queue.submit([]);
        await sleep(1);
      } else if (this.isSoftware || waited > expected + HURRY_MILLISECONDS) {
        return;
      } else if (waited > HURRY_MILLISECONDS && early > 0) {
        await sleep(early);
      } else {
        // One question at a time: more would stand in the answer's way.
        this.device.pushErrorScope("validation");
        await this.device.popErrorScope();
      }
    }
  }
}
