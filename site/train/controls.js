// File pickers and questions.
import { byId } from "../cell/dom.js";

/**
 * Makes a button open a hidden file input.
 * @param {string} buttonId
 * @param {string} inputId
 * @param {(files: File[]) => void} listener
 */
export function onFiles(buttonId, inputId, listener) {
  const input = byId(inputId);
  byId(buttonId).onclick = () => input.click();
  input.onchange = () => {
    const files = [...input.files];
    input.value = ""; // The same file can then be chosen again.
    if (files.length) listener(files);
  };
}

/**
 * Asks in a dialog, and resolves to whether the user agreed.
 * @param {{ question: string, detail: string, accept: string, field?: HTMLElement }} options
 * @returns {Promise<boolean>}
 */
export function ask({ question, detail, accept, field }) {
  const dialog = byId("question-dialog");
  byId("question").textContent = question;
  byId("question-detail").textContent = detail;
  byId("question-field").replaceChildren(field ?? "");
  byId("question-accept").textContent = accept;
  dialog.showModal();
  return new Promise((resolve) => {
    /** @param {boolean} agrees */
    const answer = (agrees) => (/** @type {Event} */ event) => {
      event.preventDefault();
      dialog.close();
      resolve(agrees);
    };
    byId("question-form").onsubmit = answer(true);
    byId("question-cancel").onclick = dialog.oncancel = answer(false);
  });
}
