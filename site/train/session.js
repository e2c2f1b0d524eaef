// The life of the open run: starting, stopping, resuming, and coming back from faults.
import { byId, element } from "../cell/dom.js";
import { keepingAwake } from "./awake.js";
import { call } from "./backend.js";
import { ask } from "./controls.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";
import { RunView } from "./run-view.js";

/**
 * @typedef {object} Run
 * @property {string} name
 * @property {import("./backend.js").Settings} settings
 * @property {string} device
 * @property {string} kind what it trains on
 * @property {number} parameters
 * @property {number} step
 * @property {number} savedStep
 * @property {boolean} isStored whether it has checkpoints
 * @property {boolean} isLoaded whether Python has its model, which a fault takes away
 */

/** Fires "change" when its run or its state does, and "saved" when the storage has changed. */
export class Session extends EventTarget {
  /** @type {Run | undefined} */
  run;
  isReady = false;

  /** @type {"opening" | "training" | "stopping" | undefined} */
  #activity;
  #nextName = "";
  #view = new RunView();
  #notices = new Notices(byId("run-notices"));
  #setup;

  /** @param {import("./setup.js").Setup} setup */
  constructor(setup) {
    super();
    this.#setup = setup;
    byId("go-on").onclick = () => (this.isBusy ? this.#stop() : this.#goOn());
    addEventListener("beforeunload", (event) => {
      if (this.#hasUnsavedSteps) event.preventDefault();
    });
  }

  get isBusy() {
    return this.#activity !== undefined;
  }

  get state() {
    if (this.#activity) return this.#activity;
    if (!this.run) return "none";
    if (!this.run.isLoaded) return "failed";
    return this.run.step < this.run.settings.steps ? "stopped" : "finished";
  }

  get title() {
    return this.#nextName || this.run?.name || "No run yet";
  }

  /** @param {boolean} isReady whether Python takes calls */
  setReady(isReady) {
    this.isReady = isReady;
    this.#changed();
  }

  /** Starts a new run, as the form describes it. */
  async start(keep = byId("keep").checked) {
    await this.#setup.text.settled;
    if (!this.#setup.check() || !(await this.#mayReplace())) return;
    const plan = { ...this.#setup.plan, keep };
    // Otherwise a browser that is short of space may delete the runs without asking.
    if (keep) navigator.storage.persist?.().catch(() => {});
    await this.#open(plan.name, (progress) => call("start", plan, progress), {
      remedy: ({ message }) =>
        /storage .* is full/.test(message)
          ? { label: "Train without saving", perform: () => this.start(false) }
          : undefined,
    });
  }

  /**
   * Opens a saved run at its last checkpoint.
   * @param {string} name
   * @param {{ trains?: boolean, steps?: number | null, salvage?: boolean }} [options]
   */
  async resume(name, { trains = true, steps = null, salvage = false } = {}) {
    if (this.holds(name) && steps === null) {
      this.#reveal();
      if (trains && !this.isBusy) await this.#train();
    } else if (await this.#mayReplace()) {
      if (this.holds(name)) await this.close();
      const { device } = this.#setup;
      const perform = () => this.resume(name, { trains, steps, salvage: true });
      await this.#open(name, (progress) => call("resume", name, device, steps, salvage, progress), {
        trains,
        remedy: ({ type }) =>
          type === "SalvageableError" ? { label: "Go on from the best model", perform } : undefined,
      });
    }
  }

  /** Whether Python has this saved run open. @param {string} name */
  holds(name) {
    return Boolean(this.run?.isLoaded && this.run.isStored && this.run.name === name);
  }

  async close() {
    this.run = undefined;
    this.#view.clear();
    this.#notices.clear();
    this.#changed();
    await call("close");
  }

  /** Reports that the model is gone, and offers the way back. @param {string} cause */
  lose(cause) {
    const { run } = this;
    if (run) run.isLoaded = false;
    let action;
    if (run?.isStored) {
      cause += ` The checkpoint at step ${format.count(run.savedStep)} is safe.`;
      action = { label: "Resume from the checkpoint", perform: () => this.resume(run.name) };
    } else if (run) cause += " This run was not saved, so its model is gone.";
    this.#notices.show(cause, { kind: "error", topic: "error", action });
    this.#changed();
  }

  get #hasUnsavedSteps() {
    return Boolean(this.run?.isLoaded && this.run.step > this.run.savedStep);
  }

