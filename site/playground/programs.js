// Where the code in the editor comes from. The address names a program: nothing for the starter,
// #example=FILE for the gallery, #code=DATA for a shared link, and #notebook=NAME for a notebook
// that this browser keeps. Each has a draft of its own.

const EXAMPLES = new URL("../examples/", import.meta.url);
/** Keeps apart the drafts of sites that share a host. */
export const PLACE = location.pathname.replace(/index\.html$/, "");
const LARGEST_SHARED_CODE = 1 << 20;

/** @param {URL} url */
async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url.pathname} answered ${response.status}`);
  return response;
}

/** @returns {Promise<{ entries: { file: string, title: string }[], helpers: string[][] }>} */
export async function loadGallery() {
  const { entries, helpers } = await (await download(new URL("index.json", EXAMPLES))).json();
  const withSource = async (/** @type {string} */ file) => [file, await loadExample(file)];
  return { entries, helpers: await Promise.all(helpers.map(withSource)) };
}

/** @param {string} file */
const loadExample = async (file) =>
  (await download(new URL(encodeURIComponent(file), EXAMPLES))).text();

/** Whether the address carries someone's code. @param {string} hash */
export const isShared = (hash) => new URLSearchParams(hash.slice(1)).has("code");

/** @param {string} hash */
export const notebookIn = (hash) => new URLSearchParams(hash.slice(1)).get("notebook");

/** @param {string} name */
export const hashForNotebook = (name) => `#${new URLSearchParams({ notebook: name })}`;

/**
 * Returns the program that an address names, without any edits.
 * @param {string} hash
 */
export async function loadOriginal(hash) {
  const query = new URLSearchParams(hash.slice(1));
  const [code, example] = [query.get("code"), query.get("example")];
  if (code !== null) return unpack(code);
  if (example !== null) return loadExample(example);
  return (await download(new URL("starter.py", import.meta.url))).text();
}

/**
 * Returns the address of a link that carries the code. Browsers send that part to no server.
 * @param {string} code
 */
export async function hashFor(code) {
  const packed = new Blob([code]).stream().pipeThrough(new CompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(packed).arrayBuffer());
  const base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  return `#code=${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

/** @param {string} text */
async function unpack(text) {
  const binary = atob(text.replaceAll("-", "+").replaceAll("_", "/"));
  const reader = new Blob([Uint8Array.from(binary, (character) => character.charCodeAt(0))])
    .stream()
    .pipeThrough(new DecompressionStream("deflate"))
    .pipeThrough(new TextDecoderStream())
    .getReader();
  let code = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    code += part.value;
    if (code.length > LARGEST_SHARED_CODE) throw new Error("the code is too long");
  }
  return code;
}

/** @param {string} hash */
export const draftKey = (hash) => `webml.draft.v1:${PLACE}${hash}`;

/** @param {string} hash */
export function readDraft(hash) {
  try {
    return localStorage.getItem(draftKey(hash));
  } catch {
    return null;
  }
}

/**
 * @param {string} hash
 * @param {string | null} code null drops the draft
 * @returns {boolean} whether the browser let it be stored
 */
export function writeDraft(hash, code) {
  try {
    if (code === null) localStorage.removeItem(draftKey(hash));
    else localStorage.setItem(draftKey(hash), code);
    return true;
  } catch {
    return code === null;
  }
}
