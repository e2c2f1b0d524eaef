// The form that chooses who answers.
import { byId } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { link, onFiles, onModelFolder } from "../train/controls.js";
import { isHubName, parseHubName } from "../train/hub-name.js";
import { Notices } from "../train/notices.js";
import { python } from "./backend.js";

/**
 * @typedef {import("../train/storage.js").Summary} Summary
 * @typedef {import("../train/backend.js").FileLink} FileLink
 */

/**
 * @typedef {object} Source a model, as chat_page.py loads it
 * @property {"hub" | "files" | "run" | "frozen"} kind "frozen" is a run without its adapters
 * @property {string} name
 * @property {string} label what its replies are signed with
 * @property {string} device
 * @property {string} [precision]
 * @property {string | null} [revision]
 * @property {FileLink[]} [files]
 * @property {string} [checkpoint]
 * @property {number} [updated] tells a run from the same run after more training
 */

const RUN = "run:";
// The figures are those of docs/quantization.md.
/** @type {Record<string, string>} */
const PRECISION_HINTS = {
  float32: "Nothing is rounded. SmolLM2-135M takes 538 MB of memory.",
  float16: "Half the memory of 32 bits.",
  bfloat16: "Half the memory of 32 bits. Coarser than float16, but large values cannot overflow.",
  int8: "SmolLM2-135M takes 151 MB, and is almost as good: its perplexity rises by 0.1% to 0.2%.",
  int4: "SmolLM2-135M takes 107 MB, but is clearly worse: its perplexity rises by 15% to 17%.",
};

/** Fires "change" when its choice does. */
export class Picker extends EventTarget {
  notices = new Notices(byId("model-notices"));

  /** @type {HTMLSelectElement} */
  #origin = byId("origin");
  /** @type {Summary[]} */
  #runs = [];
  #hasStorage = false;
  /** @type {Map<string, { name: string, files: FileLink[] }>} By the choice that they are for. */
  #chosenFiles = new Map();

