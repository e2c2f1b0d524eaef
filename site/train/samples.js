// What the model wrote from one prompt: before training, and at any step since.
import { byId, element } from "../cell/dom.js";
import * as format from "../shared/format.js";

export class Samples {
  /** @type {[number, string][]} */
  #samples = [];
  #prompt = "";
  #slider = byId("sample-slider");

  constructor() {
    this.#slider.oninput = () => this.#draw();
  }

  /** @param {string} prompt @param {[number, string][]} samples */
  reset(prompt, samples) {
    this.#prompt = prompt;
    this.#samples = [...samples];
    this.#extend(true);
  }

  /** @param {number} step @param {string} text */
  add(step, text) {
    this.#samples.push([step, text]);
    // Someone who went back to an earlier sample is left to read it.
    this.#extend(this.#slider.value === this.#slider.max);
  }

  /** @param {boolean} follows */
  #extend(follows) {
    this.#slider.max = Math.max(1, this.#samples.length - 1);
    this.#slider.hidden = this.#samples.length < 3;
    if (follows) this.#slider.value = this.#slider.max;
    this.#draw();
  }

  #draw() {
    const later = this.#samples.at(this.#slider.valueAsNumber);
    const caption = later ? `At step ${format.count(later[0])}` : "As it learns";
    byId("sample-step").textContent = this.#slider.ariaValueText = caption;
    this.#write("sample-before", this.#samples.at(0));
    this.#write("sample-after", later);
  }

  /** @param {string} id @param {[number, string] | undefined} sample */
  #write(id, sample) {
    byId(id).replaceChildren(...(sample ? [element("b", {}, this.#prompt), sample[1]] : []));
  }
}
