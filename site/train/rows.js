// A list of things, each with its buttons.
import { element } from "../cell/dom.js";

/**
 * @typedef {object} Row
 * @property {string} name
 * @property {string} detail
 * @property {boolean} isOpen
 * @property {string} [chat] the address at which to chat with it
 * @property {Record<string, false | (() => unknown)>} actions by label; false is disabled
 */

/**
 * Updates a list in place, so that a save does not take a button from under the focus or a click.
 * @param {HTMLElement} list
 * @param {Row[]} rows
 */
export function fill(list, rows) {
  const items = new Map([...list.querySelectorAll("li")].map((item) => [item.ariaLabel, item]));
  for (const [name, item] of items) {
    if (!rows.some((row) => row.name === name)) item.remove();
  }
  for (const [index, row] of rows.entries()) {
    const item = items.get(row.name) ?? createItem(row);
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
    item.ariaCurrent = String(row.isOpen);
    item.getElementsByTagName("p")[0].textContent = row.detail;
    Object.assign(item.getElementsByTagName("a")[0], { hidden: !row.chat, href: row.chat ?? "" });
    for (const button of item.querySelectorAll("button")) {
      button.onclick = row.actions[button.textContent] || null;
      button.disabled = !button.onclick;
    }
  }
}

/** @param {Row} row */
function createItem({ name, actions }) {
  const buttons = Object.keys(actions).map((label) =>
    element("button", { className: "quiet" }, label),
  );
  return element(
    "li",
    { ariaLabel: name },
    element("div", {}, element("strong", {}, name), element("p", { className: "hint" })),
    element(
      "div",
      { className: "actions" },
      element("a", { className: "button quiet" }, "Chat"),
      ...buttons,
    ),
  );
}
