// The form that plans a new run.
import { byId, element } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { link, onFiles, onModelFolder } from "./controls.js";
import { clearEstimate, showEstimate } from "./estimate.js";
import { hideExample, showExample } from "./example.js";
import { Fields } from "./fields.js";
import { SIZES } from "./form.js";
import { parseHubName } from "./hub-name.js";
import { Notices } from "./notices.js";
import { TextPicker } from "./text.js";

/**
 * @typedef {import("./backend.js").FileLink} FileLink
 * @typedef {import("./fields.js").Edit} Edit
 * @typedef {{ name: string, files: FileLink[] | null }} Origin a pretrained model
 * @typedef {object} Plan
 * @property {string} name
 * @property {import("./backend.js").Settings} settings
 * @property {string[]} text_names
 * @property {string | null} text_encoding
 * @property {string} kind what the files hold
 * @property {FileLink[] | null} files
 * @property {string} device
 * @property {boolean} keep whether to store checkpoints
 */

const ESTIMATE_DELAY_MILLISECONDS = 200;
/** @type {Record<string, string>} */
const METHOD_HINTS = {
  lora: "Trains small adapters beside frozen weights, in far less memory.",
  full: "Trains every weight.",
};
const CHAT_HINT = "To get an assistant, start from a model that can already chat, such as SmolLM2.";

/** Fires "change" when its plan does. */
export class Setup extends EventTarget {
  text = new TextPicker();
  fields = new Fields();

  #form = byId("setup");
  #notices = new Notices(byId("recipe-notices"));
  /** @type {import("./backend.js").Capabilities | undefined} */
  #capabilities;
  /** @type {Origin | undefined} */
  #localModel;
  #hubName = "";
  /** @type {Edit[]} What Undo would bring back. */
  #lost = [];
  #shownRecipe = "";
  /** @type {number | undefined} */
  #timer;

  constructor() {
    super();
    for (const [value, { label }] of Object.entries(SIZES)) {
      const radio = element("input", { type: "radio", name: "size", value });
      byId("sizes").append(element("label", {}, radio, label));
    }
    // Half a hub name is not worth a request, so that one waits for "change".
    this.#form.oninput = (/** @type {any} */ { target }) => {
      if (target.id !== "hub-name" && target.type !== "file") this.#update();
    };
    this.text.addEventListener("change", () => {
      hideExample();
      this.#update();
    });
    byId("hub-name").onchange = () => {
      this.#hubName = readHubField(byId("hub-name"));
      this.#update();
    };
    // The browser cannot point at an invalid input that is folded away.
    byId("advanced").addEventListener("invalid", () => (byId("advanced").open = true), true);
    byId("reset-settings").onclick = () => this.#update(this.fields.reset({ all: true }));
    onFiles("choose-model-files", "model-files", (files) => this.startFrom(files));
    onModelFolder((name, files) => this.#chooseModel(name, files));
    this.#update();
  }

  /** @param {import("./backend.js").Capabilities} capabilities */
  async connect(capabilities) {
    this.#capabilities = capabilities;
    this.#form.elements.size.value ||= capabilities.preset;
    byId("compute").options[0].disabled = !capabilities.adapter;
    if (!capabilities.adapter) byId("compute").value = "cpu";
    byId("keep").disabled = Boolean(capabilities.storage_error);
    if (capabilities.storage_error) byId("keep").checked = false;
    this.#update();
    await this.text.connect(capabilities.text_limit);
  }

  /** @returns {string} */
  get device() {
    return byId("compute").value;
  }

  /** @returns {Origin | undefined} The pretrained model that is chosen. */
  get origin() {
    const choice = byId("origin").value;
    if (choice === "files") return this.#localModel;
    const name = choice === "hub" ? this.#hubName : choice;
    return name && choice !== "scratch" ? { name, files: null } : undefined;
  }

  /** Chooses a model's files, or its zip. @param {File[]} files */
  startFrom(files) {
    const isArchive = files.length === 1 && /\.zip$/i.test(files[0].name);
    byId("origin").value = "files";
    this.#chooseModel(isArchive ? files[0].name : "local-model", files);
  }

