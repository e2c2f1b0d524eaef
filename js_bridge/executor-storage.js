// Keeps a GPU's tuning in the site's storage, which a browser may refuse or clear.

const CACHE = "webml-tuning";
// A cache's keys have to be web addresses. Nothing is ever fetched from this one.
const KEYS = "https://webml.invalid/";

/** @param {string} name @returns {Promise<string>} Empty if there is no such entry. */
export async function read(name) {
  try {
    const response = await caches.match(KEYS + name, { cacheName: CACHE });
    return (await response?.text()) ?? "";
  } catch {
    return "";
  }
}

/** @param {string} name @param {string} text */
export async function write(name, text) {
  try {
    await (await caches.open(CACHE)).put(KEYS + name, new Response(text));
  } catch {
    // The GPU is then tuned again on the next visit.
  }
}
