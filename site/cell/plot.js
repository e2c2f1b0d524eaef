// The live line plot of webml.display, on uPlot.
import uPlot from "../vendor/uplot.js";
import { element } from "./dom.js";

const HEIGHT = 220;
const COLOURS = 4;
const REDRAW_MILLISECONDS = 80;

/** @param {number | null} value */
const format = (value) => (value === null ? "" : String(Number(value.toPrecision(5))));

export class Plot {
  #frame;
  #labels;
  /** @type {Map<string, Map<number, number | null>>} */
  #lines = new Map();
  /** @type {uPlot | undefined} */
  #chart;
  /** @type {number | undefined} */
  #timer;
  #observer = new ResizeObserver(() => this.#schedule());
  #repaint = () => {
    this.#chart?.destroy();
    this.#chart = undefined;
    this.#draw();
  };

  /**
   * @param {HTMLElement} frame
   * @param {{ xLabel: string, log: boolean }} labels
   */
  constructor(frame, labels) {
    this.#frame = frame;
    this.#labels = labels;
    this.#observer.observe(frame);
    addEventListener("themechange", this.#repaint);
  }

  /** @param {[string, [number, number][]][]} added new points, by line */
  add(added) {
    for (const [name, points] of added) {
      const line = this.#lines.get(name) ?? new Map();
      this.#lines.set(name, line);
      for (const [x, y] of points) {
        line.set(x, Number.isFinite(y) && (y > 0 || !this.#labels.log) ? y : null);
      }
    }
    this.#schedule();
  }

  destroy() {
    clearTimeout(this.#timer);
    this.#observer.disconnect();
    removeEventListener("themechange", this.#repaint);
    this.#chart?.destroy();
  }

  #schedule() {
    this.#timer ??= setTimeout(() => this.#draw(), REDRAW_MILLISECONDS);
  }

  #draw() {
    this.#timer = undefined;
    const lines = [...this.#lines.values()];
    const xs = [...new Set(lines.flatMap((line) => [...line.keys()]))].sort((a, b) => a - b);
    // To uPlot, undefined is a point that a line does not have, and null is a gap in it.
    const ys = lines.map((line) => xs.map((x) => line.get(x)));
    if (this.#chart?.series.length !== lines.length + 1) {
      this.#chart?.destroy();
      this.#chart = new uPlot(this.#options(), [xs, ...ys], this.#frame);
    }
    this.#chart.setData([xs, ...ys]);
    this.#chart.setSize({ width: this.#frame.clientWidth, height: HEIGHT });
  }

  /** @returns {uPlot.Options} */
  #options() {
    const colour = (/** @type {string} */ name) => () => this.#resolve(name);
    const rule = { stroke: colour("border"), width: 1 };
    /** @type {uPlot.Axis} */
    const axis = {
      stroke: colour("muted"),
      grid: rule,
      ticks: rule,
      values: (_, ticks) => ticks.map(format),
    };
    /** @type {uPlot.Series["value"]} While the pointer is elsewhere, the legend has the last values. */
    const value = (chart, hovered, series, index) =>
      format(
        (index === null
          ? Array.from(chart.data[series]).findLast((y) => y !== undefined)
          : hovered) ?? null,
      );
    return {
      width: this.#frame.clientWidth,
      height: HEIGHT,
      scales: { x: { time: false }, y: { distr: this.#labels.log ? 3 : 1 } },
      axes: [
        { ...axis, size: 32 },
        { ...axis, size: 60 },
      ],
      series: [
        { label: this.#labels.xLabel || "x", value },
        ...[...this.#lines.keys()].map((label, index) => ({
          label,
          value,
          stroke: colour(`series-${(index % COLOURS) + 1}`),
          dash: index < COLOURS ? [] : [6, 4],
          width: 2,
          pxAlign: false,
        })),
      ],
    };
  }

  /**
   * A canvas understands neither variables nor light-dark(), so an element works the colour out.
   * @param {string} name
   */
  #resolve(name) {
    const probe = this.#frame.appendChild(element("span"));
    probe.style.color = `var(--cell-${name})`;
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  }
}
