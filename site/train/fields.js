// The form's inputs for `webml.training.Settings`. Python has the defaults and the last word.
import { byId, element } from "../cell/dom.js";

/**
 * @typedef {import("./backend.js").Settings} Settings
 * @typedef {object} Field
 * @property {string} label
 * @property {Partial<HTMLInputElement>} [input]
 * @property {Record<string, string>} [choices] labels by value
 * @property {string} [help]
 * @property {"scratch" | "lora"} [only]
 */

const POSITIVE = { type: "number", min: "1", required: true };
const COUNT = { ...POSITIVE, min: "0" };
const AMOUNT = { ...COUNT, step: "any" };
const FRACTION = { ...AMOUNT, max: "0.999999" };
const NEVER = "In steps; 0 is never";

/** @type {Record<string, Field>} */
const BASIC = {
  steps: { label: "Steps", input: POSITIVE },
  precision: {
    label: "Precision",
    choices: { float32: "float32", float16: "float16, mixed" },
    help: "float16 takes less memory, and is faster on tensor cores; trained weights stay float32",
  },
  sample_prompt: {
    label: "Prompt",
    input: { type: "text", placeholder: "For the samples" },
    help: "Every sample during the run goes on from this",
  },
};

/** @type {Record<string, Record<string, Field>>} */
const ADVANCED = {
  Shape: {
    n_layer: { label: "Layers", input: POSITIVE, only: "scratch" },
    n_head: { label: "Heads", input: POSITIVE, only: "scratch" },
    n_embd: { label: "Width", input: POSITIVE, only: "scratch" },
    tokenizer: {
      label: "Tokenizer",
      choices: { char: "Characters", bpe: "GPT-2's BPE" },
      only: "scratch",
    },
    lora_rank: { label: "LoRA rank", input: POSITIVE, only: "lora" },
    context: { label: "Context", input: POSITIVE, help: "Tokens in one sequence" },
    dropout: { label: "Dropout", input: FRACTION },
  },
  Memory: {
    batch_size: { label: "Batch size", input: POSITIVE, help: "Sequences in one step" },
    micro_batch_size: {
      label: "Micro-batch",
      input: { ...POSITIVE, required: false, placeholder: "Whole batch" },
      help: "Sequences in memory at once; a step still learns from the whole batch",
    },
    activation_checkpointing: {
      label: "Activation checkpointing",
      input: { type: "checkbox" },
      help: "Computes each block twice, to keep less in memory",
    },
  },
  Optimizer: {
    learning_rate: { label: "Learning rate", input: AMOUNT },
    warmup_steps: { label: "Warm-up steps", input: COUNT },
    final_learning_rate_ratio: {
      label: "Final rate ratio",
      input: AMOUNT,
      help: "The cosine ends at this share of the learning rate",
    },
    weight_decay: { label: "Weight decay", input: AMOUNT },
    beta1: { label: "Beta 1", input: FRACTION },
    beta2: { label: "Beta 2", input: FRACTION },
    clip_norm: { label: "Gradient clip", input: AMOUNT, help: "The largest norm; 0 is off" },
    seed: { label: "Seed", input: { ...COUNT, max: String(Number.MAX_SAFE_INTEGER) } },
  },
  Monitoring: {
    validate_every: { label: "Validate every", input: COUNT, help: NEVER },
    validation_tokens: { label: "Validation tokens", input: COUNT },
    sample_every: { label: "Sample every", input: COUNT, help: NEVER },
    sample_tokens: { label: "Sample tokens", input: COUNT },
    checkpoint_seconds: { label: "Seconds between saves", input: AMOUNT },
  },
};

export class Fields {
  /** @type {Map<string, { field: Field, row: HTMLElement, control: any }>} */
  #rows = new Map();
  /** @type {Set<string>} */
  #edited = new Set();
  /** @type {Settings} */
  #defaults = {};

  constructor() {
    byId("basic-fields").append(...this.#build(BASIC));
    for (const [title, fields] of Object.entries(ADVANCED)) {
      const parts = [element("legend", {}, title), ...this.#build(fields)];
      byId("advanced-fields").append(element("fieldset", { className: "fields" }, ...parts));
    }
  }

  /** @param {Record<string, Field>} fields */
  #build(fields) {
    return Object.entries(fields).map(([name, field]) => {
      const options = Object.entries(field.choices ?? {}).map(
        ([value, text]) => new Option(text, value),
      );
      const control = field.choices
        ? element("select", { name }, ...options)
        : element("input", { name, ...field.input });
      control.addEventListener("input", () => {
        this.#edited.add(name);
        this.#mark();
      });
      const properties = { className: "field", title: field.help ?? "" };
      const row = element("label", properties, element("span", {}, field.label), control);
      this.#rows.set(name, { field, row, control });
      return row;
    });
  }

  /** Shows a recipe, but for what the user has edited. @param {Settings} defaults */
  fill(defaults) {
    this.#defaults = defaults;
    const applies = { scratch: defaults.init === null, lora: defaults.lora_rank > 0 };
    for (const [name, { field, row, control }] of this.#rows) {
      // A disabled control takes no part in the form's validation.
      row.hidden = control.disabled = field.only ? !applies[field.only] : false;
      if (this.#edited.has(name)) continue;
      if (control.type === "checkbox") control.checked = defaults[name];
      else control.value = defaults[name] ?? "";
    }
    this.#mark();
  }

  /** Forgets the edits, which suit only the recipe they were made to. Two of them suit any. */
  reset() {
    this.#edited = this.#edited.intersection(new Set(["precision", "sample_prompt"]));
  }

  /** @returns {Settings} */
  read() {
    const rows = [...this.#rows].filter(([, { control }]) => !control.disabled);
    const values = rows.map(([name, { control }]) => [name, valueOf(control)]);
    return { ...this.#defaults, ...Object.fromEntries(values) };
  }

  /** Says what is wrong with the first input that the browser finds invalid, if any. */
  get problem() {
    const row = [...this.#rows.values()].find(({ control }) => control.validationMessage);
    return row && `${row.field.label}: ${row.control.validationMessage}`;
  }

  #mark() {
    let changed = 0;
    for (const [name, { row, control }] of this.#rows) {
      const differs = !control.disabled && valueOf(control) !== this.#defaults[name];
      if (row.classList.toggle("changed", differs && !(name in BASIC))) changed += 1;
    }
    byId("edit-count").textContent = changed ? `(${changed} changed)` : "";
  }
}

/** @param {HTMLInputElement} control */
export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type !== "number") return control.value;
  return control.value === "" ? null : control.valueAsNumber;
}