  /** Whether there is a plan. If not, the form shows what it lacks. */
  check() {
    if (!this.#form.reportValidity()) return false;
    if (this.#isFromScratch || this.origin) return true;
    clearEstimate("Choose the files of the model to start from.");
    byId("choose-model-folder").focus();
    return false;
  }

  /** @returns {Plan} */
  get plan() {
    const { origin } = this;
    const { names } = this.text;
    const text = names[0]?.replace(/(?<=.)\.\w+$/, "") ?? "reference";
    const model = origin?.name.replace(/^.*\/|\.zip$/gi, "") ?? this.#recipe;
    return {
      name: `${text}-${model}${this.#recipe === "lora" ? "-lora" : ""}`,
      settings: { ...this.fields.read(), init: origin?.name ?? null },
      text_names: names,
      text_encoding: this.text.encoding,
      kind: this.text.kind,
      files: origin?.files ?? null,
      device: this.device,
      keep: byId("keep").checked,
    };
  }

  get #isFromScratch() {
    return byId("origin").value === "scratch";
  }

  /** @returns {string} */
  get #recipe() {
    return this.#form.elements[this.#isFromScratch ? "size" : "method"].value;
  }

  /** @param {string} name @param {File[]} files */
  #chooseModel(name, files) {
    this.#localModel = { name, files: link(files) };
    byId("model-files-name").textContent =
      files.length === 1 ? files[0].name : `${name}: ${files.length} files`;
    this.#update();
  }

  /** @param {Edit[]} [dropped] the edits that have just been reset */
  #update(dropped = []) {
    const choice = byId("origin").value;
    byId("hub-field").hidden = byId("hub-name").disabled = choice !== "hub";
    byId("files-field").hidden = choice !== "files";
    byId("size-field").hidden = !this.#isFromScratch;
    byId("method-field").hidden = this.#isFromScratch;
    const isChat = this.text.kind === "conversations";
    const hint = SIZES[this.#recipe]?.hint ?? METHOD_HINTS[this.#recipe] ?? "";
    byId("recipe-hint").textContent = isChat && this.#isFromScratch ? CHAT_HINT : hint;
    if (this.#shownRecipe && this.#recipe !== this.#shownRecipe) dropped = this.fields.reset();
    this.#shownRecipe = this.#recipe;
    if (!this.#capabilities) return;

    const recipes = this.#capabilities[isChat ? "chat_recipes" : "recipes"];
    this.fields.fill(recipes[this.device][this.#recipe]);
    this.#announce(this.fields.lost(dropped));
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#estimate(), ESTIMATE_DELAY_MILLISECONDS);
    this.dispatchEvent(new Event("change"));
  }

  /** @param {Edit[]} lost */
  #announce(lost) {
    if (lost.length === 0) return;
    // Looking through the sizes must not bury what was typed before the first of them.
    const earlier = this.#lost.filter(({ field }) => !lost.some((edit) => edit.field === field));
    const edits = (this.#lost = [...earlier, ...lost]);
    const perform = () => {
      this.#lost = [];
      this.fields.restore(edits);
      this.#update();
    };
    const labels = format.series(edits.map(({ field }) => field.label));
    this.#notices.show(`Your ${labels} ${edits.length > 1 ? "were" : "was"} reset.`, {
      topic: "reset",
      action: { label: "Undo", perform },
    });
  }

  /** Notes that a run is made from the form as it is. */
  markUsed() {
    this.fields.hasUnusedEdits = false;
    this.#lost = [];
    this.#notices.clear();
  }

  #estimate() {
    const hub = byId("hub-name");
    const problem = (hub.value && hub.validationMessage) || this.fields.problem;
    const hasPlan = !problem && (this.#isFromScratch || this.origin);
    if (hasPlan) showEstimate(this.plan);
    else clearEstimate(problem);
    if (hasPlan && this.text.kind !== "text") showExample(this.plan);
    else hideExample();
  }
}

/**
 * Returns the model's name, which takes the place of a pasted address, or marks the field invalid.
 * @param {HTMLInputElement} field
 */
function readHubField(field) {
  try {
    const { name, revision } = parseHubName(field.value);
    if (revision !== null) {
      throw new Error(
        `A run starts from a model's main branch, and this address is of ${revision}. ` +
          "Download its files, and use Local files.",
      );
    }
    field.setCustomValidity("");
    return (field.value = name);
  } catch (/** @type {any} */ error) {
    field.setCustomValidity(error.message);
    return "";
  }
}
