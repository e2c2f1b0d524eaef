// The workloads in jax-js, each under one `jit`. An op consumes its arguments; `.ref` keeps one.
import { makeWeights, serve, valuesOf } from "./harness.js";
import * as jax from "./vendor/jax.js";

const { jit, nn, numpy: np, tree } = jax;

const floats = (values, shape) => np.array(values, { shape });
const integers = (values) => np.array(new Int32Array(values), { dtype: np.int32 });
const zeros = (shape) => floats(new Float32Array(shape.reduce((a, b) => a * b)), shape);

const linear = ({ weight, bias }, x) => np.dot(x, weight).add(bias);
const layerNorm = ({ weight, bias }, x) => nn.standardize(x, -1).mul(weight).add(bias);

/** Returns the logits of embedded tokens (count, width). `attend` mixes queries, keys and values. */
function transform(weights, x, attend) {
  for (const [layer, block] of weights.blocks.entries()) {
    const parts = np.split(linear(block.qkv, layerNorm(block.firstNorm, x.ref)), 3, -1);
    x = x.add(linear(block.projection, attend(parts, layer).reshape(x.shape)));
    const hidden = nn.gelu(linear(block.expand, layerNorm(block.secondNorm, x.ref)));
    x = x.add(linear(block.contract, hidden));
  }
  return np.dot(layerNorm(weights.finalNorm, x), weights.tokens.transpose());
}

async function open() {
  if (!(await jax.init("webgpu")).includes("webgpu")) throw new Error("no WebGPU adapter");
  jax.defaultDevice("webgpu");
}

function matmul({ matrices, repeats }) {
  const [left, right] = [matrices.left, matrices.right].map((each) =>
    floats(valuesOf(each), each.shape),
  );
  const product = jit((a, b) => np.matmul(a, b));
  return {
    async multiply() {
      // Arrays are lazy: one that is disposed before anything waits for it is never computed.
      const results = Array.from({ length: repeats }, () => product(left.ref, right.ref));
      await jax.blockUntilReady(results);
      tree.dispose(results);
    },
    read: () => product(left, right).data(),
  };
}

function train(job) {
  const { batch, context, heads, width, vocabulary, learningRate, betas, weightDecay } = job;

  function attend(parts) {
    const split = parts.map((part) => part.reshape([batch, context, heads, width / heads]));
    return nn.dotProductAttention(...split, { isCausal: true });
  }

  function loss(weights, ids, targets) {
    // The gradient of take() cannot be compiled if a reshape follows, so the positions are tiled.
    const x = np.take(weights.tokens.ref, ids, 0).add(np.tile(weights.positions, [batch, 1]));
    const logProbabilities = nn.logSoftmax(transform(weights, x, attend), -1);
    // A mask fuses with its neighbours, where takeAlongAxis would need a scatter going back.
    const isTarget = np.arange(vocabulary).equal(targets.reshape([batch * context, 1]));
    return np.where(isTarget, logProbabilities, 0).sum(-1).mean().neg();
  }

  function adamW(weight, gradient, [mean, square], stepSize, correction) {
    const shrink = weight.ndim > 1 ? 1 - learningRate * weightDecay : 1;
    mean = mean.mul(betas[0]).add(gradient.ref.mul(1 - betas[0]));
    square = square.mul(betas[1]).add(np.square(gradient).mul(1 - betas[1]));
    const change = mean.ref.mul(stepSize).div(np.sqrt(square.ref.mul(correction)).add(1e-8));
    return { weight: weight.mul(shrink).sub(change), moments: [mean, square] };
  }

  const step = jit((weights, moments, ids, targets, stepSize, correction) => {
    const [value, gradientTree] = jax.valueAndGrad(loss)(tree.ref(weights), ids, targets);
    const [leaves, structure] = tree.flatten(weights);
    const updates = tree
      .leaves(gradientTree)
      .map((gradient, at) =>
        adamW(leaves[at], gradient, moments[at], stepSize.ref, correction.ref),
      );
    tree.dispose([stepSize, correction]);
    const updated = updates.map((update) => update.weight);
    return [value, tree.unflatten(structure, updated), updates.map((update) => update.moments)];
  });

  const ids = integers(job.tokens.slice(0, -1));
  const targets = integers(job.tokens.slice(1));
  let weights = makeWeights(job, floats);
  let moments = tree.leaves(weights).map(({ shape }) => [zeros(shape), zeros(shape)]);
  let count = 0;
  return async () => {
    count++;
    const stepSize = np.array([learningRate / (1 - betas[0] ** count)]);
    const correction = np.array([1 / (1 - betas[1] ** count)]);
    const results = step(weights, moments, ids.ref, targets.ref, stepSize, correction);
    [, weights, moments] = results;
    return (await results[0].data())[0];
  };
}

function decode(job) {
  const { heads, width, layers } = job;
  const length = job.prompt.length + job.count;
  const shape = [length, heads, width / heads];

  const step = jit((weights, caches, token, position) => {
    const updated = [];
    function attend(parts, layer) {
      const [query, ...fresh] = parts.map((part) => part.reshape(shape.with(0, 1)));
      // Nothing can be written in place, so each token copies the cache.
      const [keys, values] = fresh.map((row, index) => {
        const isNew = np.arange(length).equal(position.ref).reshape([length, 1, 1]);
        return np.where(isNew, row, caches[layer][index]);
      });
      updated.push([keys.ref, values.ref]);
      const mask = np.arange(length).lessEqual(position.ref);
      return nn.dotProductAttention(query, keys, values, { mask });
    }
    const place = np.take(weights.positions, position.ref, 0);
    const logits = transform(weights, np.take(weights.tokens.ref, token, 0).add(place), attend);
    position.dispose();
    return [np.argmax(logits, -1), updated];
  });

  const weights = makeWeights(job, floats);
  let caches = Array.from({ length: layers }, () => [zeros(shape), zeros(shape)]);
  return async (token, position) => {
    const results = step(tree.ref(weights), caches, integers([token]), integers([position]));
    caches = results[1];
    return (await results[0].data())[0];
  };
}

serve({ open, matmul, train, decode });
