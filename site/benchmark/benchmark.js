// Runs the workloads of webml/_benchmark/page.py one at a time, and shows them as a table.
import { byId, element } from "../cell/dom.js";
import { Python, PythonError, TerminatedError } from "../js_bridge/host.js";
import * as format from "../shared/format.js";
import { phoneWarning } from "../train/platform.js";

/**
 * @typedef {object} Row
 * @property {string} section
 * @property {string} name
 * @property {"waiting" | "running" | "done" | "failed"} state
 * @property {string} [result]
 * @property {string} [second] another figure, to compare the result with
 * @property {string} [memory]
 * @property {string} [note] what was checked, or why it failed
 */

const MODULE = "webml._benchmark.page";
const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const runButton = byId("run");
const copyButton = byId("copy");
const sizeMenu = byId("size");
const markdownBox = byId("markdown");

const python = new Python();
/** @type {Record<string, { section: string, name: string }[]>} */
let sizes = {};
/** @type {Row[]} */
let rows = [];
/** @type {AbortController | undefined} The run in progress. */
let current;

/** @param {string} text */
function say(text) {
  byId("status").textContent = text;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {number} value @param {string} unit */
function formatFigure(value, unit) {
  const isSlow = unit === "TFLOP/s" && value < 1;
  return isSlow ? `${DIGITS.format(value * 1e3)} GFLOP/s` : `${DIGITS.format(value)} ${unit}`;
}

/** @param {Row} row */
function renderRow({ name, state, result, second, memory, note }) {
  const title = element("th", { scope: "row" }, name, element("small", {}, note ?? ""));
  const figures = element("td", {}, result ?? (state === "running" ? "Measuring…" : "–"));
  if (second) figures.append(element("small", {}, second));
  return element("tr", { className: state }, title, figures, element("td", {}, memory ?? "–"));
}

/** @param {string} section */
function renderHeading(section) {
  return element("tr", { className: "section" }, element("th", { colSpan: 3 }, section));
}

function render() {
  const lines = rows.flatMap((row, index) => {
    const isFirst = row.section !== rows[index - 1]?.section;
    return isFirst ? [renderHeading(row.section), renderRow(row)] : [renderRow(row)];
  });
  byId("rows").replaceChildren(...lines);
  byId("stop").hidden = !current;
  runButton.hidden = sizeMenu.disabled = Boolean(current);
  copyButton.disabled = !rows.some(({ result }) => result);
}

function clear() {
  rows = sizes[sizeMenu.value].map((row) => ({ ...row, state: "waiting" }));
  const warning = phoneWarning(sizeMenu.selectedOptions[0].dataset.gibibytes * 2 ** 30, "Toy");
  Object.assign(byId("phone"), { textContent: warning, hidden: !warning });
  markdownBox.hidden = true;
  say("");
  render();
}

/** @param {Row} row @param {AbortSignal} signal */
async function measure(row, signal) {
  try {
    const { value, unit, second, peakBytes, check } = await python.call(
      `${MODULE}:measure`,
      sizeMenu.value,
      row.section,
      row.name,
    );
    const result = formatFigure(value, unit);
    Object.assign(row, { state: "done", result, memory: format.memory(peakBytes), note: check });
    if (second) row.second = `${second.label}: ${formatFigure(second.value, unit)}`;
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(row, { state: "failed", result: "Failed", note: messageOf(error) });
    if (error instanceof TerminatedError) restart();
  }
}

async function run() {
  const { signal } = (current = new AbortController());
  clear();
  byId("stop").focus();
  for (const [index, row] of rows.entries()) {
    row.state = "running";
    say(`${index + 1} of ${rows.length}`);
    render();
    await measure(row, signal);
    if (signal.aborted) return;
  }
  const failures = rows.filter(({ state }) => state === "failed").length;
  finish(failures ? `Done, but ${failures} of ${rows.length} failed` : "Done");
}

/** @param {string} status */
function finish(status) {
  const hadFocus = document.activeElement === byId("stop");
  current = undefined;
  for (const row of rows) if (row.state === "running") row.state = "waiting";
  say(status);
  render();
  if (hadFocus) runButton.focus();
}

function restart() {
  // If the new interpreter fails to start, the next call says so.
  python.restart().catch(() => {});
}

function stop() {
  current?.abort();
  // Unlike an interrupt, this also frees the GPU at once, and leaves nothing to slow the next run.
  restart();
  finish("Stopped");
}

function markdown() {
  const cell = (text = "") => text.replaceAll("|", "\\|").replace(/\s+/g, " ");
  const table = [
    ["Workload", "Result", "Peak memory", "Check"],
    ["---", "---:", "---:", "---"],
    ...rows.map(({ name, result = "not run", second, memory, note }) => [
      name,
      second ? `${result} (${second})` : result,
      memory,
      note,
    ]),
  ].map((cells) => `| ${cells.map(cell).join(" | ")} |`);
  return [...table, "", byId("setup").textContent, "", navigator.userAgent, ""].join("\n");
}

async function copy() {
  markdownBox.value = markdown();
  try {
    await navigator.clipboard.writeText(markdownBox.value);
    say("Copied as Markdown");
  } catch {
    markdownBox.hidden = false;
    markdownBox.select();
    say("The clipboard is blocked: copy the text below");
  }
}

/** @param {unknown} error */
function explain(error) {
  // Python's own message gives a programmer's advice, which a visitor cannot follow.
  const hasNoGpu = error instanceof PythonError && error.type === "UnavailableError";
  const reason = hasNoGpu
    ? "this browser offers no WebGPU. It needs HTTPS or localhost, and hardware acceleration."
    : messageOf(error);
  byId("problem").textContent = `The benchmark cannot run here: ${reason}`;
  byId("problem").hidden = false;
  byId("retry").hidden = hasNoGpu;
  say("");
}

function retry() {
  byId("problem").hidden = byId("retry").hidden = true;
  say("Loading Python…");
  restart();
  start();
}

async function start() {
  try {
    const description = await python.call(`${MODULE}:describe`);
    sizes = description.sizes;
    sizeMenu.value = description.suggested;
    byId("setup").textContent = description.setup;
    byId("software").hidden = description.suggested !== "toy";
  } catch (error) {
    explain(error);
    return;
  }
  runButton.disabled = byId("results").hidden = false;
  clear();
}

runButton.onclick = run;
copyButton.onclick = copy;
sizeMenu.onchange = clear;
byId("stop").onclick = stop;
byId("retry").onclick = retry;
start();
