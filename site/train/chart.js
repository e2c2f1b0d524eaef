// The loss curves, on uPlot.
import { byId } from "../cell/dom.js";
import uPlot from "../vendor/uplot.js";
import * as format from "../shared/format.js";

const SMOOTHED_SHARE = 0.01;
// Beside a higher loss the ordinary ones would lie flat, so the chart then shows powers of ten.
const HIGHEST_LINEAR_LOSS = 100;
const CHARACTER_PIXELS = 8;

/** @param {string} name @param {string} [alpha] in two hexadecimal digits */
const colour =
  (name, alpha = "") =>
  () =>
    getComputedStyle(document.documentElement).getPropertyValue(`--${name}`) + alpha;

const start = () => [[0], [undefined], [undefined], [undefined]];

export class LossChart {
  /** @type {(number | undefined)[][]} By step: its number, its loss, their mean, the validation. */
  #columns = start();
  #steps = 1;
  #isLogarithmic = false;
  #isScheduled = false;
  #frame = byId("chart");
  #chart = new uPlot(this.#options(), [[], [], [], []], this.#frame);

  constructor() {
    new ResizeObserver(() => this.#chart.setSize(this.#size)).observe(this.#frame);
    addEventListener("themechange", () => this.#chart.redraw(true, true));
  }

  /** The recent training loss, with the noise of single batches averaged out. */
  get smoothed() {
    return this.#columns[2].at(-1);
  }

  /** @param {number} steps where the run will end */
  reset(steps) {
    this.#steps = steps;
    this.#columns = start();
    this.#schedule();
  }

  /** @param {number[]} losses those of the next steps */
  addTraining(losses) {
    const [steps, raw, smoothed, validation] = this.#columns;
    for (const loss of losses) {
      // The average is short at first, where the loss falls fast and a long one would lag.
      const span = 1 + Math.min(steps.length / 8, Math.max(8, this.#steps * SMOOTHED_SHARE));
      const before = smoothed.at(-1) ?? loss;
      steps.push(steps.length);
      raw.push(loss);
      smoothed.push(before + (loss - before) / span);
      validation.push(undefined);
    }
    this.#schedule();
  }

  /** @param {number} step @param {number} loss */
  addValidation(step, loss) {
    this.#columns[3][step] = loss;
    this.#schedule();
  }

  get #size() {
    return { width: this.#frame.clientWidth, height: this.#frame.clientHeight };
  }

  // A hidden tab gets no frames, and so draws nothing until it is shown again.
  #schedule() {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    requestAnimationFrame(() => {
      this.#isScheduled = false;
      this.#draw();
    });
  }

  // uPlot cannot change a scale's kind, and finds no ticks for numbers of very many digits.
  #draw() {
    const [steps, ...losses] = this.#columns;
    this.#isLogarithmic = losses.some((line) => line.some((y) => y && y > HIGHEST_LINEAR_LOSS));
    const lines = this.#isLogarithmic
      ? losses.map((line) => line.map((y) => (y ? Math.log10(y) : undefined)))
      : losses;
    this.#chart.setData(/** @type {uPlot.AlignedData} */ ([steps, ...lines]));
  }

  /** @param {number[]} ticks */
  #label(ticks) {
    return ticks.map((tick) => {
      if (!this.#isLogarithmic) return String(Number(tick.toPrecision(7)));
      const value = Number((10 ** tick).toPrecision(3));
      return value < 1e4 ? String(value) : value.toExponential().replace("+", "");
    });
  }

  /** @param {number | null | undefined} step the one under the pointer */
  #showReadout(step) {
    const readout = byId("chart-readout");
    readout.hidden = step == null;
    if (step == null) return;
    const [, training, , validation] = this.#columns.map((column) => column[step]);
    readout.textContent = format.list(
      `Step ${format.count(step)}`,
      training !== undefined && `training ${format.loss(training)}`,
      validation !== undefined && `validation ${format.loss(validation)}`,
    );
  }

  /** @returns {uPlot.Options} */
  #options() {
    /** @type {uPlot.Axis} */
    const axis = {
      stroke: colour("muted"),
      font: `12px ${getComputedStyle(document.body).fontFamily}`,
      grid: { stroke: colour("border", "99"), width: 1 },
      ticks: { show: false },
    };
    const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) =>
      [1, 2, 5].map((digit) => digit * 10 ** power),
    );
    const halfOfLastLabel = () => 4 + (CHARACTER_PIXELS * this.#steps.toLocaleString().length) / 2;
    const line = { points: { show: false } };
    return {
      ...this.#size,
      padding: [8, halfOfLastLabel, 0, 4],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: { setCursor: [({ cursor }) => this.#showReadout(cursor.idx)] },
      scales: {
        x: {
          time: false,
          range: () => [0, Math.min(this.#steps, Math.max(20, this.#columns[0].length * 1.25))],
        },
      },
      axes: [
        { ...axis, size: 26, space: 70, incrs: wholeSteps, grid: { show: false } },
        {
          ...axis,
          space: 36,
          values: (_, ticks) => this.#label(ticks),
          size: (_, labels) =>
            16 + CHARACTER_PIXELS * Math.max(3, ...(labels ?? []).map(({ length }) => length)),
        },
      ],
      series: [
        {},
        { ...line, stroke: colour("series-1", "44"), width: 1 },
        { ...line, stroke: colour("series-1"), width: 2 },
        {
          stroke: colour("series-2"),
          width: 2,
          spanGaps: true,
          points: { show: true, size: 7, width: 2, fill: colour("surface") },
        },
      ],
    };
  }
}
