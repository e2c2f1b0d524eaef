// How values travel between the page and Python: as JSON, with a tagged object for each thing that
// JSON lacks. Pyodide's own conversions turn null into `jsnull`, and copy the wrong bytes once the
// heap passes 2 GiB.

const TAG = "$webml";

/** @typedef {{ text: string, buffers: Uint8Array[] }} Encoded */

/**
 * @param {unknown} value
 * @param {Function[]} functions receives the functions found in the value
 * @returns {Encoded}
 */
export function encode(value, functions) {
  /** @type {Uint8Array[]} */
  const buffers = [];
  const text = JSON.stringify(value, (_, item) => {
    if (item instanceof ArrayBuffer) item = new Uint8Array(item);
    if (item instanceof DataView) item = bytesOf(item);
    if (item instanceof Uint8Array) return { [TAG]: "bytes", index: buffers.push(item) - 1 };
    if (ArrayBuffer.isView(item)) {
      const numbers = /** @type {Float32Array} */ (item);
      if (!numbers[Symbol.toStringTag].startsWith("Float")) return Array.from(numbers);
      // JSON would write a whole number as an integer.
      return { [TAG]: "floats", index: buffers.push(bytesOf(new Float64Array(numbers))) - 1 };
    }
    if (typeof item === "bigint") return { [TAG]: "integer", text: String(item) };
    if (typeof item === "function") return { [TAG]: "function", index: functions.push(item) - 1 };
    if (typeof item === "number" && !Number.isFinite(item)) {
      return { [TAG]: "number", text: String(item) };
    }
    if (item instanceof Blob || item instanceof Map || item instanceof Set) {
      throw new TypeError(
        `cannot send a ${item.constructor.name} to Python: send plain data or a Uint8Array`,
      );
    }
    return item;
  });
  return { text, buffers };
}

/** @param {ArrayBufferView} view */
const bytesOf = (view) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);

/**
 * @param {Encoded} encoded
 * @returns {any}
 */
export function decode({ text, buffers }) {
  return JSON.parse(text, (_, item) => {
    if (item?.[TAG] === "bytes") return buffers[item.index];
    if (item?.[TAG] === "number") return Number(item.text);
    return item;
  });
}