  constructor() {
    super();
    this.#origin.onchange = () => {
      const run = this.#run?.name;
      history.replaceState(null, "", run ? `#run=${encodeURIComponent(run)}` : location.pathname);
      this.#update();
    };
    for (const id of ["hub-name", "checkpoint", "compare", "precision", "compute"]) {
      byId(id).addEventListener("input", () => this.#update());
    }
    onFiles("choose-model-files", "model-files", (files) => {
      this.#choose(files.length === 1 ? files[0].name : "Local files", files);
    });
    onModelFolder((name, files) => this.#choose(name, files));
    this.#update();
  }

  /** @param {import("../train/backend.js").Capabilities} capabilities */
  async connect({ adapter, storage_error: storageError }) {
    byId("compute").options[0].disabled = !adapter;
    if (!adapter) byId("compute").value = "cpu";
    this.#update();
    this.#hasStorage = !storageError;
    await this.refresh();
  }

  /** Lists the stored runs again. */
  async refresh() {
    if (!this.#hasStorage) return;
    const before = JSON.stringify(this.#runs);
    try {
      /** @type {Summary[]} */
      const runs = (await python.call("training_page:stored")).runs;
      // One that was deleted meanwhile may still be loaded, and must not turn into another model.
      const chosen = this.#run;
      if (chosen && !runs.some(({ name }) => name === chosen.name)) runs.push(chosen);
      this.#runs = runs;
    } catch (error) {
      return this.notices.fail(error);
    }
    // New options would close the list under a click that also gave the window its focus.
    if (JSON.stringify(this.#runs) === before) return;
    const { value } = this.#origin;
    byId("runs").replaceChildren(...this.#runs.map(({ name }) => new Option(name, RUN + name)));
    byId("runs").hidden = this.#runs.length === 0;
    this.#origin.value = value;
    this.#update();
  }

  /** Chooses the run that the address names, and returns whether there is one. */
  followAddress() {
    const name = new URLSearchParams(location.hash.slice(1)).get("run");
    if (name === null) return false;
    this.notices.clear();
    if (!this.#runs.some((run) => run.name === name)) {
      const message =
        `This browser has no run named “${name}”. A run stays in the browser that trained it; ` +
        "export it there, and import it on the training page here.";
      this.notices.show(message, { kind: "error", topic: "error" });
      return false;
    }
    this.#origin.value = RUN + name;
    this.#update();
    return true;
  }

  /** @returns {Source[]} The model, and perhaps its base. None while the form lacks something. */
  get sources() {
    try {
      return this.#read();
    } catch {
      return [];
    }
  }

  /** Whether there is a model to load. If not, the form says what it lacks. */
  check() {
    this.notices.clear();
    try {
      this.#read();
      return true;
    } catch (/** @type {any} */ { message }) {
      this.notices.show(message, { kind: "error", topic: "error" });
      if (this.#needsFiles) byId("choose-model-folder").focus();
      else byId(this.#origin.value === "hub" ? "hub-name" : "origin").focus();
      return false;
    }
  }

  get #run() {
    return this.#runs.find(({ name }) => RUN + name === this.#origin.value);
  }

  get #files() {
    return this.#chosenFiles.get(this.#origin.value);
  }

  /** Where the base of the chosen run comes from, if it is to answer too. */
  get #baseKind() {
    const settings = this.#run?.settings;
    if (!settings?.init || !byId("compare").checked) return undefined;
    if (settings.lora_rank) return "frozen";
    return isHubName(settings.init) ? "hub" : "files";
  }

  get #needsFiles() {
    return this.#origin.value === "files" || this.#baseKind === "files";
  }

  /** @returns {Source[]} */
  #read() {
    const device = byId("compute").value;
    if (this.#run) return this.#readRun(this.#run, device);
    const precision = byId("precision").value;
    const rounding = precision !== "float32" && precision;
    const choice = this.#origin.value;
    if (choice === "files") {
      if (!this.#files) throw new Error("Choose the model's folder, its files or its zip.");
      const label = format.list(this.#files.name, rounding);
      return [{ kind: "files", ...this.#files, label, device, precision }];
    }
    const { name, revision } = parseHubName(choice === "hub" ? byId("hub-name").value : choice);
    const label = format.list(withoutOwner(name), revision, rounding);
    return [{ kind: "hub", name, revision, label, device, precision }];
  }

  /** @param {Summary} run @param {string} device @returns {Source[]} */
  #readRun({ name, settings, error, updated }, device) {
    if (!settings) throw new Error(`The run cannot be read: ${error}.`);
    const checkpoint = byId("checkpoint").value;
    /** @type {Source} */
    const tuned = { kind: "run", name, label: name, device, checkpoint, updated };
    const kind = this.#baseKind;
    if (!kind) return [tuned];
    if (kind === "files" && !this.#files) {
      throw new Error(`Choose the files of ${settings.init}, or let the run answer alone.`);
    }
    const origin = (kind === "files" && this.#files) || { name: settings.init };
    const baseLabel = format.list(withoutOwner(origin.name), "base model");
    return [tuned, { kind, ...origin, label: baseLabel, device, precision: "float32" }];
  }

  /** @param {string} name @param {File[]} files */
  #choose(name, files) {
    this.#chosenFiles.set(this.#origin.value, { name, files: link(files) });
    this.notices.clear();
    this.#update();
  }

  #update() {
    const run = this.#run;
    byId("hub-field").hidden = this.#origin.value !== "hub";
    byId("files-field").hidden = !this.#needsFiles;
    byId("model-files-name").textContent = this.#describeFiles();
    byId("compare-field").hidden = !run?.settings?.init;
    byId("precision-field").hidden = Boolean(run);
    byId("precision-hint").textContent = run
      ? "A run answers with its weights as they were trained."
      : describePrecision(byId("precision").value, byId("compute").value);
    this.#offerCheckpoints(run);
    this.dispatchEvent(new Event("change"));
  }

  #describeFiles() {
    const { name, files } = this.#files ?? {};
    if (files) return files.length === 1 ? files[0].name : `${name}: ${files.length} files`;
    const base = this.#run?.settings?.init;
    return base
      ? `The run started from the files of ${base}, and has changed its copy. Choose them again.`
      : "config.json, the safetensors and the tokenizer.";
  }

  /** @param {Summary | undefined} run */
  #offerCheckpoints(run) {
    const select = byId("checkpoint");
    const hasChoice = run?.best_step != null && run.best_step !== run.step;
    byId("checkpoint-field").hidden = !hasChoice;
    if (!hasChoice) select.value = "last";
    select.options[0].text = `Latest, step ${format.count(run?.step ?? 0)}`;
    select.options[1].text = `Best, step ${format.count(run?.best_step ?? 0)}`;
  }
}

/** @param {string} precision @param {string} device */
function describePrecision(precision, device) {
  const isUnpacked = device === "cpu" && precision.startsWith("int");
  return PRECISION_HINTS[precision] + (isUnpacked ? " On the CPU it is also slower." : "");
}

/** @param {string} name */
const withoutOwner = (name) => name.replace(/^.*\/(?=.)/, "");
