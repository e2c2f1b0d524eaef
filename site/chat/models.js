// The models that Python has loaded, and the bar that shows one arriving.
import { byId } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { python } from "./backend.js";

/** @typedef {import("./picker.js").Source} Source */

const SIDES = ["model", "base"];

export class Models {
  /** @type {string[]} The source of each side, as JSON. */
  #loaded = [];

  constructor() {
    python.on("restart", () => (this.#loaded = []));
  }

  /** @param {Source} source @param {number} side */
  has(source, side) {
    return this.#loaded[side] === JSON.stringify(source);
  }

  /** @param {Source[]} sources @returns {Promise<number>} the bytes of their weights */
  footprint(sources) {
    return this.#call("footprint", sources);
  }

  /** @param {Source} source @param {number} side */
  async load(source, side) {
    this.#loaded.length = side;
    showProgress(`Loading ${source.label}`, 0, 0);
    byId("transfer").hidden = false;
    try {
      await this.#call("load", SIDES[side], source, showProgress);
      this.#loaded[side] = JSON.stringify(source);
    } finally {
      byId("transfer").hidden = true;
    }
  }

  /**
   * @param {number} side
   * @param {object[]} messages
   * @param {object} options
   * @param {(piece: string) => void} onText
   * @returns {Promise<import("./reply.js").Outcome>}
   */
  reply(side, messages, options, onText) {
    return this.#call("reply", SIDES[side], messages, options, onText);
  }

  stop() {
    // If Python is dead, the call that was to be stopped reports it.
    this.#call("stop").catch(() => {});
  }

  /** @param {string} name @param {...unknown} values */
  async #call(name, ...values) {
    try {
      return await python.call(`chat_page:${name}`, ...values);
    } catch (/** @type {any} */ error) {
      // After either, the weights or the cache may be unusable.
      if (["DeviceLostError", "OutOfMemoryError"].includes(error.type)) this.#loaded = [];
      throw error;
    }
  }
}

/** @type {import("../train/backend.js").Progress} */
function showProgress(label, done, total) {
  byId("transfer-text").textContent = format.progress(label, done, total);
  if (total) byId("transfer-progress").value = done / total;
  else byId("transfer-progress").removeAttribute("value");
}
