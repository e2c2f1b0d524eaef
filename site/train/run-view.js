// Draws the open run: its state, its figures, its curves and its samples.
import { byId } from "../cell/dom.js";
import { LossChart } from "./chart.js";
import * as format from "../shared/format.js";
import { Samples } from "./samples.js";

/**
 * @typedef {import("./session.js").Run} Run
 * @typedef {import("./session.js").Session} Session
 * @typedef {{ train: number[], validation: [number, number][], samples: [number, string][] }} History
 */

const TITLE = document.title;
const FIGURES = ["step", "training-loss", "validation-loss", "speed", "memory", "time-left"];
/** @type {Record<string, string>} */
const STATUSES = {
  none: "",
  opening: "Preparing",
  training: "Training",
  stopping: "Stopping",
  stopped: "Stopped",
  finished: "Finished",
  failed: "Interrupted",
};

/** @param {string} id @param {string} text */
function write(id, text) {
  // Writing the same text again would have a screen reader repeat it.
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * Returns where to chat with a saved run, if it has learned from conversations.
 * @param {{ name: string, kind: string | null, step: number }} run
 */
export const chatAddress = ({ name, kind, step }) =>
  kind === "conversations" && step > 0 ? `chat/#run=${encodeURIComponent(name)}` : "";

export class RunView {
  #chart = new LossChart();
  #samples = new Samples();

  clear() {
    for (const id of FIGURES) write(id, "–");
    this.#chart.reset(1);
    this.#samples.reset("", []);
    byId("samples").hidden = false;
  }

  /** @param {Run} run @param {History} history */
  load({ settings, kind }, history) {
    this.clear();
    this.#chart.reset(settings.steps);
    this.#addTraining(history.train);
    for (const [step, loss] of history.validation) this.#addValidation(step, loss);
    const gap = kind === "conversations" ? "\n" : "";
    this.#samples.reset(settings.sample_prompt + gap, history.samples);
    byId("samples").hidden = settings.sample_every === 0;
  }

  /** @param {any} event one of the trainer's */
  update(event) {
    if (event.kind === "validation") this.#addValidation(event.step, event.loss);
    if (event.kind === "sample") this.#samples.add(event.step, event.text);
    if (event.kind !== "progress") return;
    this.#addTraining(event.losses);
    write("speed", format.compact(event.tokens_per_second));
    write("memory", event.gpu_bytes ? format.memory(event.gpu_bytes) : "–");
    write("time-left", format.duration(event.seconds_remaining));
  }

  /** @type {import("./backend.js").Progress} */
  showProgress(label, done, total) {
    write("run-detail", format.progress(label, done, total));
    if (total) byId("run-progress").value = done / total;
    else byId("run-progress").removeAttribute("value");
  }

  /** @param {Session} session */
  render({ run, state, isBusy, isReady, title }) {
    byId("run").dataset.state = state;
    byId("welcome").hidden = state !== "none";
    write("run-name", title);
    // The first step waits for its kernels to compile, and for the first validation and sample.
    write("run-status", state === "training" && run?.step === 0 ? "Warming up" : STATUSES[state]);
    if (state !== "training") write("time-left", "–");
    if (state !== "opening") {
      write("run-detail", run ? describe(run) : "");
      byId("run-progress").value = run ? run.step / run.settings.steps : 0;
    }
    if (run) write("step", `${format.count(run.step)} / ${format.count(run.settings.steps)}`);
    const share = run && Math.floor((100 * run.step) / run.settings.steps);
    document.title = state === "training" ? `${share}% · ${title}` : TITLE;

    const canGoOn = run?.isStored || state === "stopped";
    const button = byId("go-on");
    button.hidden = !isBusy && !canGoOn;
    button.disabled = !isReady;
    // Unlike `disabled`, this leaves the keyboard's focus on the button.
    button.ariaDisabled = String(state === "stopping");
    write("go-on", isBusy ? "Stop" : state === "finished" ? "Train more" : "Resume");
    byId("export").hidden = !run || !(run.isStored || run.isLoaded);
    byId("export").disabled = isBusy || !isReady;
    const chat = run?.isStored && !isBusy && chatAddress({ ...run, step: run.savedStep });
    Object.assign(byId("chat"), { hidden: !chat, href: chat || "chat/" });
    byId("show-python").disabled = byId("train").disabled = !isReady;
    byId("train").disabled ||= isBusy;
  }

  /** @param {number[]} losses */
  #addTraining(losses) {
    this.#chart.addTraining(losses);
    const { smoothed } = this.#chart;
    if (smoothed !== undefined) write("training-loss", format.loss(smoothed));
  }

  /** @param {number} step @param {number} loss */
  #addValidation(step, loss) {
    this.#chart.addValidation(step, loss);
    write("validation-loss", format.loss(loss));
  }
}

/** @param {Run} run */
function describe({ settings, parameters, device, isStored, savedStep }) {
  return format.list(
    `${format.compact(parameters)} parameters`,
    settings.lora_rank && `LoRA rank ${settings.lora_rank}`,
    settings.precision,
    device === "cpu" && "on the CPU",
    isStored ? `saved at step ${format.count(savedStep)}` : "not saved",
  );
}
