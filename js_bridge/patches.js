// Each place where the worker changes Pyodide, or uses what it keeps private. webml/_patches.py has
// those that are written in Python. Read both before moving to another Pyodide. Each patch says why
// it is there and when it can go; if the test that it names passes without it, that time has come.

// Chromium's stack for JSPI overflows once Python's C stack has grown by about 360 KiB.
const C_STACK_BYTES = 256 << 10;
// Without JSPI, Python runs on the worker's own stack, and its C stack may grow by this share of it.
const C_STACK_SHARE = 1 / 6;

/**
 * Calls `loadPyodide`, and rejects if one of its files cannot be had.
 *
 * Pyodide only logs such a failure, and then waits for ever or goes on without the file. This can
 * go when it rejects by itself (`test_a_start_that_cannot_fetch_a_file_says_which`).
 * @param {(options: any) => Promise<any>} loadPyodide
 * @param {{ packages: string[] } & Record<string, unknown>} options
 */
export async function loadOrReject(loadPyodide, options) {
  const { fetch } = self;
  const { instantiateStreaming } = WebAssembly;
  const { promise: failure, reject } = Promise.withResolvers();
  /** @param {unknown} file */
  const blame = (file) => (/** @type {Error} */ error) =>
    reject(new Error(`${file} could not be loaded (${error.message})`));

  self.fetch = (url, init) => {
    const request = fetch(url, init);
    const check = async (/** @type {Response} */ response) => {
      if (!response.ok) reject(new Error(`${url} answered ${response.status}`));
      // The browser keeps compiled code only for a response that nothing else has read.
      else if (!String(url).endsWith(".wasm")) await response.clone().arrayBuffer();
    };
    request.then(check).catch(blame(url));
    return request;
  };
  /** @type {any} */
  let module;
  WebAssembly.instantiateStreaming = async (source, imports) => {
    mendHighStrings(imports?.env ?? {});
    keepLateSignals(imports?.env ?? {}, () => module?.Py_EmscriptenSignalBuffer?.[0]);
    const response = await source;
    const result = instantiateStreaming(response, imports);
    result.catch(blame(response.url));
    return result;
  };
  try {
    const pyodide = await Promise.race([failure, loadPyodide(options)]);
    module = internal(pyodide, "_module", "to hear every interrupt");
    const loaded = Object.values(pyodide.loadedPackages);
    const missing = options.packages.find((url) => !loaded.includes(url));
    if (missing)
      throw new Error(`${missing} is no wheel, or is of a package that is already there`);
    return pyodide;
  } finally {
    self.fetch = fetch;
    WebAssembly.instantiateStreaming = instantiateStreaming;
  }
}

/**
 * Makes strings reach JavaScript whole from anywhere in Python's heap.
 *
 * Pyodide takes the address of a long ASCII string for a signed number, and above 2 GiB silently
 * reads other bytes. This can go when it does not (`test_text_crosses_from_a_heap_above_2_gib`).
 * @param {Record<string, any>} imports those of Pyodide's WebAssembly module
 */
function mendHighStrings(imports) {
  const convert = imports._python2js_ascii;
  /** @type {(address: number, length: number) => string} */
  imports._python2js_ascii = (address, length) => convert(address >>> 0, length);
}

/**
 * Makes Python hear an interrupt that comes just as it looks for one.
 *
 * It reads the signal and then clears it, even if there was none, and so wipes out one that the page
 * wrote in between. This can go when it does both in one step
 * (`test_an_interrupt_that_comes_during_a_check_is_heard`).
 * @param {Record<string, any>} imports those of Pyodide's WebAssembly module
 * @param {() => number | undefined} peek gives the signal, and leaves it there
 */
function keepLateSignals(imports, peek) {
  const take = imports._Py_CheckEmscriptenSignals_Helper;
  imports._Py_CheckEmscriptenSignals_Helper = () => (peek() ? take() : 0);
}

/**
 * Makes `fetch` ask again, at the address that it was redirected to, for a range that it did not get.
 *
 * Safari drops the header on the way to another origin, which is where the hub keeps its files, so
 * a download would start again in place of going on. This can go when it keeps the header
 * (`test_webkit_resumes_a_download_over_a_redirect`).
 */
