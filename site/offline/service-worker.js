// Keeps a copy of the site for offline use. `webml build` puts FILES, the digest of each file,
// above this text. A new build takes over once the old one's tabs are closed, so that a page never
// mixes the two, and it downloads only the files that changed.

const worker = /** @type {any} */ (self);
/** @type {Map<string, string>} */
const files = new Map(Object.entries(worker.FILES));
const root = new URL(worker.registration.scope);
const cacheName = `webml-site:${root.pathname}`;

/** @param {string} name */
function keyOf(name) {
  const path = name.split("/").map(encodeURIComponent).join("/");
  return new URL(`${path}?${files.get(name)}`, root).href;
}

async function install() {
  const cache = await caches.open(cacheName);
  const keep = async (/** @type {string} */ name) => {
    if (await cache.match(keyOf(name))) return;
    const response = await fetch(keyOf(name));
    if (!response.ok) throw new Error(`${name} answered ${response.status}`);
    // A new response has no address of its own, so modules resolve against the one asked for,
    // and a host's redirect from index.html to its folder does no harm.
    const headers = { "Content-Type": response.headers.get("Content-Type") ?? "" };
    await cache.put(keyOf(name), new Response(response.body, { headers }));
  };
  await Promise.all([...files.keys()].map(keep));
}

async function activate() {
  const cache = await caches.open(cacheName);
  const current = new Set([...files.keys()].map(keyOf));
  const stale = (await cache.keys()).filter((request) => !current.has(request.url));
  await Promise.all(stale.map((request) => cache.delete(request)));
  await worker.clients.claim();
}

/** @param {any} event */
function respond(event) {
  const url = new URL(event.request.url);
  if (event.request.method !== "GET" || !url.href.startsWith(root.href)) return;
  let name = decodeURIComponent(url.pathname.slice(root.pathname.length));
  if (name === "" || name.endsWith("/")) name += "index.html";
  if (!files.has(name)) return;
  const kept = caches.match(keyOf(name), { cacheName });
  event.respondWith(kept.then((response) => response ?? fetch(event.request)));
}

worker.addEventListener("install", (/** @type {any} */ event) => event.waitUntil(install()));
worker.addEventListener("activate", (/** @type {any} */ event) => event.waitUntil(activate()));
worker.addEventListener("fetch", respond);