  async #mayReplace() {
    if (this.isBusy) return false;
    if (!this.#hasUnsavedSteps) return true;
    return ask({
      question: "Discard the open run's unsaved steps?",
      detail: "To keep its model, cancel and export it first.",
      accept: "Discard",
    });
  }

  /**
   * @param {string} name
   * @param {(progress: import("./backend.js").Progress) => Promise<any>} load
   * @param {object} options
   * @param {boolean} [options.trains]
   * @param {(error: any) => import("./notices.js").Action | undefined} options.remedy
   */
  async #open(name, load, { trains = true, remedy }) {
    if (this.isBusy) return;
    this.#activity = "opening";
    this.#nextName = name;
    this.#notices.clear();
    this.#view.showProgress("Starting", 0, 0);
    this.#changed();
    this.#reveal();
    try {
      // The offer to resume is there while Python is still restarting.
      while (!this.isReady) {
        await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
      }
      // Two models may not fit at once, but unsaved work stays until the new one is there.
      if (!this.#hasUnsavedSteps) await this.close();
      this.#adopt(await load(this.#view.showProgress), name);
      trains &&= this.#activity === "opening";
    } catch (/** @type {any} */ error) {
      trains = false;
      this.#notices.fail(error, remedy(error));
    }
    this.#nextName = "";
    this.dispatchEvent(new Event("saved"));
    await (trains ? this.#train() : this.#rest());
  }

  /** @param {any} opened Python's description of a run @param {string} name */
  #adopt({ name: storedName, history, notices, ...facts }, name) {
    const step = history.train.length;
    const isStored = storedName !== null;
    name = storedName ?? name;
    /** @type {Run} */
    const run = { ...facts, name, step, savedStep: step, isStored, isLoaded: true };
    this.run = run;
    this.#view.load(run, history);
    for (const notice of notices) this.#notices.show(notice);
  }

  async #train() {
    const run = /** @type {Run} */ (this.run);
    this.#activity = "training";
    this.#changed();
    try {
      await keepingAwake(() => call("train", (/** @type {any} */ event) => this.#hear(run, event)));
    } catch (error) {
      run.isLoaded = false;
      this.#notices.fail(error);
    }
    this.#rest();
    this.dispatchEvent(new Event("saved"));
  }

  /** @param {Run} run @param {any} event */
  #hear(run, event) {
    if (event.kind === "progress") run.step = event.step;
    if (event.kind === "notice") {
      const message = event.message.replace(/\[Errno \d+\] /, "");
      this.#notices.show(message, { kind: "warning", topic: "saving" });
    }
    if (event.kind === "checkpoint") {
      run.savedStep = event.step;
      this.#notices.remove("saving");
      this.dispatchEvent(new Event("saved"));
    }
    this.#view.update(event);
    this.#view.render(this);
  }

  #stop() {
    this.#activity = "stopping";
    this.#changed();
    call("stop").catch((error) => this.#notices.fail(error));
  }

  async #goOn() {
    const { name, settings, step } = /** @type {Run} */ (this.run);
    if (this.state === "stopped") return this.#train();
    if (this.state === "failed") return this.resume(name);
    const more = element("input", { type: "number", min: "1", required: true });
    more.value = settings.steps;
    const agrees = await ask({
      question: "Train more",
      detail: "The schedule stretches to the new end, so the learning rate rises again at first.",
      field: element("label", { className: "field" }, element("span", {}, "More steps"), more),
      accept: "Go on",
    });
    if (agrees) await this.resume(name, { steps: step + more.valueAsNumber });
  }

  #rest() {
    const hadFocus = document.activeElement === byId("go-on");
    this.#activity = undefined;
    this.#changed();
    if (hadFocus && byId("go-on").hidden) byId("train").focus({ preventScroll: true });
  }

  #reveal() {
    byId("go-on").focus({ preventScroll: true });
    const { top } = byId("run").getBoundingClientRect();
    if (top < 0 || top > innerHeight / 2) byId("run").scrollIntoView();
  }

  #changed() {
    this.#view.render(this);
    this.dispatchEvent(new Event("change"));
  }
}
