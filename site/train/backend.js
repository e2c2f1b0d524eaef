// The page's Python: the training_*.py beside this file, in a worker.
import { Python } from "../js_bridge/host.js";

/**
 * @typedef {Record<string, any>} Settings as `webml.training.Settings.to_dict` gives them
 * @typedef {{ name: string, url: string }} FileLink
 * @typedef {{ name: string, vendor: string, is_software: boolean, features: string[] }} Adapter
 * @typedef {(label: string, done: number, total: number) => void} Progress
 */

/**
 * @typedef {object} Capabilities
 * @property {Adapter | null} adapter
 * @property {string | null} storage_error
 * @property {number} text_limit
 * @property {string} preset
 * @property {Record<string, Record<string, Settings>>} recipes by device and name
 * @property {Record<string, Record<string, Settings>>} chat_recipes the same, for conversations
 */

const MODULES = ["training_page", "training_form", "training_run", "training_prompt"];

export const python = new Python({
  modules: Object.fromEntries(
    MODULES.map((name) => [name, new URL(`${name}.py`, import.meta.url)]),
  ),
});

/** Fires "change" when a run or a download may have been written or deleted. */
export const storage = new EventTarget();
export const noteStorageChange = () => storage.dispatchEvent(new Event("change"));

/** Fires "devicelost", whichever call is the first to notice. */
export const faults = new EventTarget();

/**
 * Calls a function: "run:stop" is `stop` in training_run.py.
 * @param {string} name
 * @param {...unknown} values
 */
export async function call(name, ...values) {
  try {
    return await python.call(`training_${name}`, ...values);
  } catch (/** @type {any} */ error) {
    if (error.type === "DeviceLostError") {
      faults.dispatchEvent(new CustomEvent("devicelost", { detail: error }));
    }
    throw error;
  }
}
