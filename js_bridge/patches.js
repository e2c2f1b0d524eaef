// Each place where the worker changes Pyodide, or uses what it keeps private. webml/_patches.py has
// those that are written in Python. Read both before moving to another Pyodide. Each patch says why
// it is there and when it can go; if the test that it names passes without it, that time has come.

// Chromium's own stack overflows once Python's C stack has grown by about 360 KiB.
const C_STACK_BYTES = 256 << 10;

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
  return function limitStack() {
    protectStack(threadState(), stackPointer() - C_STACK_BYTES, C_STACK_BYTES);
  };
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
