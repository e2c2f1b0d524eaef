// The worker: boots Pyodide, installs webml, and passes the calls of host.js on to Python.

const RUNTIME = new URL("../runtime/", import.meta.url);
const SIGINT = 2;
const CANCEL_AFTER_MILLISECONDS = 200;
const OUTPUT_BURST = 10_000;
const OUTPUT_MESSAGES_A_MILLISECOND = 1;

/** @type {any} */
let pyodide;
/** @type {any} The module webml._host.worker. */
let python;
/** @type {Promise<void>} */
let started;
let runningCalls = 0;
// Pyodide polls this byte. Unless it is shared with the page, it is set whenever Python yields.
let signal = new Uint8Array(1);
let isSignalShared = false;
let isDying = false;

self.onmessage = ({ data: message }) => {
  if (message.kind === "start") {
    started = start(message);
    started.catch((error) => die(`Python could not start: ${error.message}`));
  } else if (message.kind === "call") {
    started.then(() => call(message)).catch((error) => failCall(message.id, error));
  } else {
    started.then(interrupt).catch(checkAlive);
  }
};

// Pyodide reports some of its deaths only by throwing from a callback.
self.addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  checkAlive(event.reason);
});
self.addEventListener("error", (event) => {
  event.preventDefault();
  checkAlive(event.error);
});

/** @param {any} options */
async function start(options) {
  progress("Loading Python", 0.05);
  if (options.prelude) await import(options.prelude);
  const hasJSPI = "Suspending" in WebAssembly;
  const canRelay = "gpu" in navigator && "SharedArrayBuffer" in self;
  const relaying = !hasJSPI && canRelay && import("./relay.js").then((relay) => relay.startRelay());
  const [manifest, { loadPyodide }, patches, { fetchArchive }] = await Promise.all([
    download("manifest.json").then((response) => response.json()),
    import(new URL("pyodide.mjs", RUNTIME).href),
    import("./patches.js"),
    import("./archive.js"),
  ]);
  const installArchive = fetchArchive(manifest.archive, RUNTIME, download);
  /** @type {string[]} */
  const packages = [...manifest.packages, ...options.packages];
  pyodide = await patches.loadOrReject(loadPyodide, {
    indexURL: RUNTIME.href,
    packages: packages.map((name) => new URL(name, RUNTIME).href),
    env: {
      WEBML_SITE_URL: new URL("..", RUNTIME).href,
      ...(manifest.hub && { HF_ENDPOINT: new URL(manifest.hub, RUNTIME).href }),
    },
    stdout: () => {},
  });
  patches.keepRangesOverRedirects();
  patches.watchForDeath(
    pyodide,
    () => (isDying = true),
    (error) => die(describeDeath(error)),
  );

  progress("Installing webml", 0.6);
  const [sitePackages] = pyodide.pyimport("site").getsitepackages();
  pyodide.pyimport("sys").path.append(await installArchive(pyodide, sitePackages));
  const sources = [];
  for (const [name, url] of options.modules) {
    const source = await (await download(url)).text();
    sources.push(source);
    pyodide.FS.writeFile(`${sitePackages}/${name}.py`, source);
  }
  if (options.desktop) (await import("./desktop_files.js")).mount(pyodide, options.desktop);

  progress("Importing NumPy and webml", 0.7);
  pyodide.setStdin({ stdin: () => null });
  pyodide.setStdout({ write: writer("stdout") });
  pyodide.setStderr({ write: writer("stderr") });
  const limitStack = patches.stackLimiter(pyodide);
  pyodide.registerJsModule("_webml_worker", { post, limitStack, retryInterrupt });
  // A global, since the package must also work in a Pyodide that has none of this worker.
  Object.assign(self, { webmlRelay: (await relaying) || undefined });
  python = pyodide.pyimport("webml._host.worker");
  python.start();
  // Not only programs need the substitutes: webml's own models import `tokenizers`.
  pyodide.pyimport("webml._host.packages.adapters").enable();
  for (const source of sources) if (source.includes("torch")) python.alias_torch_for(source);
  isSignalShared = Boolean(options.signal);
  signal = options.signal ?? signal;
  pyodide.setInterruptBuffer(signal);

  progress("Ready", 1);
  const environment = {
    webml: manifest.version,
    pyodide: pyodide.version,
    jspi: hasJSPI,
    isolated: isSignalShared,
  };
  send({ kind: "result", id: options.id, value: environment });
}

