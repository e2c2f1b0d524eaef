// The life of the open run: starting, stopping, resuming, and coming back from faults.
import { byId } from "../cell/dom.js";
import { keepingAwake } from "./awake.js";
import { call, noteStorageChange } from "./backend.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";
import { confirmFit } from "./platform.js";
import { askForLearningRate, askForMoreSteps, askToDiscard } from "./questions.js";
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
 * @property {"abandoned" | "diverged"} [ending] how it lost its model, if by Stop or by its loss
 */

/** @typedef {{ steps?: number, learning_rate?: number, salvage?: boolean }} Changes */

const STOP_PATIENCE_MILLISECONDS = 3000;

/** Fires "change" when its run or its state does, and "stuck" when Python must be restarted. */
export class Session extends EventTarget {
  /** @type {Run | undefined} */
  run;
  isReady = false;

  /** @type {"opening" | "training" | "stopping" | undefined} */
  #activity;
  #nextName = "";
  #isSavingBest = false;
  /** @type {number | undefined} */
  #stopTimer;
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
    if (!this.run.isLoaded && this.run.ending !== "abandoned") return "failed";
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
    if (!(await confirmFit(async () => (await call("form:estimate", plan)).footprint))) return;
    // Otherwise a browser that is short of space may delete the runs without asking.
    if (keep) navigator.storage.persist?.().catch(() => {});
    this.#setup.markUsed();
    await this.#open(plan.name, (progress) => call("run:start", plan, progress), {
      remedies: {
        StorageFullError: { label: "Train without saving", perform: () => this.start(false) },
      },
    });
  }

  /**
   * Opens a saved run at its last checkpoint.
   * @param {string} name
   * @param {Changes & { trains?: boolean }} [options]
   */
  async resume(name, { trains = true, ...changes } = {}) {
    if (this.holds(name) && changes.steps === undefined) {
      this.#reveal();
      if (trains && !this.isBusy) await this.#train();
      return;
    }
    if (trains && this.run?.name === name && this.run.ending === "diverged") {
      changes.learning_rate ??= await this.#askForRate(this.run);
      if (changes.learning_rate === undefined) return;
    }
    const { device } = this.#setup;
    const measure = () => call("run:footprint_of", name, device);
    if (!(await this.#mayReplace()) || !(await confirmFit(measure))) return;
    if (this.holds(name)) await this.close();
    const perform = () => this.resume(name, { trains, ...changes, salvage: true });
    await this.#open(name, (progress) => call("run:resume", name, device, changes, progress), {
      trains,
      remedies: { SalvageableError: { label: "Go on from the best model", perform } },
    });
  }

  /** Suggests the form's rate, if the user has lowered it there. @param {Run} run */
  async #askForRate({ settings: { learning_rate: failed } }) {
    const { fields } = this.#setup;
    const typed = fields.hasUnusedEdits && fields.read().learning_rate;
    const tenth = Number((failed / 10).toPrecision(3));
    const rate = await askForLearningRate(failed, typed && typed < failed ? typed : tenth);
    if (rate === typed) this.#setup.markUsed();
    return rate;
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
    await call("run:close");
    noteStorageChange(); // Other tabs may now have it.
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
    return !this.isBusy && (!this.#hasUnsavedSteps || askToDiscard());
  }

  /**
   * @param {string} name
   * @param {(progress: import("./backend.js").Progress) => Promise<any>} load
   * @param {object} options
   * @param {boolean} [options.trains]
   * @param {Record<string, import("./notices.js").Action>} options.remedies by the type of error
   */
  async #open(name, load, { trains = true, remedies }) {
    if (this.isBusy) return;
    this.#activity = "opening";
    this.#nextName = name;
    this.#notices.clear();
    this.#view.showProgress("Starting", 0, 0);
    this.#changed();
    this.#reveal();
    try {
      // The offer to resume is there while Python is still restarting.
      while (!this.isReady && this.#activity === "opening") {
        await new Promise((resolve) => this.addEventListener("change", resolve, { once: true }));
      }
      // Two models may not fit at once, but unsaved work stays until the new one is there.
      if (this.#activity === "opening" && !this.#hasUnsavedSteps) await this.close();
      if (this.#activity === "opening") this.#adopt(await load(this.#view.showProgress), name);
      trains &&= this.#activity === "opening";
    } catch (/** @type {any} */ error) {
      trains = false;
      this.#notices.fail(error, remedies[error.type]);
    }
    this.#nextName = "";
    noteStorageChange();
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
    if (this.#setup.fields.hasUnusedEdits) {
      this.#notices.show(
        "A run keeps its settings. Your changes in the form are for the next one.",
      );
    }
    const hear = (/** @type {any} */ event) => this.#hear(run, event);
    try {
      await keepingAwake(() => call("run:train", hear));
    } catch (/** @type {any} */ error) {
      run.isLoaded = false;
      if (error.type === "NonFiniteLossError") run.ending = "diverged";
      const action = { label: "Resume at a lower rate", perform: () => this.resume(run.name) };
      this.#notices.fail(error, run.ending === "diverged" && run.isStored ? action : undefined);
    }
    this.#rest();
    noteStorageChange();
  }

  /** @param {Run} run @param {any} event */
  #hear(run, event) {
    if (event.kind === "progress") run.step = event.step;
    if (event.kind === "notice") {
      this.#notices.show(event.message, { kind: "warning", topic: "saving" });
    }
    if (event.kind === "checkpoint") {
      run.savedStep = event.step;
      this.#notices.remove("saving");
    }
    // A best model is saved after its event, and so before the next one.
    if (event.kind === "checkpoint" || this.#isSavingBest) noteStorageChange();
    this.#isSavingBest = event.kind === "validation" && event.best;
    this.#view.update(event);
    this.#view.render(this);
  }

  // On the CPU, Python hears nothing until its step ends, which can take minutes.
  #stop() {
    if (this.#activity === "stopping") return;
    this.#activity = "stopping";
    this.#changed();
    if (!this.isReady) return;
    let isHeard = false;
    call("run:stop").then(
      () => (isHeard = true),
      (error) => this.#notices.fail(error),
    );
    this.#stopTimer = setTimeout(
      () => (isHeard || this.#hasUnsavedSteps ? this.#offerToAbandon() : this.#abandon()),
      STOP_PATIENCE_MILLISECONDS,
    );
  }

  #offerToAbandon() {
    const { run } = this;
    const loss = run?.isStored
      ? ` Stopping now goes back to the checkpoint at step ${format.count(run.savedStep)}.`
      : " Stopping now loses the run, which is not saved.";
    this.#notices.show(`The work under way has to end first.${run ? loss : ""}`, {
      topic: "stopping",
      action: { label: "Stop now", perform: () => this.#abandon() },
    });
  }

  #abandon() {
    const { run } = this;
    if (run?.isStored) {
      Object.assign(run, { isLoaded: false, ending: "abandoned", step: run.savedStep });
    } else {
      this.run = undefined;
      this.#view.clear();
    }
    this.#notices.show(
      "Python was restarted to cut its work short. A smaller model or batch takes quicker steps.",
    );
    this.dispatchEvent(new Event("stuck"));
  }

  async #goOn() {
    const { name, settings, step, isLoaded } = /** @type {Run} */ (this.run);
    if (this.state !== "finished") return isLoaded ? this.#train() : this.resume(name);
    const more = await askForMoreSteps(settings.steps);
    if (more !== undefined) await this.resume(name, { steps: step + more });
  }

  #rest() {
    const hadFocus = document.activeElement === byId("go-on");
    this.#activity = undefined;
    clearTimeout(this.#stopTimer);
    this.#notices.remove("stopping");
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
