// Carries out webml's messages on navigator.gpu. webml/backends/webgpu/protocol.py has the format.
// Python loads this file as a blob, so it imports nothing.

/**
 * @typedef {{ getBuffer(type: "u8"): { data: Uint8Array<ArrayBuffer>, release(): void } }} PyBuffer
 * @typedef {{ pipeline: GPUComputePipeline, layout: GPUBindGroupLayout }} Pipeline
 * @typedef {{ buffers: GPUBuffer[], group: GPUBindGroup }} CachedGroup
 * @typedef {Pipeline & { x: number, y: number, parameters: GPUBufferBinding, submits: boolean,
 *   bindings: Uint32Array, groups: CachedGroup[] }} Dispatch
 * @typedef {{ uniform: GPUBuffer, dispatches: Dispatch[] }} Program
 * @typedef {[kind: string, serial: number, text: string]} Failure
 * @typedef {{ summarize(): string, copyTo(target: PyBuffer): void }} Answer
 * @typedef {{ opcode: number, words: Uint32Array, payload: Uint8Array<ArrayBuffer> }} Command
 */

const PIPELINE = 1;
const DROP_PIPELINE = 2;
const PROGRAM = 3;
const DROP_PROGRAM = 4;
const ALLOCATE = 5;
const DESTROY = 6;
const WRITE = 7;
const RUN = 8;
const READ = 9;
const RESUME = 10;

/** @type {GPUBufferBindingType[]} */
const BINDING_TYPES = ["uniform", "read-only-storage", "storage"];
const TENSOR_CORE_FEATURES = ["shader-f16", "subgroups", "chromium-experimental-subgroup-matrix"];
const FAULT_BUFFER = 0;
const FAULT_BYTES = 16;
const STAGING_BYTES = 4096;
const MOST_BIND_GROUPS = 4;
const MOST_QUERIES = 4096;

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
  const hasFeatures = TENSOR_CORE_FEATURES.every((name) => features.has(name));
  return fits && hasFeatures && info.subgroupMinSize === 32 && info.subgroupMaxSize === 32;
}

/**
 * @param {string} limitNames JSON: the limits to raise to the adapter's best.
 * @param {boolean} defaultLimits Whether to go without raised limits and optional features.
 */
export async function openExecutor(limitNames, defaultLimits) {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) return undefined;
  /** @param {GPUSupportedLimits} limits */
  const pick = (limits) =>
    Object.fromEntries(
      JSON.parse(limitNames).map((/** @type {"maxBufferSize"} */ name) => [name, limits[name]]),
    );
  const wanted = ["timestamp-query"];
  if (hasTensorCores(adapter)) wanted.push(...TENSOR_CORE_FEATURES);
  const features = /** @type {GPUFeatureName[]} */ (
    defaultLimits ? [] : wanted.filter((name) => adapter.features.has(name))
  );
  const device = await adapter.requestDevice({
    requiredFeatures: features,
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
  });
}

