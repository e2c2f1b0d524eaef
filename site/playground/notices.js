// The line above the program in which the page speaks.
import { byId, element } from "../cell/dom.js";

/**
 * @param {string} text none hides the line
 * @param {string} [kind]
 * @param {(value?: unknown) => unknown} [act] what a button beside the text does
 * @param {string} [label] that of the button
 */
export function say(text, kind = "", act = undefined, label = "Undo") {
  const line = byId("message");
  Object.assign(line, { textContent: text, hidden: !text, className: `notice ${kind}` });
  if (act) line.append(" ", element("button", { onclick: () => (say(""), act()) }, label));
}
