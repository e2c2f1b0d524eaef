// The workloads in TensorFlow.js. Where a stock gradient is slow or missing, it is written out.
import { makeWeights, serve, valuesOf } from "./harness.js";
import * as tf from "./vendor/tensorflow.js";

const MASKED = -1e9;
const GELU_SLOPE = 2 * Math.sqrt(2 / Math.PI);

const floats = (values, shape) => tf.tensor(values, shape);
const integers = (values) => tf.tensor1d(values, "int32");
const linear = ({ weight, bias }, x) => tf.fused.matMul({ a: x, b: weight, bias });

// The stock gradient of mean() builds a tensor of ones on the CPU, and uploads it.
const standardize = tf.customGrad((x, save) => {
  const centered = x.sub(x.mean(-1, true));
  const scale = centered.square().mean(-1, true).add(1e-5).rsqrt();
  const value = centered.mul(scale);
  save([value, scale]);
  function gradFunc(gradient, [value, scale]) {
    const along = value.mul(gradient.mul(value).mean(-1, true));
    return gradient.sub(gradient.mean(-1, true)).sub(along).mul(scale);
  }
  return { value, gradFunc };
});

const layerNorm = ({ weight, bias }, x) => standardize(x).mul(weight).add(bias);

/** The tanh form, which takes fewer kernels when it is written with a sigmoid. */
function gelu(x) {
  const cubic = x.square().mul(0.044715 * GELU_SLOPE);
  return x.mul(cubic.add(GELU_SLOPE).mul(x).sigmoid());
}

function attention(query, keys, values, mask) {
  const scores = tf.matMul(query.mul(query.shape.at(-1) ** -0.5), keys, false, true);
  return tf.matMul(tf.softmax(scores.add(mask)), values);
}

/** Returns the logits of embedded tokens (count, width). `attend` mixes queries, keys and values. */
function transform(weights, x, attend) {
  for (const [layer, block] of weights.blocks.entries()) {
    const parts = tf.split(linear(block.qkv, layerNorm(block.firstNorm, x)), 3, 1);
    x = x.add(linear(block.projection, attend(parts, layer).reshape(x.shape)));
    const hidden = gelu(linear(block.expand, layerNorm(block.secondNorm, x)));
    x = x.add(linear(block.contract, hidden));
  }
  return tf.matMul(layerNorm(weights.finalNorm, x), weights.tokens, false, true);
}

async function readNumber(tensor) {
  const [value] = await tensor.data();
  tensor.dispose();
  return value;
}

async function open() {
  if (!(await tf.setBackend("webgpu"))) throw new Error("no WebGPU adapter");
  tf.enableProdMode();
}

function matmul({ matrices, repeats }) {
  const [left, right] = [matrices.left, matrices.right].map((each) =>
    floats(valuesOf(each), each.shape),
  );
  let product;
  return {
    async multiply() {
      for (let index = 0; index < repeats; index++) {
        product?.dispose();
        product = tf.matMul(left, right);
      }
      // Only a read sends the queued work to the GPU.
      await readNumber(product.slice([0, 0], [1, 1]));
    },
    read: () => product.data(),
  };
}

function train(job) {
  const { batch, context, heads, width, vocabulary, learningRate, betas, weightDecay } = job;
  const count = batch * context;
  const variables = [];
  const weights = makeWeights(job, (values, shape) => {
    variables.push(tf.tidy(() => tf.variable(floats(values, shape))));
    return variables.at(-1);
  });
  const ids = integers(job.tokens.slice(0, -1));
  const targets = integers(job.tokens.slice(1)).reshape([count, 1]);
  const classes = tf.range(0, vocabulary, 1, "int32");
  const slots = tf.range(0, context);
  const mask = tf.tidy(() => slots.greater(slots.expandDims(1)).cast("float32").mul(MASKED));

  const embed = tf.customGrad((table) => ({
    value: tf.gather(table, ids),
    gradFunc: (gradient) => tf.scatterND(ids.expandDims(1), gradient, table.shape),
  }));

  const crossEntropy = tf.customGrad((logits, save) => {
    const total = tf.logSumExp(logits, -1, true);
    save([logits, total]);
    function gradFunc(gradient, [logits, total]) {
      const isTarget = classes.equal(targets).cast("float32");
      return logits.sub(total).exp().sub(isTarget).mul(gradient.div(count));
    }
    return { value: total.sub(tf.gather(logits, targets, 1, 1)).mean(), gradFunc };
  });

  function attend(parts) {
    const swap = (x) => x.transpose([0, 2, 1, 3]);
    const split = parts.map((part) => swap(part.reshape([batch, context, heads, width / heads])));
    return swap(attention(...split, mask));
  }

  function loss() {
    const x = embed(weights.tokens).reshape([batch, context, width]).add(weights.positions);
    return crossEntropy(transform(weights, x.reshape([count, width]), attend));
  }

  const optimizer = tf.train.adam(learningRate, ...betas, 1e-8);
  function step() {
    const { value, grads } = tf.variableGrads(loss, variables);
    // There is no AdamW, so the decay is a step of its own.
    for (const matrix of variables.filter(({ rank }) => rank > 1)) {
      matrix.assign(matrix.mul(1 - learningRate * weightDecay));
    }
    optimizer.applyGradients(grads);
    return value;
  }
  return () => readNumber(tf.tidy(step));
}

function decode(job) {
  const { heads, width, layers } = job;
  // A cache of one shape for all tokens, since each new shape would compile new kernels.
  const length = job.prompt.length + job.count;
  const shape = [heads, length, width / heads];
  const weights = makeWeights(job, floats);
  const slots = tf.range(0, length);
  const caches = Array.from({ length: layers }, () => [tf.zeros(shape), tf.zeros(shape)]);

  function step(token, position) {
    const isNew = slots.equal(position).cast("float32").reshape([1, length, 1]);
    const mask = slots.greater(position).cast("float32").mul(MASKED);
    function attend(parts, layer) {
      const [query, ...fresh] = parts.map((part) => part.reshape(shape.with(1, 1)));
      const old = caches[layer];
      caches[layer] = fresh.map((row, index) => tf.keep(old[index].add(row.mul(isNew))));
      tf.dispose(old);
      return attention(query, ...caches[layer], mask);
    }
    const place = tf.gather(weights.positions, integers([position]));
    const x = tf.gather(weights.tokens, integers([token])).add(place);
    return transform(weights, x, attend).argMax(-1);
  }
  return (token, position) => readNumber(tf.tidy(() => step(token, position)));
}

serve({ open, matmul, train, decode });