/** @param {string} name */
async function download(name) {
  const url = new URL(name, RUNTIME);
  const response = await fetch(url).catch((error) => {
    throw new Error(`${url} could not be loaded (${error.message})`);
  });
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}`);
  return response;
}

/** @param {{ id: number, target: string, text: string, buffers: Uint8Array[] }} message */
async function call({ id, target, text, buffers }) {
  runningCalls += 1;
  outputAllowance = OUTPUT_BURST;
  const arrays = pyodide.toPy([]);
  try {
    for (const bytes of buffers) {
      const array = python.allocate(id, bytes.length);
      if (!array) return;
      withBytes(array, (view) => view.set(bytes));
      arrays.append(array);
      array.destroy();
    }
    await python.call(id, target, text, arrays);
  } finally {
    if (--runningCalls === 0) signal[0] = 0;
    arrays.destroy();
  }
}

/**
 * Ends a call for which Python could not even post an error.
 * @param {number} id
 * @param {any} error
 */
function failCall(id, error) {
  checkAlive(error);
  const value = { type: error?.type ?? "RuntimeError", message: String(error?.message ?? error) };
  send({ kind: "error", id, value: { ...value, traceback: value.message } });
}

function interrupt() {
  if (runningCalls === 0) {
    signal[0] = 0;
    return;
  }
  if (!isSignalShared) signal[0] = SIGINT;
  setTimeout(() => {
    if (signal[0] === 0) return;
    signal[0] = 0;
    if (runningCalls > 0 && !python.cancel_waiting_calls()) signal[0] = SIGINT;
  }, CANCEL_AFTER_MILLISECONDS);
}

function retryInterrupt() {
  signal[0] = SIGINT;
}

/**
 * Python's way to the page.
 * @param {string} header
 * @param {string} text
 * @param {...any} proxies
 */
function post(header, text, ...proxies) {
  const buffers = proxies.map((proxy) => withBytes(proxy, (view) => view.slice()));
  send(
    { ...JSON.parse(header), text, buffers },
    buffers.map((bytes) => bytes.buffer),
  );
}

/**
 * `getBuffer` is the one conversion that is right above 2 GiB. Its view dies when the heap grows.
 * @template Result
 * @param {any} proxy
 * @param {(view: Uint8Array<ArrayBuffer>) => Result} use
 */
function withBytes(proxy, use) {
  const buffer = proxy.getBuffer("u8");
  try {
    return use(buffer.data);
  } finally {
    buffer.release();
  }
}

/** @type {{ name: string, value: string }[]} */
const heldOutput = [];
let outputAllowance = OUTPUT_BURST;
let lastWriteTime = 0;
let isFlushScheduled = false;

/**
 * Output is sent at once, since a busy worker has no timers; only a flood is joined up.
 * @param {string} stream
 */
function writer(stream) {
  const decoder = new TextDecoder();
  return (/** @type {Uint8Array} */ bytes) => {
    const value = decoder.decode(bytes, { stream: true });
    // Pyodide dumps its last traceback to standard output.
    const name = isDying ? "stderr" : stream;
    const last = heldOutput.at(-1);
    if (last?.name === name) last.value += value;
    else heldOutput.push({ name, value });

    const earned = (performance.now() - lastWriteTime) * OUTPUT_MESSAGES_A_MILLISECOND;
    lastWriteTime = performance.now();
    outputAllowance = Math.min(outputAllowance + earned, OUTPUT_BURST);
    if (outputAllowance >= 1) {
      outputAllowance -= 1;
      flushOutput();
    } else if (!isFlushScheduled) {
      isFlushScheduled = true;
      setTimeout(() => {
        isFlushScheduled = false;
        flushOutput();
      });
    }
    return bytes.length;
  };
}

function flushOutput() {
  for (const output of heldOutput.splice(0)) self.postMessage({ kind: "event", ...output });
}

/** @param {object} message @param {Transferable[]} [transfer] */
function send(message, transfer = []) {
  flushOutput();
  self.postMessage(message, { transfer });
}

/** @param {string} stage @param {number} fraction */
function progress(stage, fraction) {
  send({ kind: "event", name: "progress", value: { stage, fraction } });
}

/** @param {any} error */
function checkAlive(error) {
  if (!python) return console.error(error);
  try {
    pyodide.runPython("None");
    console.error(error);
  } catch (failure) {
    if (/** @type {any} */ (failure).type !== "KeyboardInterrupt") die(describeDeath(error));
  }
}

/** @param {any} error */
function describeDeath(error) {
  return `Python died in the browser: ${error?.message ?? error}`;
}

/** @param {string} reason */
function die(reason) {
  send({ kind: "fatal", reason });
}