export function keepRangesOverRedirects() {
  const { fetch } = self;
  self.fetch = async (resource, init) => {
    const whole = await fetch(resource, init);
    if (!whole.redirected || whole.status !== 200) return whole;
    const headers = new Headers(init?.headers);
    if (!headers.has("Range")) return whole;
    headers.delete("Authorization"); // It was meant for the first host.
    const part = await fetch(whole.url, { ...init, headers }).catch(() => undefined);
    const [used, unused] = part?.status === 206 ? [part, whole] : [whole, part];
    unused?.body?.cancel().catch(() => {});
    return used;
  };
}

/**
 * Calls `onDying` before Pyodide prints its last traceback, and `onDead` after it.
 *
 * After a fatal error no promise of Pyodide's settles, so a page would wait for ever. This can go
 * when Pyodide has a public way to learn of one (`test_a_visit_to_the_playground`).
 * @param {any} pyodide
 * @param {() => void} onDying
 * @param {(error: unknown) => void} onDead
 */
export function watchForDeath(pyodide, onDying, onDead) {
  const purpose = "to learn that Python has died";
  const reportFatalError = internal(pyodide, "_api.fatal_error", purpose);
  // The hook does not exist until it is set, so only its caller can show that it is still heeded.
  if (!String(reportFatalError).includes("on_fatal")) throw lack(pyodide, "_api.on_fatal", purpose);
  pyodide._api.on_fatal = onDead;
  pyodide._api.fatal_error = (/** @type {unknown} */ error) => {
    onDying();
    reportFatalError(error);
  };
}

/**
 * Returns `limitStack`, which makes Python raise RecursionError before the browser's stack
 * overflows. An overflow would kill it.
 *
 * Python guards only its own C stack, which is far larger. This can go when Pyodide sets a limit
 * that browsers can bear (`test_endless_recursion_raises_as_on_the_desktop`).
 * @param {any} pyodide
 */
export function stackLimiter(pyodide) {
  const [stackPointer, threadState, protectStack] = [
    "_module._emscripten_stack_get_current",
    "_module._PyThreadState_Get",
    "_module._PyUnstable_ThreadState_SetStackProtection",
  ].map((path) => internal(pyodide, path, "to keep deep recursion from killing Python"));
  const bytes = "Suspending" in WebAssembly ? C_STACK_BYTES : bearableStackBytes();
  return function limitStack() {
    protectStack(threadState(), stackPointer() - bytes, bytes);
  };
}

/** Measures the worker's stack by the number of arguments, of 8 bytes each, that fit on it. */
function bearableStackBytes() {
  for (let bytes = C_STACK_BYTES; ; bytes -= 8 << 10) {
    try {
      Reflect.apply(() => {}, null, Array(Math.floor(bytes / C_STACK_SHARE / 8)));
      return bytes;
    } catch {
      // The stack overflowed.
    }
  }
}

/**
 * Returns `forgetFile`, which drops a name from Emscripten's table of the files that it has seen.
 *
 * A rename over a file leaves the old file in that table, where it hides the new one. This can go
 * when `FS.rename` drops it itself (`test_shared_folders_behave_like_a_disk`).
 * @param {any} pyodide
 */
export function fileForgetter(pyodide) {
  const { FS } = pyodide;
  for (const name of ["nameTable", "hashName", "destroyNode"]) {
    internal(pyodide, `FS.${name}`, "to replace a file in a shared folder");
  }
  /** @param {any} folder @param {string} name */
  return function forgetFile(folder, name) {
    for (let node = FS.nameTable[FS.hashName(folder.id, name)]; node; node = node.name_next) {
      if (node.parent === folder && node.name === name) FS.destroyNode(node);
    }
  };
}

/**
 * Returns a member that a later Pyodide may drop, or says that this one has.
 * @param {any} pyodide
 * @param {string} path
 * @param {string} purpose
 */
function internal(pyodide, path, purpose) {
  const value = path.split(".").reduce((owner, name) => owner?.[name], pyodide);
  if (value == null) throw lack(pyodide, path, purpose);
  return value;
}

/** @param {any} pyodide @param {string} path @param {string} purpose */
function lack(pyodide, path, purpose) {
  return new Error(
    `Pyodide ${pyodide.version} has no ${path}, which webml needs ${purpose}: ` +
      "use the Pyodide that `webml build` ships, or upgrade webml",
  );
}
