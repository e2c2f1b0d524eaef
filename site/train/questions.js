// What the page asks before it changes a run.
import { element } from "../cell/dom.js";
import { ask } from "./controls.js";

export const askToDiscard = () =>
  ask({
    question: "Discard the open run's unsaved steps?",
    detail: "To keep its model, cancel and export it first.",
    accept: "Discard",
  });

/** @param {number} suggested */
export const askForMoreSteps = (suggested) =>
  askForNumber(
    "Train more",
    "The schedule stretches to the new end, so the learning rate rises again at first.",
    "More steps",
    { min: "1", value: String(suggested) },
  );

/** @param {number} failed the run's rate @param {number} suggested */
export const askForLearningRate = (failed, suggested) =>
  askForNumber(
    "Resume at a lower rate",
    `At ${failed}, the run would fail in the same way. If its loss had already risen at the ` +
      "checkpoint, lower the rate in the form instead, and press Train.",
    "New rate",
    { min: "0", step: "any", value: String(suggested) },
  );

/**
 * Resolves to nothing if the user cancels.
 * @param {string} question
 * @param {string} detail
 * @param {string} label
 * @param {Partial<HTMLInputElement>} properties
 */
async function askForNumber(question, detail, label, properties) {
  const input = element("input", { type: "number", required: true, ...properties });
  const field = element("label", { className: "field" }, element("span", {}, label), input);
  return (await ask({ question, detail, field, accept: "Go on" }))
    ? input.valueAsNumber
    : undefined;
}
