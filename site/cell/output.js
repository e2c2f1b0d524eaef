// What a cell prints and shows, in order.
import { BLOCKS } from "./blocks.js";
import { joined } from "./bundle.js";
import { element } from "./dom.js";
import { KEPT_CHARACTERS, print, settle } from "./terminal.js";

const KEPT_VALUES = 1000;
const DRAW_MILLISECONDS = 30;

/** @typedef {import("./blocks.js").Block & { id?: unknown }} Block */
/** @typedef {{ name?: string, message?: string, traceback: string }} Raised */

export class Output {
  #root;
  /** @type {Map<Element, Block>} */
  #blocks = new Map();
  /** @type {Map<Element, string>} The text of each printed block, with its ANSI codes. */
  #texts = new Map();
  /** @type {Set<HTMLElement>} The printed blocks that have more to show. */
  #pending = new Set();
  /** @type {Raised | undefined} */
  #raised;
  #isDrawScheduled = false;
  #isClearDue = false;
  #characters = 0;
  /** Whether the end is kept in view, which it is until the reader scrolls up. */
  #follows = true;
  // Pictures and plots get their height some time after they are added.
  #growth = new ResizeObserver(() => this.#follow());

  /** @param {HTMLElement} root */
  constructor(root) {
    this.#root = root;
    let lastTop = 0;
    root.addEventListener("scroll", () => {
      const { scrollHeight, scrollTop, clientHeight } = root;
      const isAtEnd = scrollHeight - scrollTop - clientHeight < 40;
      this.#follows = isAtEnd || (this.#follows && scrollTop >= lastTop);
      lastTop = scrollTop;
    });
  }

  clear() {
    for (const node of [...this.#root.children]) this.#remove(node);
    this.#characters = 0;
    this.#isClearDue = false;
    this.#follows = true;
  }

  /**
   * @param {string} text
   * @param {"stdout" | "stderr" | "error"} [kind]
   */
  write(text, kind = "stdout") {
    if (this.#isClearDue) this.clear();
    let block = /** @type {HTMLElement | null} */ (this.#root.lastElementChild);
    if (block?.className !== kind) block = this.#append(element("pre", { className: kind }));
    this.#texts.set(block, (this.#texts.get(block) ?? "") + text);
    this.#pending.add(block);
    this.#characters += text.length;
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    setTimeout(() => this.#draw(), DRAW_MILLISECONDS);
  }

  /** @param {Raised} raised */
  fail(raised) {
    this.#raised = raised;
    this.write(raised.traceback, "error");
  }

  /** @param {string} text a remark of the page's own */
  note(text) {
    this.#follows = true;
    this.#append(element("p", { className: "note" }, text));
  }

  /** Takes a message of webml.display. */
  show = (/** @type {any} */ message) => {
    const { kind, id, isUpdate = true } = message;
    if (kind === "clear") return message.wait ? void (this.#isClearDue = true) : this.clear();
    if (this.#isClearDue && kind !== "progress") this.clear();
    const mayExist = isUpdate && id !== undefined && id !== null;
    const shown = mayExist ? [...this.#blocks.values()].filter((each) => each.id === id) : [];
    if (kind === "progress" && !message.text)
      return shown.forEach(({ node }) => this.#remove(node));
    for (const block of shown.length > 0 ? shown : [this.#add(message)]) block.update(message);
  };

  /**
   * Lets the reader type a line. Ctrl+D gives an empty string, and `signal` gives null.
   * @param {AbortSignal} signal
   * @returns {Promise<string | null>}
   */
  async ask(signal) {
    const box = element("input", { ariaLabel: "Input", placeholder: "Type, then press Enter" });
    this.#follows = true;
    this.#append(box).focus();
    /** @type {string | null} */
    const line = await new Promise((resolve) => {
      signal.onabort = () => resolve(null);
      box.onkeydown = (event) => {
        const isEnd = event.ctrlKey && event.key === "d";
        if (!isEnd && (event.key !== "Enter" || event.isComposing)) return;
        event.preventDefault();
        resolve(isEnd ? "" : `${box.value}\n`);
      };
    });
    this.#remove(box);
    if (line) this.write(line);
    return line;
  }

  /** Returns what is shown, as the outputs of a notebook's cell. @returns {Promise<any[]>} */
  async record() {
    this.#draw();
    const records = [...this.#root.children].map((node) => {
      const text = this.#texts.get(node);
      if (text === undefined) return this.#blocks.get(node)?.record();
      if (node.className !== "error") return { output_type: "stream", name: node.className, text };
      const { name: ename = "Error", message: evalue = "" } = this.#raised ?? {};
      return { output_type: "error", ename, evalue, traceback: text.trimEnd().split("\n") };
    });
    return (await Promise.all(records)).filter(Boolean);
  }

  /** Shows the outputs that a notebook's cell has stored. @param {any[]} outputs */
  restore(outputs) {
    this.clear();
    this.#follows = false;
    for (const { output_type: type, name, text, traceback, data, metadata } of outputs) {
      if (type === "stream") this.write(joined(text), name === "stderr" ? name : "stdout");
      else if (type === "error") this.write(traceback.join("\n"), "error");
      else this.show({ kind: "bundle", data, metadata });
    }
  }

  /** @param {any} message */
  #add(message) {
    const block = { ...BLOCKS[message.kind](message), id: message.id };
    this.#blocks.set(this.#append(block.node), block);
    if (this.#blocks.size > KEPT_VALUES) {
      // A live plot stays, since only the page has its earlier points.
      const oldest = this.#root.querySelector(":scope > :is(.bundle, .progress)");
      if (oldest) this.#remove(oldest);
    }
    return block;
  }

  /** @template {HTMLElement} Node @param {Node} node */
  #append(node) {
    this.#growth.observe(node);
    return this.#root.appendChild(node);
  }

  /** @param {Element} node */
  #remove(node) {
    this.#blocks.get(node)?.destroy?.();
    this.#blocks.delete(node);
    this.#texts.delete(node);
    this.#pending.delete(/** @type {HTMLElement} */ (node));
    this.#growth.unobserve(node);
    node.remove();
  }

  #follow() {
    if (this.#follows) this.#root.scrollTop = this.#root.scrollHeight;
  }

  #draw() {
    this.#isDrawScheduled = false;
    for (const block of this.#pending) {
      const text = settle(this.#texts.get(block) ?? "");
      this.#texts.set(block, text);
      print(block, text);
    }
    this.#pending.clear();
    if (this.#characters > KEPT_CHARACTERS) this.#dropOldText();
  }

  /** A loop that alternates between the streams makes blocks without end. */
  #dropOldText() {
    this.#characters = 0;
    for (const [block, text] of [...this.#texts].reverse()) {
      if (this.#characters > KEPT_CHARACTERS) this.#remove(block);
      else this.#characters += Math.max(text.length, 100);
    }
  }
}
