// Jupyter's file format 4. A notebook stays the object that its file holds, so that whatever the
// page does not know about is saved as it came.
import { joined } from "../cell/bundle.js";

const FIRST_MINOR_WITH_IDS = 5;
/** The fields of each kind of output, with their defaults. */
const OUTPUTS = /** @type {Record<string, object>} */ ({
  stream: { name: "stdout", text: "" },
  display_data: { data: {}, metadata: {} },
  execute_result: { data: {}, execution_count: null, metadata: {} },
  error: { ename: "", evalue: "", traceback: [] },
});

/**
 * @typedef {object} Cell
 * @property {string} cell_type
 * @property {string} [id]
 * @property {{ tags?: string[] }} metadata
 * @property {string | string[]} source
 * @property {Record<string, object>} [attachments]
 * @property {any[]} [outputs]
 * @property {number | null} [execution_count]
 */
/** @typedef {{ cells: Cell[], metadata: any, nbformat: number, nbformat_minor: number }} Document */

export class NotebookError extends Error {}

/** @param {any} value */
const isObject = (value) => value?.constructor === Object;

/** @param {string} text */
export const toLines = (text) => text.match(/[^\n]*\n|[^\n]+/g) ?? [];

/**
 * Reads a notebook, and mends what would keep Jupyter from accepting it.
 * @param {string} text
 * @returns {Document}
 */
export function parse(text) {
  let notebook;
  try {
    notebook = JSON.parse(text, keepSpelling);
  } catch {
    throw new NotebookError("is not a notebook, or is cut short");
  }
  if (notebook?.worksheets) throw new NotebookError("has an old format: save it again in Jupyter");
  if (!Array.isArray(notebook?.cells) || !notebook.cells.every(isObject)) {
    throw new NotebookError("is not a notebook in Jupyter's format 4");
  }
  if (!isObject(notebook.metadata)) notebook.metadata = {};
  const { kernelspec, language_info: information } = notebook.metadata;
  const language = String(kernelspec?.language ?? information?.name ?? "python");
  if (!/^python/i.test(language)) throw new NotebookError(`is in ${language}, not in Python`);
  if (isObject(kernelspec)) kernelspec.display_name ??= kernelspec.name ??= "python3";

  notebook.nbformat = 4;
  notebook.nbformat_minor ??= 0;
  notebook.cells.forEach(mendCell);
  mendIds(notebook);
  return notebook;
}

/**
 * JavaScript would write 1.0 as 1, and round a long integer.
 * @param {string} _
 * @param {unknown} value
 * @param {{ source?: string }} [context]
 */
function keepSpelling(_, value, { source } = {}) {
  const wouldChange = typeof value === "number" && source && source !== String(value);
  return wouldChange ? /** @type {any} */ (JSON).rawJSON(source) : value;
}

/** @param {Cell} cell */
function mendCell(cell) {
  cell.cell_type ??= "raw";
  cell.metadata ??= {};
  cell.source ??= [];
  if (cell.cell_type !== "code") {
    delete cell.outputs;
    delete cell.execution_count;
    return;
  }
  cell.execution_count ??= null;
  const outputs = Array.isArray(cell.outputs) ? cell.outputs : [];
  cell.outputs = outputs.filter((output) => Object.hasOwn(OUTPUTS, output?.output_type));
  for (const output of cell.outputs) {
    const fields = OUTPUTS[output.output_type];
    for (const name of Object.keys(output)) {
      if (name !== "output_type" && !(name in fields)) delete output[name];
    }
    for (const [name, value] of Object.entries(fields)) {
      if (isObject(value) && !isObject(output[name])) output[name] = {};
      output[name] ??= value;
    }
    if (output.traceback) output.traceback = [output.traceback].flat();
  }
}

/** From one minor version on, each cell has an id of its own. Before it, none may. @param {Document} notebook */
export function mendIds(notebook) {
  if (notebook.cells.some((cell) => "id" in cell)) {
    notebook.nbformat_minor = Math.max(notebook.nbformat_minor, FIRST_MINOR_WITH_IDS);
  }
  if (notebook.nbformat_minor < FIRST_MINOR_WITH_IDS) return;
  const taken = new Set();
  for (const [index, cell] of notebook.cells.entries()) {
    const isValid = typeof cell.id === "string" && /^[\w-]{1,64}$/.test(cell.id);
    if (!isValid || taken.has(cell.id)) {
      let number = index;
      while (notebook.cells.some(({ id }) => id === `cell-${number}`)) number += 1;
      cell.id = `cell-${number}`;
    }
    taken.add(cell.id);
  }
}

/** @param {"code" | "markdown"} type @returns {Cell} */
export function newCell(type) {
  const results = type === "code" ? { execution_count: null, outputs: [] } : {};
  return { cell_type: type, metadata: {}, source: [], ...results };
}

/** @param {Cell} cell */
export const sourceOf = (cell) => joined(cell.source).replace(/\r\n?/g, "\n");

/**
 * Writes a notebook with the indentation and the line ends of the file that it came from.
 * @param {Document} notebook
 * @param {string} original
 */
export function serialize(notebook, original) {
  const [, newline = "\n", indent = " "] = original.match(/^\s*\{(\r?\n)([ \t]*)/) ?? [];
  const text = JSON.stringify(notebook, null, indent) + (original.endsWith("\n") ? "\n" : "");
  return text.replaceAll("\n", newline);
}
