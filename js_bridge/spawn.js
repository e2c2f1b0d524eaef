/**
 * Starts a module worker, also from another site.
 * @param {URL} url
 */
export function spawn(url) {
  if (url.origin === location.origin) return new Worker(url, { type: "module" });
  // A worker must come from the page's origin, but it may import from another.
  const source = `import ${JSON.stringify(url.href)};`;
  const address = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
  const worker = new Worker(address, { type: "module" });
  worker.addEventListener("message", () => URL.revokeObjectURL(address), { once: true });
  return worker;
}
