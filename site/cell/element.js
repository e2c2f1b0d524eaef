// <webml-cell>: Python that a reader can edit and run. The cells of a page share one interpreter.
import { element } from "./dom.js";
import { Output } from "./output.js";
import { Session } from "./session.js";

const STYLE_SHEETS = ["../vendor/uplot.css", "cell.css"];

const session = new Session();
/** @type {Map<Cell, string>} The cells whose variables the interpreter holds, with the code that ran. */
const done = new Map();
session.addEventListener("reset", () => done.clear());
/** @type {Promise<unknown>} */
let queue = Promise.resolve();
/** @type {Cell | undefined} */
let running;

export class Cell extends HTMLElement {
  #original = "";
  #draft = "";
  /** @type {import("./editor.js").Editor | undefined} */
  #editor;
  /** @type {AbortController | undefined} Set from Run until the end of that run. */
  #request;
  #hasRun = false;

  #source = element("div", { className: "source" });
  #button = element("button", { className: "run" }, "Run");
  #reset = element("button", { className: "reset", hidden: true }, "Reset");
  #status = element("span", { className: "status", role: "status" });
  #notice = element("p", { className: "lack", hidden: true });
  #outputBox = element("div", { className: "output", role: "log", ariaLabel: "Output" });
  #output = new Output(this.#outputBox);

  /** The Python source, as it has been edited. */
  get code() {
    return this.#editor?.code ?? this.#draft;
  }

  set code(text) {
    this.#draft = text;
    if (this.#editor) this.#editor.code = text;
  }

  connectedCallback() {
    if (this.shadowRoot) return;
    // While the page is being parsed, an element is connected before it has its children.
    if (document.readyState === "loading") {
      document.addEventListener("DOMContentLoaded", () => this.connectedCallback());
      return;
    }
    this.#original = this.#draft ||= dedent(this.textContent);
    this.#render();
  }

  /**
   * Runs the cell after those that are waiting.
   * @returns {Promise<boolean>} whether it ran to its end
   */
  run() {
    const request = (this.#request = new AbortController());
    this.#refresh();
    const result = queue.then(() => this.#runWithEarlierCells(request.signal));
    queue = result.finally(() => {
      if (this.#request === request) this.#request = undefined;
      this.#refresh();
    });
    return result;
  }

  /** Stops the cell, or takes it out of the queue. */
  stop() {
    this.#request?.abort();
    if (running === this) session.stop();
  }

  /** @param {AbortSignal} signal */
  async #runWithEarlierCells(signal) {
    const cells = /** @type {Cell[]} */ ([...document.querySelectorAll(this.localName)]);
    const earlier = this.hasAttribute("continues") ? cells.slice(0, cells.indexOf(this)) : [];
    signal.onabort = () => running && running !== this && session.stop();
    try {
      for (const cell of [...earlier.filter((other) => !done.has(other)), this]) {
        if (signal.aborted) return false;
        if (await cell.#execute(`<cell ${cells.indexOf(cell) + 1}>`)) continue;
        if (cell !== this) {
          this.#output.clear();
          this.#output.note("This needs an earlier example, which did not finish.");
        }
        return false;
      }
      return true;
    } finally {
      signal.onabort = null;
      if (!signal.aborted && earlier.some((cell) => cell.#isStale)) {
        this.#output.note("An earlier example was edited after it ran. Run it to use your edit.");
      }
    }
  }

  /** @param {string} name */
  async #execute(name) {
    const { code } = this;
    running = this;
    this.#hasRun = true;
    this.#editor?.markError();
    this.#refresh();
    const failure = await session.run(this.#output, () =>
      session.call("run", code, name, this.#output.show),
    );
    running = undefined;
    if (!failure || done.has(this)) done.set(this, code);
    if (this.code === code) this.#editor?.markError(failure?.line);
    this.#refresh();
    return !failure;
  }

  async #render() {
    const root = this.attachShadow({ mode: "open" });
    const sheets = STYLE_SHEETS.map((path) => {
      const href = new URL(path, import.meta.url).href;
      return element("link", { rel: "stylesheet", href, crossOrigin: "anonymous" });
    });
    // Without its styles a cell is plain, but it runs.
    const loaded = sheets.map(
      (sheet) => new Promise((resolve) => (sheet.onload = sheet.onerror = resolve)),
    );
    // The plain text stays on show until the editor is there.
    const placeholder = element("slot");
    root.append(...sheets, placeholder);
    const [{ Editor }] = await Promise.all([import("./editor.js"), ...loaded]);

    const bar = element("div", { className: "bar" }, this.#button, this.#reset, this.#status);
    const parts = [this.#source, bar, this.#notice, this.#outputBox];
    placeholder.replaceWith(element("div", { className: "webml cell" }, ...parts));
    this.#editor = new Editor({
      parent: this.#source,
      code: this.#draft,
      session,
      onRun: () => this.#request || this.run(),
      onChange: () => this.#refresh(),
    });
    this.#button.title = "Shift+Enter";
    this.#button.onclick = () => (this.#isBusy ? this.stop() : this.run());
    this.#reset.onclick = () => (this.code = this.#original);
    session.addEventListener("change", () => this.#refresh());
    this.#refresh();
  }

  get #isBusy() {
    return Boolean(this.#request) || running === this;
  }

  get #isStale() {
    return !this.#isBusy && done.has(this) && done.get(this) !== this.code;
  }

  #refresh() {
    this.#button.textContent = this.#isBusy ? "Stop" : "Run";
    this.#reset.hidden = this.code === this.#original;
    const isShown = this.#isBusy || this.#hasRun;
    const isWorking = this.#isBusy && session.isReady;
    const activity = running === this ? session.activity : "Waiting for another example…";
    const atRest = this.#isStale ? "Edited since it ran" : isShown ? session.status : "";
    this.#status.textContent = isWorking ? activity : atRest;
    this.#outputBox.classList.toggle("stale", this.#isStale);
    this.#notice.textContent = session.notice;
    this.#notice.hidden = !(isShown && session.notice);
  }
}

/**
 * Removes the indentation that comes from the surrounding HTML.
 * @param {string} text
 */
function dedent(text) {
  const lines = text.trimEnd().split("\n");
  while (lines.length > 0 && !lines[0].trim()) lines.shift();
  const margin = Math.min(...lines.filter((line) => line.trim()).map((line) => line.search(/\S/)));
  return lines.map((line) => line.slice(margin)).join("\n");
}
