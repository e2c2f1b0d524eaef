// Printed text, as a terminal would show it.
import Anser from "../vendor/anser.js";
import { element } from "./dom.js";

export const KEPT_CHARACTERS = 100_000;

/**
 * Keeps the end of a long text, and carries out its carriage returns and backspaces.
 * @param {string} text
 */
export function settle(text) {
  if (text.length > KEPT_CHARACTERS) {
    text = `… (earlier output is not kept)\n${text.slice(-0.9 * KEPT_CHARACTERS)}`;
  }
  const overwrite = (/** @type {string} */ line) =>
    line
      .slice(line.slice(0, -1).lastIndexOf("\r") + 1)
      .split("\b")
      .reduce((kept, part) => kept.slice(0, -1) + part);
  return text.split("\n").map(overwrite).join("\n");
}

/**
 * Fills a block with text in the colours that its ANSI codes ask for.
 * @param {HTMLElement} block
 * @param {string} text
 */
export function print(block, text) {
  block.replaceChildren(...Anser.ansiToJson(text, { remove_empty: true }).map(colour));
  // Wrapping would tear apart a table or a picture, which gaps inside its lines give away.
  block.toggleAttribute("data-aligned", /\S {3,}\S/.test(text));
}

/** @param {import("anser").AnserJsonEntry} part */
function colour({ content, fg, bg, decorations }) {
  if (!fg && !bg && !decorations?.length) return content;
  const span = element("span", { className: decorations.join(" ") }, content);
  if (fg) span.style.setProperty("--ink", `rgb(${fg})`);
  if (bg) span.style.setProperty("--paper", `rgb(${bg})`);
  span.classList.add(bg ? "on-paper" : fg ? "inked" : "plain");
  return span;
}
