// What the ports of all peers share: inputs, timing, and a watch on their use of WebGPU.

/** @typedef {{ shape: number[], offset: number, deviation: number }} Noise */
/** @typedef {Record<string, any>} Job as `_job` in __init__.py makes it */

const usage = { dispatches: 0, bytes: 0, peakBytes: 0 };
/** @type {string[]} */
const errors = [];
/** @type {GPUDevice} */
let device;
/** @type {Float32Array} */
let sequence;

/**
 * Calls `listener(result, receiver)` after each call of a method.
 * @param {any} type
 * @param {string} name
 * @param {(result: any, receiver: any) => void} listener
 */
function after(type, name, listener) {
  const method = type.prototype[name];
  type.prototype[name] = function (/** @type {unknown[]} */ ...values) {
    const result = method.apply(this, values);
    listener(result, this);
    return result;
  };
}

function watchWebGPU() {
  const { GPUAdapter, GPUBuffer, GPUComputePassEncoder, GPUDevice } = globalThis;
  after(GPUAdapter, "requestDevice", async (request) => {
    device = await request;
    // After an invalid dispatch, reads succeed at once with stale data: fast, and wrong.
    device.addEventListener("uncapturederror", ({ error }) => errors.push(error.message));
    errors.push(`the device was lost: ${(await device.lost).message}`);
  });
  after(GPUComputePassEncoder, "dispatchWorkgroups", () => usage.dispatches++);
  after(GPUDevice, "createBuffer", ({ size }) => {
    usage.bytes += size;
    usage.peakBytes = Math.max(usage.peakBytes, usage.bytes);
  });
  after(GPUBuffer, "destroy", (_, { size }) => (usage.bytes -= size));
}

/**
 * Returns the values of a random tensor, as webml/_benchmark/inputs.py defines them.
 * @param {Noise} noise
 */
export function valuesOf({ shape, offset, deviation }) {
  const values = new Float32Array(shape.reduce((product, size) => product * size));
  const period = Math.min(values.length, sequence.length);
  for (let index = 0; index < period; index++) {
    values[index] = sequence[(offset + index) % sequence.length] * Math.fround(deviation);
  }
  for (let start = period; start < values.length; start += period) {
    values.copyWithin(start, 0, period);
  }
  return values;
}

/**
 * Returns a GPT's weights as a tree. `make` turns values into one of the peer's tensors.
 * @template T
 * @param {Job} job
 * @param {(values: Float32Array<ArrayBuffer>, shape: number[]) => T} make
 */
export function makeWeights({ matrices, layers, width }, make) {
  const matrix = (/** @type {string} */ name) => {
    const noise = matrices[`${name}.weight`];
    return make(valuesOf(noise), noise.shape);
  };
  const vector = (/** @type {number} */ size, value = 0) =>
    make(new Float32Array(size).fill(value), [size]);
  const norm = () => ({ weight: vector(width, 1), bias: vector(width) });
  const linear = (/** @type {string} */ name) => ({
    weight: matrix(name),
    bias: vector(matrices[`${name}.weight`].shape[1]),
  });
  return {
    tokens: matrix("wte"),
    positions: matrix("wpe"),
    blocks: Array.from({ length: layers }, (_, layer) => ({
      firstNorm: norm(),
      qkv: linear(`h.${layer}.attn.c_attn`),
      projection: linear(`h.${layer}.attn.c_proj`),
      secondNorm: norm(),
      expand: linear(`h.${layer}.mlp.c_fc`),
      contract: linear(`h.${layer}.mlp.c_proj`),
    })),
    finalNorm: norm(),
  };
}

/**
 * Times a call until the GPU is idle: twice to warm up, then three times or half a second.
 * @param {() => Promise<unknown>} call
 */
async function time(call) {
  const timed = async () => {
    const began = performance.now();
    await call();
    await device.queue.onSubmittedWorkDone();
    return (performance.now() - began) / 1e3;
  };
  const first = await timed();
  await timed();
  const before = usage.dispatches;
  const times = [];
  const began = performance.now();
  while (times.length < 3 || performance.now() - began < 500) times.push(await timed());
  times.sort((a, b) => a - b);
  return {
    seconds: times[times.length >> 1],
    first_seconds: first,
    timed_calls: times.length,
    dispatches: (usage.dispatches - before) / times.length,
  };
}

/**
 * What a peer implements. Each function sets a job up, and returns what is to be timed.
 * @typedef {object} Port
 * @property {() => Promise<void>} open
 * @property {(job: Job) => { multiply(): Promise<void>, read(): Promise<ArrayLike<number>> }} matmul
 * @property {(job: Job) => () => Promise<number>} train a step, which gives the loss
 * @property {(job: Job) => (token: number, position: number) => Promise<number>} decode
 */

/** @type {Record<string, (port: Port, job: Job) => Promise<object>>} */
const MEASURES = {
  async describe() {
    const { vendor, architecture } = device.adapterInfo;
    return { adapter: `${vendor} ${architecture}` };
  },

  async matmul(port, job) {
    const { multiply, read } = port.matmul(job);
    const figures = await time(multiply);
    if (figures.dispatches < job.repeats) throw new Error("some products were not computed");
    const product = await read();
    const width = job.matrices.right.shape[1];
    const samples = job.rows.map((/** @type {number} */ row) =>
      job.columns.map((/** @type {number} */ column) => product[row * width + column]),
    );
    return { ...figures, seconds: figures.seconds / job.repeats, samples };
  },

  async train(port, job) {
    const step = port.train(job);
    /** @type {number[]} */
    const losses = [];
    const figures = await time(async () => losses.push(await step()));
    return { ...figures, losses, unclipped: true };
  },

  async decode(port, job) {
    const step = port.decode(job);
    // The prompt goes in a token at a time, untimed, and warms the peer up.
    const start = job.prompt.length - 1;
    for (let position = 0; position < start; position++) await step(job.prompt[position], position);
    const tokens = [job.prompt[start]];
    const began = performance.now();
    for (let index = 0; index < job.count; index++) {
      tokens.push(await step(tokens[index], start + index));
    }
    return { seconds: (performance.now() - began) / 1e3, tokens: tokens.slice(1) };
  },
};

/**
 * Makes this worker answer one job with its figures, or with an error.
 * @param {Port} port
 */
export function serve(port) {
  const fail = (/** @type {any} */ error) =>
    postMessage({ error: errors[0] ?? String(error?.stack ?? error) });
  addEventListener("unhandledrejection", ({ reason }) => fail(reason));
  addEventListener("message", async ({ data: job }) => {
    if (!navigator.gpu) throw new Error("this browser has no WebGPU");
    watchWebGPU();
    sequence = new Float32Array(await (await fetch("sequence.bin")).arrayBuffer());
    await port.open();
    const figures = await MEASURES[job.kind](port, job);
    if (errors.length > 0) throw new Error(errors[0]);
    postMessage({ ...figures, peak_bytes: usage.peakBytes });
  });
}
