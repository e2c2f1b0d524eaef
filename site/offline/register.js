// `webml build` appends this to shared/site.js.
{
  const script = /** @type {HTMLScriptElement} */ (document.currentScript);
  const url = new URL("../service-worker.js", script.src);

  // Without JSPI, Python can wait for the GPU only in an isolated page, which the service worker
  // can make of any host's. That takes a new load, which must not cost the visitor any work.
  if ("gpu" in navigator && !("Suspending" in WebAssembly)) {
    url.search = "isolate";
    let isUntouched = true;
    for (const name of ["pointerdown", "keydown", "input", "click", "drop"]) {
      addEventListener(name, () => (isUntouched = false), { capture: true });
    }
    navigator.serviceWorker?.addEventListener("controllerchange", () => {
      const runsPrograms = document.querySelector("webml-cell, #editor");
      if (runsPrograms && isUntouched && !crossOriginIsolated && self === top) location.reload();
    });
  }

  // The copy is over 20 MB, so it waits for the page, and is not made for those who save data.
  addEventListener("load", () => {
    if (/** @type {any} */ (navigator).connection?.saveData) return;
    navigator.serviceWorker?.register(url).catch((error) => {
      console.warn("webml will not work offline:", error);
    });
  });
}
