// The form's inputs for `webml.training.Settings`. Python has the defaults and the last word.
import { byId, element } from "../cell/dom.js";
import { FIELDS } from "./form.js";

/**
 * @typedef {import("./backend.js").Settings} Settings
 * @typedef {import("./form.js").Field} Field
 * @typedef {{ field: Field, value: unknown }} Edit
 */

const BASIC = "Basic";

export class Fields {
  /** Whether there has been an edit since a run was last started from the form. */
  hasUnusedEdits = false;

  /** @type {Map<string, { field: Field, row: HTMLElement, control: any }>} */
  #rows = new Map();
  /** @type {Set<string>} */
  #edited = new Set();
  /** @type {Settings} */
  #defaults = {};

  constructor() {
    for (const [group, fields] of Map.groupBy(FIELDS, ({ group }) => group)) {
      const rows = this.#build(fields);
      if (group === BASIC) {
        byId("basic-fields").append(...rows);
      } else {
        const parts = [element("legend", {}, group), ...rows];
        byId("advanced-fields").append(element("fieldset", { className: "fields" }, ...parts));
      }
    }
  }

  /** @param {Field[]} fields */
  #build(fields) {
    return fields.map((field) => {
      const { name } = field;
      const options = Object.entries(field.choices ?? {}).map(
        ([value, text]) => new Option(text, value),
      );
      const control = field.choices
        ? element("select", { name }, ...options)
        : element("input", { name, ...field.input });
      control.addEventListener("input", () => {
        this.#edited.add(name);
        this.hasUnusedEdits = true;
        this.#mark();
      });
      const properties = { className: "field", title: field.meaning };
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
      if (!this.#edited.has(name)) show(control, defaults[name]);
    }
    this.#mark();
  }

  /**
   * Forgets the advanced edits, which suit only the recipe they were made to, or else all edits.
   * @returns {Edit[]} what they were, for `restore`
   */
  reset({ all = false } = {}) {
    const rows = [...this.#rows.values()].filter(
      ({ field }) => this.#edited.has(field.name) && (all || field.group !== BASIC),
    );
    for (const { field } of rows) this.#edited.delete(field.name);
    return rows.map(({ field, control }) => ({ field, value: valueOf(control) }));
  }

  /** Those of `edits` whose values are gone from the form. @param {Edit[]} edits */
  lost(edits) {
    const values = this.read();
    return edits.filter(({ field, value }) => values[field.name] !== value);
  }

  /** @param {Edit[]} edits */
  restore(edits) {
    for (const { field, value } of edits) {
      this.#edited.add(field.name);
      show(this.#rows.get(field.name)?.control, value);
    }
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
    for (const [name, { field, row, control }] of this.#rows) {
      const differs = !control.disabled && valueOf(control) !== this.#defaults[name];
      if (row.classList.toggle("changed", differs && field.group !== BASIC)) changed += 1;
    }
    byId("edit-count").textContent = changed ? `(${changed} changed)` : "";
  }
}

/** @param {HTMLInputElement} control @param {any} value */
function show(control, value) {
  if (control.type === "checkbox") control.checked = value;
  else control.value = value ?? "";
}

/** @param {HTMLInputElement} control */
export function valueOf(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.type === "select-one") return control.value || null;
  if (control.type !== "number") return control.value;
  return control.value === "" ? null : control.valueAsNumber;
}
