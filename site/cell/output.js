// What a cell prints and shows, in order.
import { element } from "./dom.js";

const KEPT_CHARACTERS = 100_000;
const DRAW_MILLISECONDS = 30;
const IMAGE_SIZE = 320;

/** @typedef {{ update: (message: any) => void, destroy: () => void }} Figure */

export class Output {
  #root;
  /** @type {Map<number, Figure>} */
  #figures = new Map();
  /** @type {Map<HTMLElement, string>} The text that each block is about to show. */
  #pending = new Map();
  #isDrawScheduled = false;
  #characters = 0;

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
  }

  clear() {
    for (const figure of this.#figures.values()) figure.destroy();
    this.#figures.clear();
    this.#pending.clear();
    this.#characters = 0;
    this.#root.replaceChildren();
  }

  /**
   * @param {string} text
   * @param {"stdout" | "stderr" | "error"} [kind]
   */
  write(text, kind = "stdout") {
    let block = /** @type {HTMLElement | null} */ (this.#root.lastElementChild);
    if (block?.className !== kind) {
      block = this.#root.appendChild(element("pre", { className: kind }));
    }
    this.#pending.set(block, (this.#pending.get(block) ?? block.textContent) + text);
    this.#characters += text.length;
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    setTimeout(() => this.#draw(), DRAW_MILLISECONDS);
  }

  /** @param {string} text a remark of the page's own */
  note(text) {
    this.#root.append(element("p", { className: "note" }, text));
    this.#root.scrollTop = this.#root.scrollHeight;
  }

  /** Takes a message of webml.display. */
  show = (/** @type {any} */ message) => {
    let figure = this.#figures.get(message.id);
    if (!figure) {
      const frame = element("figure", {}, element("figcaption", {}, message.title));
      this.#root.append(frame);
      figure = message.kind === "plot" ? plotIn(frame, message) : imageIn(frame, message);
      this.#figures.set(message.id, figure);
    }
    figure.update(message);
  };

  #draw() {
    this.#isDrawScheduled = false;
    const { scrollHeight, scrollTop, clientHeight } = this.#root;
    for (const [block, text] of this.#pending) block.textContent = asTerminal(text);
    this.#pending.clear();
    if (this.#characters > KEPT_CHARACTERS) this.#dropOldBlocks();
    const wasAtEnd = scrollHeight - scrollTop - clientHeight < 40;
    if (wasAtEnd) this.#root.scrollTop = this.#root.scrollHeight;
  }

  /** A loop that alternates between the streams makes blocks without end. */
  #dropOldBlocks() {
    this.#characters = 0;
    for (const block of [...this.#root.querySelectorAll(":scope > pre")].reverse()) {
      if (this.#characters > KEPT_CHARACTERS) block.remove();
      else this.#characters += Math.max(block.textContent.length, 100);
    }
  }
}

/**
 * Keeps the end of a long text, and lets a carriage return start its line again.
 * @param {string} text
 */
function asTerminal(text) {
  if (text.length > KEPT_CHARACTERS) {
    text = `… (earlier output is not kept)\n${text.slice(-0.9 * KEPT_CHARACTERS)}`;
  }
  const overwrite = (/** @type {string} */ line) =>
    line.slice(line.slice(0, -1).lastIndexOf("\r") + 1);
  return text.split("\n").map(overwrite).join("\n");
}

/**
 * @param {HTMLElement} frame
 * @param {any} labels
 * @returns {Figure}
 */
function plotIn(frame, labels) {
  const plot = import("./plot.js").then(({ Plot }) => new Plot(frame, labels));
  return {
    update: ({ added }) => plot.then((ready) => ready.add(added)),
    destroy: () => plot.then((ready) => ready.destroy()),
  };
}

/**
 * @param {HTMLElement} frame
 * @param {{ title: string }} labels
 * @returns {Figure}
 */
function imageIn(frame, { title }) {
  const image = frame.appendChild(element("img", { alt: title || "Image" }));
  image.onload = () => {
    const { naturalWidth, naturalHeight } = image;
    const zoom = Math.floor(Math.min((2 * IMAGE_SIZE) / naturalWidth, IMAGE_SIZE / naturalHeight));
    image.width = naturalWidth * Math.max(1, zoom);
  };
  const destroy = () => URL.revokeObjectURL(image.src);
  return {
    update({ png }) {
      destroy();
      image.src = URL.createObjectURL(new Blob([png], { type: "image/png" }));
    },
    destroy,
  };
}
