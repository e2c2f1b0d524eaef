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
 * Hears of a chosen folder, with those of its files that a model can have.
 * @param {(name: string, files: File[]) => void} listener
 */
export function onModelFolder(listener) {
  onFiles("choose-model-folder", "model-folder", (files) => {
    const path = (/** @type {File} */ file) => file.webkitRelativePath.split("/");
    const inside = files.map((file) => new File([file], path(file).slice(1).join("/")));
    const isNeeded = (/** @type {File} */ { name }) =>
      !name.includes("/") || name.startsWith("additional_chat_templates/");
    listener(path(files[0])[0], inside.filter(isNeeded));
  });
}

/**
 * Lets Python read files a piece at a time.
 * @param {File[]} files
 * @returns {import("./backend.js").FileLink[]}
 */
export const link = (files) =>
  files.map((file) => ({ name: file.name, url: URL.createObjectURL(file) }));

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
