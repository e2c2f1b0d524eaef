// Keeps a copy of the site for offline use. `webml build` puts FILES, the digest of each file,
// above this text. A new build takes over once the old one's tabs are closed, so that a page never
// mixes the two, and it downloads little more than the files that changed.

const worker = /** @type {any} */ (self);
/** @type {Map<string, string>} */
const files = new Map(Object.entries(worker.FILES));
const root = new URL(worker.registration.scope);
const cacheName = `webml-site:${root.pathname}`;
const buildDigest = [...files.values()].reduce((sum, digest) => sum + BigInt(`0x${digest}`), 0n);

// A page can start a worker only if their headers agree, so each build fetches both anew.
const HAS_POLICIES = /\.html$|^js_bridge\//;
// Some hosts rewrite pages and scripts, but none of these.
const BINARY = /\.(bin|wasm|whl|zip)$/;
// These describe how a file travelled, which is not true of its copy.
const TRAVEL_HEADERS = ["Content-Encoding", "Content-Length", "Transfer-Encoding", "Vary"];
// register.js asks for these where Python needs shared memory to wait for the GPU. Downloads from
// other hosts go on working, since they use CORS.
const mustIsolate = new URLSearchParams(location.search).has("isolate");
const ISOLATION = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

/** @param {string} name */
function keyOf(name) {
  const path = name.split("/").map(encodeURIComponent).join("/");
  const version = HAS_POLICIES.test(name) ? buildDigest.toString(16) : files.get(name);
  return new URL(`${path}?${version}`, root).href;
}

/** @param {ArrayBuffer} bytes */
async function digestOf(bytes) {
  const digest = new DataView(await crypto.subtle.digest("SHA-256", bytes));
  return digest.getBigUint64(0).toString(16).padStart(16, "0");
}

/** @param {string} name */
async function download(name) {
  const response = await fetch(keyOf(name), { cache: "no-cache" });
  if (!response.ok) throw new Error(`${name} answered ${response.status}`);
  const bytes = await response.arrayBuffer();
  // A copy that was made during an upload would stay broken after the host had been mended.
  if (BINARY.test(name) && (await digestOf(bytes)) !== files.get(name)) {
    throw new Error(`${name} is not the file that was built`);
  }
  const headers = new Headers(response.headers);
  for (const header of TRAVEL_HEADERS) headers.delete(header);
  // A new response has no address of its own, so modules resolve against the one asked for,
  // and a host's redirect from index.html to its folder does no harm.
  return new Response(bytes, { headers });
}

async function install() {
  const cache = await caches.open(cacheName);
  const keep = async (/** @type {string} */ name) => {
    if (!(await cache.match(keyOf(name)))) await cache.put(keyOf(name), await download(name));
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

/** @param {string} name @param {Request} request */
async function answer(name, request) {
  const response = (await caches.match(keyOf(name), { cacheName })) ?? (await fetch(request));
  if (!mustIsolate || !HAS_POLICIES.test(name) || !response.ok) return response;
  const headers = new Headers(response.headers);
  for (const [header, value] of Object.entries(ISOLATION)) headers.set(header, value);
  return new Response(response.body, { headers });
}

/** @param {any} event */
function respond(event) {
  const url = new URL(event.request.url);
  if (event.request.method !== "GET" || !url.href.startsWith(root.href)) return;
  let name = decodeURIComponent(url.pathname.slice(root.pathname.length));
  if (name === "" || name.endsWith("/")) name += "index.html";
  if (files.has(name)) {
    event.respondWith(answer(name, event.request));
  } else if (files.has(`${name}/index.html`)) {
    url.pathname += "/";
    event.respondWith(Response.redirect(url));
  }
}

worker.addEventListener("install", (/** @type {any} */ event) => event.waitUntil(install()));
worker.addEventListener("activate", (/** @type {any} */ event) => event.waitUntil(activate()));
worker.addEventListener("fetch", respond);
