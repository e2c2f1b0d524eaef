// The line above the program in which the page speaks.
import { byId, element } from "../cell/dom.js";

/**
 * @param {string} text none hides the line
 * @param {string} [kind]
 * @param {() => unknown} [undo] takes back what the text reports
 */
export function say(text, kind = "", undo = undefined) {
  const line = byId("message");
  Object.assign(line, { textContent: text, hidden: !text, className: `notice ${kind}` });
  if (undo) line.append(" ", element("button", { onclick: () => (say(""), undo()) }, "Undo"));
}
