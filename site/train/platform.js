// What the visitor's kind of machine means for a job.
import * as format from "../shared/format.js";
import { ask } from "./controls.js";

const { userAgent } = navigator;
const IS_PHONE = /Mobi/.test(userAgent) && !/iPad/.test(userAgent);
// iOS kills a tab at about 1.5 GB. The rest of that is left for Python, the page and a save.
const PHONE_BYTES = 1e9;
const HIGH_PERFORMANCE =
  "If this computer has a faster one, the browser on Windows does not pick it by itself. Set " +
  "the browser to High performance in Windows Settings, under System, Display, Graphics, and " +
  "restart it.";

/**
 * Returns a warning if this is a phone that may not hold so many bytes.
 * @param {number} bytes
 * @param {string} [remedy] what to choose in its place
 */
export function phoneWarning(bytes, remedy = "a smaller model or batch") {
  if (!IS_PHONE || bytes <= PHONE_BYTES) return "";
  return (
    `This needs about ${format.memory(bytes)} of memory, and a phone may close such a tab ` +
    `without a word. Choose ${remedy}, or use a computer.`
  );
}

/**
 * Resolves to whether to go ahead with a job. On a phone, one that may not fit is asked about.
 * @param {() => Promise<number>} measure gives the bytes that it needs
 * @param {string} [remedy]
 */
export async function confirmFit(measure, remedy) {
  // Whatever makes this fail will make the job fail too, which then says why.
  const detail = IS_PHONE && phoneWarning(await measure().catch(() => 0), remedy);
  return !detail || ask({ question: "This may not fit on a phone", detail, accept: "Try anyway" });
}

/**
 * Returns advice if a faster GPU may be idle: Chromium on Windows ignores `powerPreference`.
 * @param {import("./backend.js").Adapter} adapter
 */
export function integratedGpuAdvice({ name, vendor, is_software: isSoftware }) {
  if (isSoftware || !/Windows.*Chrome\//.test(userAgent)) return "";
  // The architectures of Intel's cards end in "hp" or "hpg". AMD's are the same in both kinds.
  if (vendor === "intel" && !/hpg?$/.test(name)) {
    return `This is the GPU that is integrated in the processor. ${HIGH_PERFORMANCE}`;
  }
  return vendor === "amd"
    ? `This may be the GPU that is integrated in the processor. ${HIGH_PERFORMANCE}`
    : "";
}
