// A device's buffers, pipelines and programs, and the encoding of work on them.

import { BINDING_TYPES, EARLY_BYTES, FAULT_BUFFER, FAULT_BYTES } from "./executor-protocol.js";

/**
 * @typedef {{ pipeline: GPUComputePipeline, layout: GPUBindGroupLayout }} Pipeline
 * @typedef {{ buffers: GPUBuffer[], group: GPUBindGroup }} CachedGroup
 * @typedef {Pipeline & { x: number, y: number, parameters: GPUBufferBinding, submits: boolean,
 *   bindings: Uint32Array, groups: Map<number, CachedGroup> }} Dispatch
 * @typedef {{ uniform: GPUBuffer, dispatches: Dispatch[] }} Program
 * @typedef {{ ids: Uint32Array, buffers: GPUBuffer[] }} Table The buffers of a run, by register.
 */

const STAGING_BYTES = 4096;
// For one dispatch. All layers and heads of a model may share it, each with buffers of its own.
const MOST_BIND_GROUPS = 256;
const MOST_QUERIES = 4096;

export class Resources {
  /** @type {Map<number, Pipeline>} */
  pipelines = new Map();
  /** @type {Map<number, number>} */
  sizes = new Map([[FAULT_BUFFER, FAULT_BYTES]]);
  /** @type {GPUBuffer[]} Timestamps that the next read brings along. */
  timings = [];
  /** @type {Map<number, Program>} */
  #programs = new Map();
  /** @type {Map<number, GPUBuffer>} */
  #buffers = new Map();
  /** @type {GPUBuffer[]} */
  #spareStaging = [];
  /** @type {GPUCommandEncoder | undefined} */
  #encoder;
  /** @type {GPUComputePassEncoder | undefined} */
  #pass;
  /** @type {GPUQuerySet | undefined} Runs resolve it in turn. Metal allows only 32 at once. */
  #querySet;

  /** @param {GPUDevice} device */
  constructor(device) {
    this.device = device;
  }

  /** @param {number} id A buffer, which gets its memory here if it has none. */
  buffer(id) {
    let buffer = this.#buffers.get(id);
    if (!buffer) {
      const { STORAGE, UNIFORM, COPY_SRC, COPY_DST } = GPUBufferUsage;
      const usage = STORAGE | UNIFORM | COPY_SRC | COPY_DST;
      buffer = this.device.createBuffer({ size: this.sizes.get(id) ?? 0, usage });
      this.#buffers.set(id, buffer);
    }
    return buffer;
  }

