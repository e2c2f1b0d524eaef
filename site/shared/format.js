// Numbers and tokens as people read them.

const LOCALE = "en";
const short = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat(LOCALE, { maximumSignificantDigits: 3 });
const conjunction = new Intl.ListFormat(LOCALE);
const relative = new Intl.RelativeTimeFormat(LOCALE, { numeric: "auto" });

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString(LOCALE);

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {number} value */
export const loss = (value) =>
  value < 1e4 ? value.toFixed(3) : value.toExponential(2).replace("+", "");

/** @param {number} value @param {number} base @param {string[]} units */
function scaled(value, base, units) {
  let power = 0;
  while (value / base ** power >= 999.5 && power < units.length - 1) power += 1;
  return `${threeDigits.format(value / base ** power)} ${units[power]}`;
}

/** The size of a file. @param {number} bytes */
export const size = (bytes) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB"]);

/** An amount of memory. @param {number} bytes */
export const memory = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number} fraction */
export function percent(fraction) {
  return fraction < 0.001 ? "< 0.1%" : `${(fraction * 100).toFixed(fraction < 0.1 ? 1 : 0)}%`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {number} time in seconds since 1970 */
export function ago(time) {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relative.format(-minutes, "minute");
  if (minutes < 1440) return relative.format(-Math.floor(minutes / 60), "hour");
  return relative.format(-Math.floor(minutes / 1440), "day");
}

/** @param {string} label @param {number} done @param {number} total */
export function progress(label, done, total) {
  if (total) return `${label}: ${size(done)} of ${size(total)}`;
  return done ? `${label}: ${size(done)}` : `${label}…`;
}

/** Makes a token's white space visible. @param {string} text */
export const token = (text) =>
  text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥") || "…";

/** Gives "a, b, and c". @param {string[]} names */
export const series = (names) => conjunction.format(names);

/** Joins the parts that there are. @param {...unknown} parts */
export const list = (...parts) => parts.filter(Boolean).join(" · ");
