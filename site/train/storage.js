// The runs and the downloaded models that this browser keeps.
import { byId, element } from "../cell/dom.js";
import { call, link } from "./backend.js";
import { ask, onFiles } from "./controls.js";
import { showExports } from "./export.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";

/**
 * @typedef {object} Summary one item of `RunStore.list`
 * @property {string} name
 * @property {number} size
 * @property {number} step
 * @property {number} steps
 * @property {import("./backend.js").Settings | null} settings
 * @property {number | null} best_step
 * @property {number | null} best_loss
 * @property {number} updated
 * @property {boolean} in_use
 * @property {string | null} error
 * @property {string | null} damage
 */

export class Storage {
  /** @type {Summary[]} */
  #runs = [];
  /** @type {{ name: string, size: number }[]} */
  #models = [];
  #isAvailable = false;
  #isStale = false;
  /** @type {Promise<void> | undefined} */
  #listing;
  #notices = new Notices(byId("storage-notices"));
  #session;

  /** @param {import("./session.js").Session} session */
  constructor(session) {
    this.#session = session;
    session.addEventListener("change", () => this.#draw());
    session.addEventListener("saved", () => this.refresh());
    // Another tab may have changed the runs meanwhile.
    addEventListener("focus", () => this.refresh());
    onFiles("import", "import-files", (files) => this.#import(files));
  }

  /** @param {string | null} problem why the browser offers no storage, if so */
  connect(problem) {
    this.#isAvailable = !problem;
    if (problem) {
      const message =
        "This browser gives the page no storage, as in some private windows. " +
        "A run lasts only as long as this tab: export its model before you leave.";
      this.#notices.show(message, { kind: "warning" });
    }
    return this.refresh();
  }

  /** @param {string} name */
  find(name) {
    return this.#runs.find((run) => run.name === name);
  }

  /** Reads the lists again. Requests that come meanwhile share one more reading. */
  refresh() {
    this.#isStale = true;
    return (this.#listing ??= this.#list().finally(() => (this.#listing = undefined)));
  }

  async #list() {
    while (this.#isStale && this.#isAvailable && this.#session.isReady) {
      this.#isStale = false;
      try {
        ({ runs: this.#runs, models: this.#models } = await call("stored"));
        const used = [...this.#runs, ...this.#models].reduce((sum, { size }) => sum + size, 0);
        byId("storage-status").textContent = used
          ? `${format.size(used)} in all. Clearing this site's data deletes it.`
          : "Runs are saved here as they train, and outlast the tab.";
        this.#draw();
      } catch (error) {
        this.#notices.fail(error);
      }
    }
  }

  #draw() {
    const session = this.#session;
    byId("import").disabled = !this.#isAvailable || !session.isReady;
    fill(
      byId("runs"),
      this.#runs.map((run) => this.#describeRun(run)),
    );
    fill(
      byId("models"),
      this.#models.map((model) => this.#describeModel(model)),
    );

    const last = this.#runs.find((run) => !run.error && !run.in_use && run.step < run.steps);
    const button = byId("last-run");
    button.hidden = !last || !session.isReady;
    if (!last) return;
    button.textContent = `Or go on with ${last.name}, from step ${format.count(last.step)}`;
    button.onclick = () => session.resume(last.name);
  }

  /** @param {Summary} run @returns {Row} */
  #describeRun(run) {
    const session = this.#session;
    const { name, error } = run;
    const isOpen = session.holds(name);
    const isElsewhere = run.in_use && !isOpen && !(session.isBusy && session.title === name);
    const isWritten = session.isBusy && session.title === name;
    const canOpen = session.isReady && !session.isBusy && !error;
    const detail = format.list(
      error
        ? `Unreadable: ${error}`
        : `Step ${format.count(run.step)} of ${format.count(run.steps)}`,
      run.best_loss !== null && `best loss ${format.loss(run.best_loss)}`,
      format.size(run.size),
      !error && format.ago(run.updated),
      run.damage,
      isElsewhere && "open in another tab",
    );
    const exportRun = () => showExports(name, run, isOpen ? session.run : undefined);
    return {
      name,
      detail,
      isOpen,
      actions: {
        Resume: canOpen && run.step < run.steps && (() => session.resume(name)),
        Open: canOpen && !isOpen && (() => session.resume(name, { trains: false })),
        Export: session.isReady && !error && !isWritten && exportRun,
        Delete: session.isReady && !isWritten && (() => this.#deleteRun(name)),
      },
    };
  }

  /** @param {{ name: string, size: number }} model @returns {Row} */
  #describeModel({ name, size }) {
    const { isReady, state } = this.#session;
    const remove = () => this.#change(() => call("delete_model", name));
    const actions = { Delete: isReady && state !== "opening" && remove };
    return { name, detail: `Downloaded model · ${format.size(size)}`, isOpen: false, actions };
  }

  /** @param {string} name */
  async #deleteRun(name) {
    const detail = "Its checkpoints cannot be brought back.";
    if (!(await ask({ question: `Delete ${name}?`, detail, accept: "Delete" }))) return;
    await this.#change(async () => {
      const { run } = this.#session;
      if (run?.isStored && run.name === name) await this.#session.close();
      await call("delete_run", name);
    });
    byId("import").focus();
  }

  /** @param {File[]} files */
  async #import(files) {
    const links = link(files);
    /** @type {import("./backend.js").Progress} */
    const show = (...report) => (byId("storage-status").textContent = format.progress(...report));
    await this.#change(async () => {
      this.#notices.show(`Imported as ${await call("import_run", links, show)}.`);
    });
    for (const { url } of links) URL.revokeObjectURL(url);
  }

  /** @param {() => Promise<unknown>} work */
  async #change(work) {
    this.#notices.clear();
    await work().catch((error) => this.#notices.fail(error));
    await this.refresh();
  }
}

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {string} detail
 * @property {boolean} isOpen
 * @property {Record<string, false | (() => unknown)>} actions by label; false is disabled
 */

/**
 * Updates a list in place, so that a save does not take a button from under the focus or a click.
 * @param {HTMLElement} list
 * @param {Row[]} rows
 */
function fill(list, rows) {
  const items = new Map([...list.querySelectorAll("li")].map((item) => [item.ariaLabel, item]));
  for (const [name, item] of items) {
    if (!rows.some((row) => row.name === name)) item.remove();
  }
  for (const [index, row] of rows.entries()) {
    const item = items.get(row.name) ?? createItem(row);
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
    item.ariaCurrent = String(row.isOpen);
    item.getElementsByTagName("p")[0].textContent = row.detail;
    for (const button of item.querySelectorAll("button")) {
      button.onclick = row.actions[button.textContent] || null;
      button.disabled = !button.onclick;
    }
  }
}

/** @param {Row} row */
function createItem({ name, actions }) {
  const buttons = Object.keys(actions).map((label) =>
    element("button", { className: "quiet" }, label),
  );
  return element(
    "li",
    { ariaLabel: name },
    element("div", {}, element("strong", {}, name), element("p", { className: "hint" })),
    element("div", { className: "actions" }, ...buttons),
  );
}
