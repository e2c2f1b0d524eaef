// The panel of the last run's kernels, slowest first, each opening to its WGSL.
import { element } from "../cell/dom.js";

/** @typedef {{ name: string, count: number, milliseconds: number | null, source: string }} Kernel */

/**
 * @param {Kernel[]} kernels
 * @param {HTMLElement} list
 * @param {HTMLElement} summary
 */
export function showKernels(kernels, list, summary) {
  const total = kernels.reduce((sum, kernel) => sum + (kernel.milliseconds ?? 0), 0);
  // An adapter without timestamp queries gives no times.
  const time = (/** @type {number} */ value) => (total > 0 ? `${value.toFixed(2)} ms` : "");
  const parts = [String(kernels.length), time(total)].filter(Boolean);
  summary.textContent = kernels.length ? parts.join(" · ") : "";

  const rows = kernels.map(({ name, count, milliseconds, source }) => {
    milliseconds ??= 0;
    const heading = element(
      "summary",
      {},
      element("code", { title: name }, name),
      element("span", { className: "muted" }, `${count.toLocaleString("en")}×`),
      element("span", {}, time(milliseconds)),
    );
    heading.style.setProperty("--share", `${(100 * milliseconds) / total || 0}%`);
    return element("details", { className: "kernel" }, heading, element("pre", {}, source));
  });
  list.replaceChildren(...rows);
}
