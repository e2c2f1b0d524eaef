// The live line plot of webml.display, on uPlot.
import uPlot from "../vendor/uplot.js";
import { element } from "./dom.js";

const HEIGHT = 220;
const COLOURS = 4;
const REDRAW_MILLISECONDS = 80;

const FONT = "12px system-ui, sans-serif";
// uPlot finds no ticks for numbers of more digits, so larger ones are drawn in a unit.
const MOST_DIGITS = 12;

/** @param {number | null} value @param {number} [digits] */
function format(value, digits = 5) {
  if (value === null) return "";
  const rounded = Number(value.toPrecision(digits));
  const isPlain = rounded === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 1e6);
  return isPlain ? String(rounded) : rounded.toExponential().replace("+", "");
}

/** Gives ticks as many digits as it takes to tell them apart. @param {(number | null)[]} ticks */
function formatTicks(ticks) {
  for (let digits = 5; ; digits += 1) {
    const labels = ticks.map((tick) => format(tick, digits));
    if (new Set(labels).size === new Set(ticks).size || digits === 15) return labels;
  }
}

/** @param {number} index */
const seriesColour = (index) => `series-${(index % COLOURS) + 1}`;

export class Plot {
  #frame;
  #labels;
  /** @type {Map<string, Map<number, number | null>>} */
  #lines = new Map();
  /** @type {uPlot | undefined} */
  #chart;
  /** @type {number | undefined} */
  #timer;
  #unit = 1;
  #observer = new ResizeObserver(() => this.#schedule());
  #repaint = () => {
    this.#chart?.destroy();
    this.#chart = undefined;
    this.#draw();
  };

  /**
   * @param {HTMLElement} frame
   * @param {{ title: string, xLabel: string, log: boolean }} labels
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

  /** Returns the plot with its title and its legend, as a PNG in base64. */
  async toPNG() {
    clearTimeout(this.#timer);
    const { ctx: drawn } = this.#draw();
    await Promise.resolve(); // uPlot draws in a microtask.
    const { width, height } = drawn.canvas;
    const scale = uPlot.pxRatio;
    const canvas = element("canvas", { width, height: height + 28 * scale });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.fillStyle = this.#resolve("surface");
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(drawn.canvas, 0, 28 * scale);
    context.scale(scale, scale);
    context.font = FONT;
    const { title, xLabel } = this.#labels;
    const heading = [title, xLabel && `by ${xLabel}`].filter(Boolean).join(" ");
    let left = 12;
    for (const [index, text] of [heading, ...this.#lines.keys()].entries()) {
      const label = index ? `— ${text}` : text;
      context.fillStyle = this.#resolve(index ? seriesColour(index - 1) : "text");
      context.fillText(label, left, 20);
      left += context.measureText(label).width + 16;
    }
    return canvas.toDataURL().split(",")[1];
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
    const values = lines.map((line) => xs.map((x) => line.get(x)));
    const largest = values
      .flat()
      .reduce((/** @type {number} */ most, y) => Math.max(most, Math.abs(y ?? 0)), 1);
    this.#unit = 10 ** Math.max(0, Math.ceil(Math.log10(largest)) - MOST_DIGITS);
    const ys = values.map((line) => line.map((y) => y && y / this.#unit));
    if (this.#chart?.series.length !== lines.length + 1) {
      this.#chart?.destroy();
      this.#chart = new uPlot(this.#options(), [xs, ...ys], this.#frame);
    }
    this.#chart.setData([xs, ...ys]);
    this.#chart.setSize({ width: this.#width, height: HEIGHT });
    return this.#chart;
  }

  /** A notebook that runs out of sight has no width, and its plots are saved all the same. */
  get #width() {
    return this.#frame.clientWidth || 3 * HEIGHT;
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
      font: FONT,
    };
    /** @param {number | null | undefined} value @param {number} series the first is x */
    const real = (value, series) => (series && value ? value * this.#unit : (value ?? null));
    /** @type {uPlot.Axis.Size} */
    const fitLabels = (_, labels) =>
      20 + 7.5 * Math.max(5, ...(labels ?? []).map((each) => each.length));
    /** @type {uPlot.Series["value"]} While the pointer is elsewhere, the legend has the last values. */
    const value = (chart, hovered, series, index) =>
      format(
        real(
          index === null
            ? Array.from(chart.data[series]).findLast((y) => y !== undefined)
            : hovered,
          series,
        ),
      );
    return {
      width: this.#width,
      height: HEIGHT,
      scales: { x: { time: false }, y: { distr: this.#labels.log ? 3 : 1 } },
      axes: [
        { ...axis, size: 32, space: 70, values: (_, ticks) => formatTicks(ticks) },
        {
          ...axis,
          size: fitLabels,
          values: (_, ticks) => formatTicks(ticks.map((y) => real(y, 1))),
        },
      ],
      series: [
        { label: this.#labels.xLabel || "x", value },
        ...[...this.#lines.keys()].map((label, index) => ({
          label,
          value,
          stroke: colour(seriesColour(index)),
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
    const host = this.#frame.isConnected ? this.#frame : document.querySelector(".webml");
    const probe = (host ?? this.#frame).appendChild(element("span"));
    probe.style.color = `var(--cell-${name})`;
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  }
}
