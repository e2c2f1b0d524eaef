// `webml build` appends this to shared/site.js.
{
  const script = /** @type {HTMLScriptElement} */ (document.currentScript);
  const url = new URL("../service-worker.js", script.src);
  // The copy is over 20 MB, so it waits for the page, and is not made for those who save data.
  addEventListener("load", () => {
    if (/** @type {any} */ (navigator).connection?.saveData) return;
    navigator.serviceWorker?.register(url).catch((error) => {
      console.warn("webml will not work offline:", error);
    });
  });
}
