// The page's Python: training_page.py in a worker.
import { Python } from "../js_bridge/host.js";

/**
 * @typedef {Record<string, any>} Settings as `webml.training.Settings.to_dict` gives them
 * @typedef {{ name: string, url: string }} FileLink
 * @typedef {(label: string, done: number, total: number) => void} Progress
 */

/**
 * @typedef {object} Capabilities
 * @property {{ name: string, is_software: boolean, features: string[] } | null} adapter
 * @property {string | null} storage_error
 * @property {number} text_limit
 * @property {string} preset
 * @property {Record<string, Record<string, Settings>>} recipes by device and name
 * @property {Record<string, Record<string, Settings>>} chat_recipes the same, for conversations
 */

export const python = new Python({
  modules: { training_page: new URL("training_page.py", import.meta.url) },
});

/** Fires "devicelost", whichever call is the first to notice. */
export const faults = new EventTarget();

/**
 * Calls a function of training_page.py.
 * @param {string} name
 * @param {...unknown} values
 */
export async function call(name, ...values) {
  try {
    return await python.call(`training_page:${name}`, ...values);
  } catch (/** @type {any} */ error) {
    if (error.type === "DeviceLostError") {
      faults.dispatchEvent(new CustomEvent("devicelost", { detail: error }));
    }
    throw error;
  }
}

/**
 * Lets Python read files a piece at a time.
 * @param {File[]} files
 * @returns {FileLink[]}
 */
export const link = (files) =>
  files.map((file) => ({ name: file.name, url: URL.createObjectURL(file) }));