/** @param {Uint8Array<ArrayBuffer>} bytes */
export function parseCommands(bytes) {
  /** @type {Command[]} */
  const commands = [];
  const all = new Uint32Array(bytes.buffer, bytes.byteOffset, bytes.length >>> 2);
  for (let position = 0; position * 4 < bytes.length;) {
    const [opcode, count, size] = all.subarray(position, position + 3);
    const payloadStart = position + 3 + count;
    const end = payloadStart + Math.ceil(size / 4);
    if (!(end <= all.length && opcode >= PIPELINE && opcode <= RESUME))
      throw new Error("malformed message");
    const payload = bytes.subarray(payloadStart * 4, payloadStart * 4 + size);
    commands.push({ opcode, words: all.subarray(position + 3, payloadStart), payload });
    position = end;
  }
  return commands;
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

class Executor {
  /** @type {Map<number, Promise<Pipeline>>} */ pipelines = new Map();
  /** @type {Map<number, Program>} */ programs = new Map();
  /** @type {Map<number, number>} */ sizes = new Map([[FAULT_BUFFER, FAULT_BYTES]]);
  /** @type {Map<number, GPUBuffer>} */ buffers = new Map();
  /** @type {GPUBuffer[]} */ spareStaging = [];
  /** @type {GPUBuffer[]} Timestamps that the next read brings along. */ timings = [];
  /** @type {number[]} */ times = [];
  /** @type {GPUCommandEncoder | undefined} */ encoder;
  /** @type {GPUComputePassEncoder | undefined} */ pass;
  /** @type {Failure | undefined} All work is skipped from a failure until RESUME. */ failure;
  /** @type {Promise<unknown>} Settles when the errors of all messages so far are known. */ checked =
    Promise.resolve();
  /** @type {Promise<unknown> | undefined} The last message that had to wait. */ backlog;
  /** Counts failures, so that a late error from before a RESUME is ignored. */ epoch = 0;

  /**
   * @param {GPUDevice} device
   * @param {object} description
   */
  constructor(device, description) {
    this.device = device;
    this.description = JSON.stringify(description);
    device.lost.then(({ message }) => (this.failure = ["lost", 0, message.trim()]));
  }

  /** @param {string} code */
  async compiles(code) {
    this.device.pushErrorScope("validation");
    const module = this.device.createShaderModule({ code });
    this.device.createComputePipeline({ layout: "auto", compute: { module } });
    return !(await this.device.popErrorScope());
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
    const commands = parseCommands(view.data.slice());
    view.release();

    const mustWait = commands.some(({ opcode }) => opcode === PROGRAM || opcode === ALLOCATE);
    let reply;
    if (this.backlog || mustWait) {
      // Pipelines start to compile now, beside those of the messages ahead.
      const compiling = commands.map((command) =>
        command.opcode === PIPELINE ? this.compile(command) : undefined,
      );
      const done = Promise.resolve(this.backlog).then(async () => {
        await this.prepare(serial, commands, compiling);
        if (this.backlog === done) this.backlog = undefined;
        return { reply: this.execute(serial, commands) };
      });
      this.backlog = done;
      reply = done.then((result) => result.reply);
    } else {
      reply = this.execute(serial, commands);
    }
    // Wrapped, since Pyodide ties the lifetime of the arguments to a returned promise.
    return commands.at(-1)?.opcode === READ ? { promise: reply } : undefined;
  }

  /**
   * Does the part of a message that has to be waited for.
   * @param {number} serial
   * @param {Command[]} commands
   * @param {(Promise<Pipeline> | undefined)[]} compiling
   */
  async prepare(serial, commands, compiling) {
    for (const [index, { opcode, words, payload }] of commands.entries()) {
      try {
        const pipeline = compiling[index];
        if (pipeline) this.pipelines.set(words[0], pipeline);
        else if (opcode === ALLOCATE) await this.allocate(serial, words);
        else if (opcode === PROGRAM && !this.failure) await this.define(words, payload);
      } catch (error) {
        this.failure ??= ["error", serial, error instanceof Error ? error.message : String(error)];
      }
    }
  }

  /**
   * @param {number} serial
   * @param {Command[]} commands
   */
  execute(serial, commands) {
    this.device.pushErrorScope("out-of-memory");
    this.device.pushErrorScope("validation");
    let staging;
    try {
      for (const { opcode, words, payload } of commands) {
        if (opcode === RESUME) this.resume();
        else if (opcode === DESTROY) this.destroy(words);
        else if (opcode === DROP_PIPELINE) this.pipelines.delete(words[0]);
        else if (opcode === DROP_PROGRAM) this.dropProgram(words[0]);
        else if (this.failure) continue;
        else if (opcode === RUN) this.run(words);
        else if (opcode === WRITE) this.write(words[0], words[1], payload);
        else if (opcode === READ) staging = this.copyOut(words[0], words[1], words[2]);
      }
      this.submit();
    } catch (error) {
      this.encoder = this.pass = undefined;
      this.failure ??= ["error", serial, String(error)];
    }
    const epoch = this.epoch;
    const scopes = [this.device.popErrorScope(), this.device.popErrorScope()];
    this.checked = Promise.all([
      ...scopes.map((scope) => scope.catch(() => null)),
      this.checked,
    ]).then(([invalid, exhausted]) => {
      const error = /** @type {GPUError | null} */ (exhausted ?? invalid);
      if (error && epoch === this.epoch) this.failure ??= ["error", serial, error.message];
    });
    const last = commands.at(-1);
    return last?.opcode === READ ? this.receive(staging, FAULT_BYTES + last.words[2]) : undefined;
  }

  resume() {
    if (this.failure?.[0] === "lost") return;
    if (this.failure) {
      this.pipelines.clear();
      for (const id of [...this.programs.keys()]) this.dropProgram(id);
      this.failure = undefined;
      this.timings = [];
      this.times = [];
      this.epoch += 1;
    }
    this.write(FAULT_BUFFER, 0, new Uint8Array(FAULT_BYTES));
  }

  /** @param {number} id */
  buffer(id) {
    let buffer = this.buffers.get(id);
    if (!buffer) {
      const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
      const size = this.sizes.get(id) ?? 0;
      buffer = this.device.createBuffer({ size, usage: STORAGE | UNIFORM | COPY_SRC | COPY_DST });
      this.buffers.set(id, buffer);
    }
    return buffer;
  }

  /**
   * @param {number} serial
   * @param {Uint32Array} words
   */
  async allocate(serial, words) {
    const ids = Array.from({ length: words[0] }, (_, index) => words[1 + 2 * index]);
    ids.forEach((id, index) => this.sizes.set(id, words[2 + 2 * index]));
    if (this.failure || (await this.create(ids))) return;
    this.giveUp(words.subarray(1 + 2 * ids.length));
    await this.device.queue.onSubmittedWorkDone();
    if (await this.create(ids)) return;
    const total = ids.reduce((sum, id) => sum + (this.sizes.get(id) ?? 0), 0);
    this.failure ??= ["memory", serial, `could not allocate ${total.toLocaleString("en")} bytes`];
  }

  /** @param {number[]} ids */
  async create(ids) {
    this.device.pushErrorScope("out-of-memory");
    for (const id of ids) this.buffer(id);
    const error = await this.device.popErrorScope();
    if (error) this.giveUp(ids);
    return !error;
  }

  /** @param {Iterable<number>} ids Buffers whose memory is freed until their next use. */
  giveUp(ids) {
    this.submit();
    for (const id of ids) {
      this.buffers.get(id)?.destroy();
      this.buffers.delete(id);
    }
  }

  /** @param {Uint32Array} ids */
  destroy(ids) {
    this.giveUp(ids);
    for (const id of ids) this.sizes.delete(id);
  }

  /**
   * @param {number} id
   * @param {number} offset
   * @param {Uint8Array<ArrayBuffer>} data
   */
  write(id, offset, data) {
    // A write lands before all that is submitted later, so earlier work goes first.
    this.submit();
    this.device.queue.writeBuffer(this.buffer(id), offset, data);
  }

  /** @param {Command} command */
  compile({ words, payload }) {
    const entries = [0, ...words.subarray(1)].map((kind, binding) => ({
      binding,
      visibility: GPUShaderStage.COMPUTE,
      buffer: { type: BINDING_TYPES[kind] },
    }));
    this.device.pushErrorScope("validation");
    const layout = this.device.createBindGroupLayout({ entries });
    const module = this.device.createShaderModule({ code: new TextDecoder().decode(payload) });
    const pipelineLayout = this.device.createPipelineLayout({ bindGroupLayouts: [layout] });
    const invalid = this.device.popErrorScope().catch(() => null);
    const compiled = this.device
      .createComputePipelineAsync({ layout: pipelineLayout, compute: { module } })
      .then(
        (pipeline) => ({ pipeline, layout }),
        async (error) => Promise.reject(new Error(((await invalid) ?? error).message)),
      );
    compiled.catch(() => {}); // The program that needs it reports the error.
    return compiled;
  }

  /**
   * @param {Uint32Array} words
   * @param {Uint8Array<ArrayBuffer>} parameters
   */
  async define(words, parameters) {
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const uniform = this.device.createBuffer({ size: parameters.length, usage });
    this.device.queue.writeBuffer(uniform, 0, parameters);
    /** @type {Dispatch[]} */
    const dispatches = [];
    for (let position = 1; position < words.length;) {
      const [id, x, y, offset, size, submits, count] = words.subarray(position, position + 7);
      const bindings = words.slice(position + 7, (position += 7 + 3 * count));
      const pipeline = await this.pipelines.get(id);
      if (!pipeline) throw new Error(`unknown pipeline ${id}`);
      const parameters = { buffer: uniform, offset, size };
      dispatches.push({
        ...pipeline,
        x,
        y,
        parameters,
        submits: submits > 0,
        bindings,
        groups: [],
      });
    }
    this.programs.set(words[0], { uniform, dispatches });
  }

  /** @param {number} id */
  dropProgram(id) {
    this.submit();
    this.programs.get(id)?.uniform.destroy();
    this.programs.delete(id);
  }

  /**
   * @param {Dispatch} dispatch
   * @param {GPUBuffer[]} table
   */
  bindGroup({ bindings, groups, layout, parameters }, table) {
    const cached = groups.find(({ buffers }) =>
      buffers.every((buffer, i) => buffer === table[bindings[3 * i]]),
    );
    if (cached) return cached.group;
    const buffers = Array.from({ length: bindings.length / 3 }, (_, i) => table[bindings[3 * i]]);
    const ranges = buffers.map((buffer, i) => ({
      buffer,
      offset: bindings[3 * i + 1],
      size: bindings[3 * i + 2],
    }));
    const entries = [parameters, ...ranges].map((resource, binding) => ({ binding, resource }));
    const group = this.device.createBindGroup({ layout, entries });
    if (groups.unshift({ buffers, group }) > MOST_BIND_GROUPS) groups.pop();
    return group;
  }

  /** @param {Uint32Array} words */
  run(words) {
    const program = this.programs.get(words[0]);
    if (!program) throw new Error(`unknown program ${words[0]}`);
    const table = Array.from(words.subarray(2), (id) => this.buffer(id));
    if (!words[1]) {
      for (const dispatch of program.dispatches) this.encode(dispatch, table);
      return;
    }
    for (let start = 0; start < program.dispatches.length; start += MOST_QUERIES / 2) {
      this.runTimed(program.dispatches.slice(start, start + MOST_QUERIES / 2), table);
    }
  }

  /**
   * @param {Dispatch} dispatch
   * @param {GPUBuffer[]} table
   */
  encode(dispatch, table) {
    this.pass ??= this.outsidePass().beginComputePass();
    this.pass.setPipeline(dispatch.pipeline);
    this.pass.setBindGroup(0, this.bindGroup(dispatch, table));
    this.pass.dispatchWorkgroups(dispatch.x, dispatch.y);
    if (dispatch.submits) this.submit();
  }

  /**
   * Timestamps belong to passes, so each dispatch gets its own.
   * @param {Dispatch[]} dispatches
   * @param {GPUBuffer[]} table
   */
  runTimed(dispatches, table) {
    const count = 2 * dispatches.length;
    const querySet = this.device.createQuerySet({ type: "timestamp", count });
    dispatches.forEach((dispatch, index) => {
      const timestampWrites = {
        querySet,
        beginningOfPassWriteIndex: 2 * index,
        endOfPassWriteIndex: 2 * index + 1,
      };
      this.pass = this.outsidePass().beginComputePass({ timestampWrites });
      this.encode(dispatch, table);
    });
    const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const resolved = this.device.createBuffer({ size: 8 * count, usage: QUERY_RESOLVE | COPY_SRC });
    const staging = this.device.createBuffer({ size: 8 * count, usage: MAP_READ | COPY_DST });
    this.outsidePass().resolveQuerySet(querySet, 0, count, resolved, 0);
    this.outsidePass().copyBufferToBuffer(resolved, 0, staging, 0, 8 * count);
    this.submit();
    resolved.destroy();
    querySet.destroy();
    this.timings.push(staging);
  }

  /**
   * @param {number} id
   * @param {number} offset
   * @param {number} size
   */
  copyOut(id, offset, size) {
    const total = Math.max(FAULT_BYTES + size, STAGING_BYTES);
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const spare = total === STAGING_BYTES ? this.spareStaging.pop() : undefined;
    const staging = spare ?? this.device.createBuffer({ size: total, usage });
    this.outsidePass().copyBufferToBuffer(this.buffer(FAULT_BUFFER), 0, staging, 0, FAULT_BYTES);
    if (size)
      this.outsidePass().copyBufferToBuffer(this.buffer(id), offset, staging, FAULT_BYTES, size);
    return staging;
  }

  /**
   * @param {GPUBuffer | undefined} staging
   * @param {number} size
   * @returns {Promise<Answer>}
   */
  async receive(staging, size) {
    if (!staging) return answer(this.failure);
    const { checked, epoch } = this;
    const timings = this.timings.splice(0);
    // Firefox looks for finished work only every 100 ms, or on a submit.
    const nudge = /Firefox/.test(navigator.userAgent)
      ? setInterval(() => this.device.queue.submit([]), 1)
      : 0;
    try {
      await Promise.all([
        checked,
        ...[staging, ...timings].map((buffer) => buffer.mapAsync(GPUMapMode.READ)),
      ]);
    } catch (error) {
      await checked;
      // A loss can reject the mapping before it is announced.
      await Promise.race([this.device.lost, new Promise((resolve) => setTimeout(resolve, 100))]);
      return answer((this.failure ??= ["error", 0, String(error)]));
    } finally {
      clearInterval(nudge);
    }
    const data = new Uint8Array(staging.getMappedRange(0, size).slice(0));
    for (const buffer of timings) {
      if (epoch === this.epoch)
        this.times.push(...Array.from(new BigUint64Array(buffer.getMappedRange()), Number));
      buffer.destroy();
    }
    staging.unmap();
    if (staging.size === STAGING_BYTES) this.spareStaging.push(staging);
    else staging.destroy();
    return answer(
      epoch === this.epoch ? this.failure : ["error", 0, "an earlier error"],
      data,
      this.times,
    );
  }

  outsidePass() {
    this.pass?.end();
    this.pass = undefined;
    return (this.encoder ??= this.device.createCommandEncoder());
  }

  submit() {
    if (!this.encoder) return;
    this.device.queue.submit([this.outsidePass().finish()]);
    this.encoder = undefined;
  }
}
