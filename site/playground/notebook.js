// A notebook in the playground: its cells, their queue, and its draft.
import { download, element } from "../cell/dom.js";
import * as ipynb from "./ipynb.js";
import { NotebookCell } from "./notebook-cell.js";
import { say } from "./notices.js";
import * as programs from "./programs.js";
import * as shelf from "./shelf.js";

/** Fires "change" when its name or whether it is edited may have. */
export class Notebook extends EventTarget {
  #list = element("div");
  node = element("div", {}, this.#list);
  #runner;
  /** @type {Omit<shelf.Entry, "version">} What is stored, as far as this tab knows. */
  #stored;
  /** @type {ipynb.Document} */
  #document;
  #unchanged;
  /** @type {NotebookCell[]} */
  #cells = [];
  /** @type {NotebookCell[]} The running cell, and those that wait for it. */
  #queue = [];
  #count = 0;
  #isKeeping = false;
  #isDirty = false;
  #isDiscarded = false;
  #refresh = () => this.#cells.forEach((cell) => cell.refresh());

  /**
   * @param {string} name
   * @param {Omit<shelf.Entry, "version">} entry
   * @param {import("./runner.js").Runner} runner
   */
  constructor(name, entry, runner) {
    super();
    this.name = name;
    this.session = runner.session;
    this.#runner = runner;
    this.#stored = entry;
    this.#document = ipynb.parse(entry.original);
    this.#unchanged = this.#text;
    this.#show(entry.draft);
    const add = (/** @type {"code" | "markdown"} */ type, /** @type {string} */ text) =>
      element("button", { onclick: () => this.add(type, this.#cells.at(-1)) }, text);
    this.node.append(element("p", {}, add("code", "Add code"), " ", add("markdown", "Add text")));
    this.session.addEventListener("change", this.#refresh);
  }

  get hash() {
    return programs.hashForNotebook(this.name);
  }

  get isEdited() {
    return this.#isDirty || this.#stored.draft !== null;
  }

  get #text() {
    return ipynb.serialize(this.#document, this.#stored.original);
  }

  /** Runs every cell, starting with no variables. */
  run() {
    if (!this.#runner.running) this.#runner.owner = undefined;
    this.runCells(this.#cells.filter((cell) => cell.isCode));
  }

  /** Runs cells after those that are waiting, until one fails. @param {NotebookCell[]} cells */
  async runCells(cells) {
    if (this.#runner.running && this.#runner.running !== this) return this.#runner.sayBusy();
    this.#queue.push(...cells.filter((cell) => !this.#queue.includes(cell)));
    this.#refresh();
    await this.#runner.occupy(this, async (signal) => {
      while (this.#queue.length > 0 && !signal.aborted && (await this.#execute(this.#queue[0]))) {
        this.#queue.shift();
      }
      this.#queue = [];
      this.#refresh();
    });
  }

  /** Stops a cell, or takes it out of the queue. @param {NotebookCell} cell */
  cancel(cell) {
    if (this.#queue[0] === cell) this.#runner.stop();
    else this.#queue = this.#queue.filter((other) => other !== cell);
    this.#refresh();
  }

  /** Says what a cell is doing, if anything. @param {NotebookCell} cell */
  stateOf(cell) {
    if (this.#queue[0] !== cell) return this.#queue.includes(cell) ? "Waiting…" : "";
    return this.session.isReady ? this.session.activity : this.session.status;
  }

  /** @param {NotebookCell} cell */
  after(cell) {
    return this.#cells.slice(this.#cells.indexOf(cell) + 1).find((next) => next.isCode) ?? cell;
  }

  /** @param {"code" | "markdown"} type @param {NotebookCell} [above] */
  add(type, above) {
    this.#insert(ipynb.newCell(type), above ? this.#cells.indexOf(above) + 1 : 0).edit();
  }

  /** @param {NotebookCell} cell */
  remove(cell) {
    const index = this.#cells.indexOf(cell);
    this.cancel(cell);
    this.#cells.splice(index, 1);
    this.#document.cells.splice(index, 1);
    cell.destroy();
    this.#cells.at(Math.min(index, this.#cells.length - 1))?.focus();
    this.keep();
    say("The cell is removed.", "", () => this.#insert(cell.data, index).focus());
  }

  /** Brings the file back as it was opened, and returns what undoes that. */
  reset() {
    const replace = (/** @type {string | null} */ draft) => {
      this.#show(draft);
      this.keep();
    };
    const before = this.#text;
    replace(null);
    return () => replace(before);
  }

  /** Takes the notebook out of this browser, and returns what puts it back and gives its name. */
  async discard() {
    if (this.#runner.running === this) await this.#runner.stop();
    const draft = this.isEdited ? this.#text : null;
    this.#isDiscarded = true;
    await shelf.remove(this.name);
    return () => shelf.add(this.name, this.#stored.original, draft);
  }

  async save() {
    if (this.#queue.length > 0) await this.#record(this.#queue[0]);
    const file = new Blob([this.#text], { type: "application/x-ipynb+json" });
    download(URL.createObjectURL(file), this.name);
  }

  /** Stores the draft. Changes that come meanwhile are stored together afterwards. */
  async keep() {
    this.#isDirty = true;
    if (this.#isKeeping) return;
    this.#isKeeping = true;
    try {
      while (this.#isDirty && !this.#isDiscarded) {
        this.#isDirty = false;
        await this.#store();
      }
    } catch {
      this.#isDirty = true;
      say("This browser would not store your notebook. Use Save to keep it as a file.", "warning");
    }
    this.#isKeeping = false;
    this.dispatchEvent(new Event("change"));
  }

  /** Takes over what another tab has stored, unless this one has work of its own under way. */
  async follow() {
    const entry = await shelf.read(this.name);
    const isBusy = this.#isKeeping || this.#isDirty || this.#queue.length > 0;
    if (isBusy || entry?.original !== this.#stored.original) return;
    this.#stored = entry;
    this.#show(entry.draft);
    this.dispatchEvent(new Event("change"));
  }

  destroy() {
    this.session.removeEventListener("change", this.#refresh);
    for (const cell of this.#cells) cell.destroy();
  }

  async #store() {
    const { original } = this.#stored;
    const text = this.#text;
    const draft = text === this.#unchanged ? null : text;
    if (!(await shelf.write(this.name, this.#stored, draft))) {
      const wasShown = location.hash === this.hash;
      this.name = await shelf.add(this.name, original, text);
      if (wasShown) history.replaceState(null, "", this.hash);
      say(`Another tab changed this notebook, so your work goes on as ${this.name}.`, "warning");
      this.#stored = { original, draft: text };
    } else this.#stored = { original, draft };
  }

  /** Shows a draft, or the original. The cells that it leaves alone stay. @param {string | null} draft */
  #show(draft) {
    this.#document = ipynb.parse(draft ?? this.#stored.original);
    const spare = Map.groupBy(this.#cells, (cell) => JSON.stringify(cell.data));
    this.#cells = this.#document.cells.map(
      (data) => spare.get(JSON.stringify(data))?.shift() ?? new NotebookCell(data, this),
    );
    this.#document.cells = this.#cells.map((cell) => cell.data);
    for (const cell of [...spare.values()].flat()) {
      this.cancel(cell);
      cell.destroy();
    }
    this.#list.replaceChildren(...this.#cells.map((cell) => cell.node));
  }

  /** @param {ipynb.Cell} data @param {number} index */
  #insert(data, index) {
    const cell = new NotebookCell(data, this);
    this.#list.insertBefore(cell.node, this.#cells[index]?.node ?? null);
    this.#cells.splice(index, 0, cell);
    this.#document.cells.splice(index, 0, data);
    ipynb.mendIds(this.#document);
    this.keep();
    return cell;
  }

  /** @param {NotebookCell} cell @returns {Promise<boolean>} whether it ran to its end */
  async #execute(cell) {
    const { source } = cell;
    cell.markError();
    this.#refresh();
    const isFirst = this.#runner.owner !== this;
    const failure = await this.#runner.execute(cell.output, isFirst, async () => {
      if (this.#runner.owner !== this) {
        await this.session.call("start_notebook");
        this.#runner.owner = this;
        this.#count = 0;
      }
      cell.data.execution_count = this.#count += 1;
      return this.session.call(
        "run_in_notebook",
        source,
        `<cell ${this.#count}>`,
        cell.output.show,
      );
    });
    if (cell.source === source) cell.markError(failure?.line);
    await this.#record(cell);
    const mayFail = [cell.data.metadata.tags].flat().includes("raises-exception");
    return !failure || (mayFail && !failure.stopped);
  }

  /** @param {NotebookCell} cell */
  async #record({ data, output }) {
    data.outputs = await output.record();
    for (const each of data.outputs) {
      if ("execution_count" in each) each.execution_count = data.execution_count;
    }
    await this.keep();
  }
}
