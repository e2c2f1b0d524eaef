// The notebooks that this browser keeps. They are in IndexedDB, since pictures make them large.
import { createStore, del, get, keys, update } from "../vendor/idb-keyval.js";
import { PLACE } from "./programs.js";

const VERSION = 1;
const store = createStore("webml.playground", "notebooks");
const channel = new BroadcastChannel(`webml.notebooks:${PLACE}`);

/**
 * @typedef {object} Entry
 * @property {number} version
 * @property {string} original the file as it was opened
 * @property {string | null} draft the file as it is now, or null if nothing has changed
 */

/** @param {string} name */
const key = (name) => [PLACE, name];

/** Where storage is blocked there are none. @returns {Promise<string[]>} */
export async function names() {
  const all = /** @type {string[][]} */ (await (async () => keys(store))().catch(() => []));
  return all.filter(([place]) => place === PLACE).map(([, name]) => name);
}

/** @param {string} name @returns {Promise<Entry | undefined>} */
export async function read(name) {
  const entry = await get(key(name), store);
  if (entry && entry.version !== VERSION) throw new Error("a newer webml has stored it");
  return entry;
}

/**
 * Keeps a file, beside any other of its name. Returns the name that it has here.
 * @param {string} name
 * @param {string} original
 * @param {string | null} [draft]
 */
export async function add(name, original, draft = null) {
  for (let number = 1; ; number += 1) {
    const free = number === 1 ? name : name.replace(/(\.ipynb)?$/i, ` (${number})$1`);
    let isMine = false;
    const claim = (/** @type {Entry | undefined} */ entry) => {
      isMine = !entry || (draft === null && entry.original === original);
      return entry ?? { version: VERSION, original, draft };
    };
    await update(key(free), claim, store);
    if (!isMine) continue;
    channel.postMessage(free);
    return free;
  }
}

/**
 * Replaces a draft, unless another tab has done so first.
 * @param {string} name
 * @param {Omit<Entry, "version">} known the entry as this tab last saw it
 * @param {string | null} draft
 * @returns {Promise<boolean>} whether it was replaced
 */
export async function write(name, known, draft) {
  let isCurrent = false;
  const replace = (/** @type {Entry | undefined} */ entry) => {
    isCurrent = !entry || (entry.draft === known.draft && entry.original === known.original);
    return entry && !isCurrent ? entry : { version: VERSION, original: known.original, draft };
  };
  await update(key(name), replace, store);
  channel.postMessage(name);
  return isCurrent;
}

/** @param {string} name */
export async function remove(name) {
  await del(key(name), store);
  channel.postMessage(name);
}

/** @param {(name: string) => void} listener hears of each notebook that another tab changes */
export function watch(listener) {
  channel.onmessage = ({ data }) => listener(data);
}