  /** @param {Iterable<number>} ids Buffers whose memory is freed until their next use. */
  giveUp(ids) {
    this.submit();
    for (const id of ids) {
      this.#buffers.get(id)?.destroy();
      this.#buffers.delete(id);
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

  /**
   * @param {Uint32Array} bindings
   * @param {string} code
   * @returns {Promise<Pipeline>}
   */
  async compile(bindings, code) {
    const entries = [0, ...bindings].map((kind, binding) => ({
      binding,
      visibility: GPUShaderStage.COMPUTE,
      buffer: { type: BINDING_TYPES[kind] },
    }));
    this.device.pushErrorScope("validation");
    const layout = this.device.createBindGroupLayout({ entries });
    const descriptor = {
      layout: this.device.createPipelineLayout({ bindGroupLayouts: [layout] }),
      compute: { module: this.device.createShaderModule({ code }) },
    };
    const invalid = this.device.popErrorScope().catch(() => null);
    try {
      return { pipeline: await this.device.createComputePipelineAsync(descriptor), layout };
    } catch (error) {
      // The module's own error says what is wrong with the source.
      throw new Error((await invalid)?.message ?? String(error), { cause: error });
    }
  }

  /**
   * @param {Uint32Array} words
   * @param {Uint8Array<ArrayBuffer>} allParameters
   */
  define(words, allParameters) {
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const uniform = this.device.createBuffer({ size: allParameters.length, usage });
    this.device.queue.writeBuffer(uniform, 0, allParameters);
    /** @type {Dispatch[]} */
    const dispatches = [];
    let position = 1;
    while (position < words.length) {
      const [id, x, y, offset, size, submits, count] = words.subarray(position, position + 7);
      const bindings = words.slice(position + 7, position + 7 + 3 * count);
      position += 7 + 3 * count;
      const pipeline = this.pipelines.get(id);
      if (!pipeline) throw new Error(`unknown pipeline ${id}`);
      const parameters = { buffer: uniform, offset, size };
      dispatches.push({
        ...pipeline,
        x,
        y,
        parameters,
        submits: submits > 0,
        bindings,
        groups: new Map(),
      });
    }
    this.#programs.set(words[0], { uniform, dispatches });
  }

  /** @param {number} id */
  dropProgram(id) {
    this.submit();
    this.#programs.get(id)?.uniform.destroy();
    this.#programs.delete(id);
  }

  /** Drops what a failure may have left half made. Python sends it again. */
  forget() {
    this.#encoder = this.#pass = undefined;
    this.pipelines.clear();
    this.timings = [];
    this.#querySet?.destroy();
    this.#querySet = undefined;
    for (const id of [...this.#programs.keys()]) this.dropProgram(id);
  }

  /**
   * @param {Uint32Array} words
   * @returns {GPUBuffer | undefined} The staging buffer of an early copy, if it makes one.
   */
  run(words) {
    const [program, isTimed, copyAfter, copied] = words;
    const dispatches = this.#programs.get(program)?.dispatches;
    if (!dispatches) throw new Error(`unknown program ${program}`);
    /** @type {Table} */
    const table = { ids: words.subarray(4), buffers: [] };
    for (const id of table.ids) table.buffers.push(this.buffer(id));
    if (isTimed) {
      for (let start = 0; start < dispatches.length; start += MOST_QUERIES / 2) {
        this.#encodeTimed(dispatches.slice(start, start + MOST_QUERIES / 2), table);
      }
      return undefined;
    }
    let staging;
    for (const [index, dispatch] of dispatches.entries()) {
      this.#encode(dispatch, table);
      if (index + 1 !== copyAfter) continue;
      staging = this.copyOut(table.ids[copied], 0, EARLY_BYTES);
      // A mapping waits for the whole submit that last used its buffer.
      this.submit();
    }
    return staging;
  }

  /**
   * @param {Dispatch} dispatch
   * @param {Table} table
   */
  #bindGroup({ bindings, groups, layout, parameters }, table) {
    let hash = 0;
    for (let i = 0; i < bindings.length; i += 3) {
      hash = (Math.imul(hash, 65599) + table.ids[bindings[i]]) & 0x3fffffff;
    }
    /** @param {number} i */
    const bound = (i) => table.buffers[bindings[3 * i]];
    // Hashes can collide, and an id gets a new buffer after its memory was given up.
    const cached = groups.get(hash);
    if (cached?.buffers.every((buffer, i) => buffer === bound(i))) return cached.group;

    const buffers = Array.from({ length: bindings.length / 3 }, (_, i) => bound(i));
    const ranges = buffers.map((buffer, i) => ({
      buffer,
      offset: bindings[3 * i + 1],
      size: bindings[3 * i + 2],
    }));
    const entries = [parameters, ...ranges].map((resource, binding) => ({ binding, resource }));
    const group = this.device.createBindGroup({ layout, entries });
    if (groups.size >= MOST_BIND_GROUPS) groups.clear();
    groups.set(hash, { buffers, group });
    return group;
  }

  /**
   * @param {Dispatch} dispatch
   * @param {Table} table
   */
  #encode(dispatch, table) {
    this.#pass ??= this.#outsidePass().beginComputePass();
    this.#pass.setPipeline(dispatch.pipeline);
    this.#pass.setBindGroup(0, this.#bindGroup(dispatch, table));
    this.#pass.dispatchWorkgroups(dispatch.x, dispatch.y);
    if (dispatch.submits) this.submit();
  }

  /**
   * Timestamps belong to passes, so each dispatch gets its own.
   * @param {Dispatch[]} dispatches
   * @param {Table} table
   */
  #encodeTimed(dispatches, table) {
    const count = 2 * dispatches.length;
    this.#querySet ??= this.device.createQuerySet({ type: "timestamp", count: MOST_QUERIES });
    const querySet = this.#querySet;
    dispatches.forEach((dispatch, index) => {
      const timestampWrites = {
        querySet,
        beginningOfPassWriteIndex: 2 * index,
        endOfPassWriteIndex: 2 * index + 1,
      };
      this.#pass = this.#outsidePass().beginComputePass({ timestampWrites });
      this.#encode(dispatch, table);
    });
    const { QUERY_RESOLVE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const resolved = this.device.createBuffer({ size: 8 * count, usage: QUERY_RESOLVE | COPY_SRC });
    const staging = this.device.createBuffer({ size: 8 * count, usage: MAP_READ | COPY_DST });
    this.#outsidePass().resolveQuerySet(querySet, 0, count, resolved, 0);
    this.#outsidePass().copyBufferToBuffer(resolved, 0, staging, 0, 8 * count);
    this.submit();
    resolved.destroy();
    this.timings.push(staging);
  }

  /**
   * Copies the fault buffer and a range of another into a staging buffer.
   * @param {number} id
   * @param {number} offset
   * @param {number} size
   */
  copyOut(id, offset, size) {
    const total = Math.max(FAULT_BYTES + size, STAGING_BYTES);
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const spare = total === STAGING_BYTES ? this.#spareStaging.pop() : undefined;
    const staging = spare ?? this.device.createBuffer({ size: total, usage });
    const encoder = this.#outsidePass();
    encoder.copyBufferToBuffer(this.buffer(FAULT_BUFFER), 0, staging, 0, FAULT_BYTES);
    if (size) encoder.copyBufferToBuffer(this.buffer(id), offset, staging, FAULT_BYTES, size);
    return staging;
  }

  /** @param {GPUBuffer} staging A mapped buffer from `copyOut` that has been read. */
  recycle(staging) {
    staging.unmap();
    if (staging.size === STAGING_BYTES) this.#spareStaging.push(staging);
    else staging.destroy();
  }

  #outsidePass() {
    this.#pass?.end();
    this.#pass = undefined;
    return (this.#encoder ??= this.device.createCommandEncoder());
  }

  submit() {
    if (!this.#encoder) return;
    this.device.queue.submit([this.#outsidePass().finish()]);
    this.#encoder = undefined;
  }
}
