// The runs and the downloaded models that this browser keeps.
import { byId } from "../cell/dom.js";
import { call, noteStorageChange, storage } from "./backend.js";
import { ask, link, onFiles } from "./controls.js";
import { showExports } from "./export.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";
import { fill } from "./rows.js";
import { chatAddress } from "./run-view.js";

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
 * @property {string | null} kind what it trains on
 * @property {boolean} is_elsewhere whether another tab has it open
 * @property {string | null} error
 * @property {string | null} damage
 */

/**
 * @typedef {{ name: string, size: number, holds: keyof typeof HOLDINGS }} Download
 * @typedef {import("./rows.js").Row} Row
 */

const HOLDINGS = {
  model: "Downloaded model",
  part: "Partly downloaded; it goes on when the model is next used",
  files: "No weights, only files such as its tokenizer",
};

export class Storage {
  /** @type {Summary[]} */
  #runs = [];
  /** @type {Download[]} */
  #models = [];
  #isAvailable = false;
  #isStale = false;
  /** @type {Promise<void> | undefined} */
  #listing;
  #notices = new Notices(byId("storage-notices"));
  #session;
  #setup;

  /** @param {import("./session.js").Session} session @param {import("./setup.js").Setup} setup */
  constructor(session, setup) {
    this.#session = session;
    this.#setup = setup;
    const otherTabs = new BroadcastChannel("webml/storage");
    otherTabs.onmessage = () => this.refresh();
    session.addEventListener("change", () => this.#draw());
    storage.addEventListener("change", () => {
      otherTabs.postMessage(null);
      this.#draw();
      this.refresh();
    });
    // Other pages download models too, and a tab that closes says nothing.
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
        ({ runs: this.#runs, models: this.#models } = await call("page:stored"));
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
    this.#runs = this.#latestRuns;
    fill(
      byId("runs"),
      this.#runs.map((run) => this.#describeRun(run)),
    );
    fill(
      byId("models"),
      this.#models.map((model) => this.#describeModel(model)),
    );

    const last = this.#runs.find((run) => !run.error && !run.is_elsewhere && run.step < run.steps);
    const button = byId("last-run");
    button.hidden = !last || !session.isReady;
    if (!last) return;
    button.textContent = `Or go on with ${last.name}, from step ${format.count(last.step)}`;
    button.onclick = () => session.resume(last.name);
  }

  /**
   * Python's listing takes turns with the steps, so it lags, and may meet a file in mid-save. For
   * the open run, the page knows better.
   * @returns {Summary[]}
   */
  get #latestRuns() {
    const { run, isBusy } = this.#session;
    if (!run || !this.#session.holds(run.name)) return this.#runs;
    const { name, kind, settings, savedStep: step } = run;
    const known = { name, kind, settings, step, steps: settings.steps, is_elsewhere: false };
    const sound = { error: null, damage: null };
    const unlisted = { size: 0, best_step: null, best_loss: null, updated: Date.now() / 1000 };
    if (!this.find(name)) return [{ ...unlisted, ...known, ...sound }, ...this.#runs];
    return this.#runs.map((listed) =>
      listed.name === name ? { ...listed, ...known, ...(isBusy && sound) } : listed,
    );
  }

  /** @param {Summary} run @returns {Row} */
  #describeRun(run) {
    const session = this.#session;
    const { name, error } = run;
    const isOpen = session.holds(name);
    const isWritten = session.isBusy && session.title === name;
    const canOpen = session.isReady && !session.isBusy && !error;
    const detail = format.list(
      error
        ? `Unreadable: ${error}`
        : `Step ${format.count(run.step)} of ${format.count(run.steps)}`,
      run.best_loss !== null && `best loss ${format.loss(run.best_loss)}`,
      run.size && format.size(run.size),
      !error && format.ago(run.updated),
      run.damage,
      run.is_elsewhere && "open in another tab",
    );
    const exportRun = () => showExports(name, run, isOpen ? session.run : undefined);
    return {
      name,
      detail,
      isOpen,
      chat: chatAddress(run),
      actions: {
        Resume: canOpen && run.step < run.steps && (() => session.resume(name)),
        Open: canOpen && !isOpen && (() => session.resume(name, { trains: false })),
        Export: session.isReady && !error && !isWritten && exportRun,
        Delete: session.isReady && !isWritten && (() => this.#deleteRun(name)),
      },
    };
  }

  /** @param {Download} model @returns {Row} */
  #describeModel({ name, size, holds }) {
    const { isReady, state } = this.#session;
    const remove = () => this.#change(() => call("run:delete_model", name));
    const actions = { Delete: isReady && state !== "opening" && remove };
    return {
      name,
      detail: format.list(HOLDINGS[holds], format.size(size)),
      isOpen: false,
      actions,
    };
  }

  /** @param {string} name */
  async #deleteRun(name) {
    const detail = "Its checkpoints cannot be brought back.";
    if (!(await ask({ question: `Delete ${name}?`, detail, accept: "Delete" }))) return;
    await this.#change(async () => {
      const { run } = this.#session;
      if (run?.isStored && run.name === name) await this.#session.close();
      await call("run:delete_run", name);
    });
    byId("import").focus();
  }

  /** @param {File[]} files */
  async #import(files) {
    const links = link(files);
    /** @type {import("./backend.js").Progress} */
    const show = (...report) => (byId("storage-status").textContent = format.progress(...report));
    const perform = () => {
      this.#setup.startFrom(files);
      byId("origin").focus();
    };
    await this.#change(
      async () => this.#notices.show(`Imported as ${await call("run:import_run", links, show)}.`),
      { ModelNotRunError: { label: "Start from it", perform } },
    );
    for (const { url } of links) URL.revokeObjectURL(url);
  }

  /**
   * @param {() => Promise<unknown>} work
   * @param {Record<string, import("./notices.js").Action>} [remedies] by the type of error
   */
  async #change(work, remedies = {}) {
    this.#notices.clear();
    await work().catch((error) => this.#notices.fail(error, remedies[error.type]));
    noteStorageChange();
  }
}
