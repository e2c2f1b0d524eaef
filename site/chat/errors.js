// What went wrong, in this page's words.
import { TerminatedError } from "../js_bridge/host.js";
import { explain as explainInGeneral } from "../train/notices.js";

const SMALLER = "Try fewer bits under Weights, a smaller model, or a new chat.";
/** @type {Record<string, (message: string) => string>} */
const EXPLANATIONS = {
  NoTemplateError: () =>
    "This model has no chat template, so it only continues texts. Try a prompt on the training " +
    "page, or fine-tune it there on conversations.",
  RunNotModelError: () =>
    "This is a whole run, not a model. Press Import a run on the training page, and it is listed " +
    "here under Your runs.",
  ContextFullError: (message) =>
    `The context is full: ${message.replace(/^.*?: |;.*$/g, "")}. ` +
    "Edit a message to shorten it, or start a new chat.",
  OutOfMemoryError: (message) => `Out of GPU memory: ${message.replace(/\.$/, "")}. ${SMALLER}`,
  MemoryError: () => `Python is out of memory, of which a tab gives it at most 4 GiB. ${SMALLER}`,
  DeviceLostError: () =>
    "The GPU device was lost, as can happen after sleep or a driver reset. " +
    "Try again, and a new one is opened.",
};

/** Returns what to tell the user, or nothing if the user stopped the work. @param {any} error */
export function explain(error) {
  if (error instanceof TerminatedError) {
    return `${error.message.replace(/\.$/, "")}. Your messages are kept, so you can try again.`;
  }
  return EXPLANATIONS[error.type]?.(error.message) ?? explainInGeneral(error);
}
