// Messages, shown beside what they are about.
import { element } from "../cell/dom.js";
import { TerminatedError } from "../js_bridge/host.js";

/** @typedef {{ label: string, perform: () => unknown }} Action */

const SMALLER =
  "Try a smaller micro-batch or context, activation checkpointing, LoRA, or a smaller model.";
const WHOLE_MODEL = "Choose a whole model in the transformers format, as Export can write it.";
/** @type {Record<string, (message: string) => string>} */
const EXPLANATIONS = {
  OutOfMemoryError: (message) => `Out of GPU memory: ${message}. ${SMALLER}`,
  MemoryError: () => `Python is out of memory, of which a tab gives it at most 4 GiB. ${SMALLER}`,
  NoRunError: () => "This holds no run. Import takes the zip that Export writes as Whole run.",
  ModelNotRunError: () =>
    "This is a model, not a run. To prompt it or train it further, choose Local files under " +
    "Start from.",
  AdapterNotModelError: () => `This is a LoRA adapter without its base model. ${WHOLE_MODEL}`,
  GGUFNotModelError: () => `This is a GGUF file, which is for llama.cpp. ${WHOLE_MODEL}`,
  RunNotModelError: () =>
    "This is a whole run, not a model. To go on with it, press Import a run, under Saved in " +
    "this browser.",
};

/**
 * Returns what to tell the user, or nothing for a cancellation, and for the faults that the page
 * reports in one place: a lost device and a dead interpreter.
 * @param {any} error
 */
export function explain(error) {
  if (error instanceof TerminatedError) return undefined;
  if (["KeyboardInterrupt", "DeviceLostError"].includes(error.type)) return undefined;
  console.warn(error.traceback ?? error);
  const message = String(error.message).replace(/^\[Errno \d+\] |\.$/g, "");
  // A message may begin with a name, whose case must stay.
  const sentence = message.replace(/^(the|this|there|a|no|could|cannot)\b/, capitalize);
  return EXPLANATIONS[error.type]?.(message) ?? `${sentence}.`;
}

/** @param {string} word */
const capitalize = (word) => word[0].toUpperCase() + word.slice(1);

export class Notices {
  #frame;

  /** @param {HTMLElement} frame */
  constructor(frame) {
    this.#frame = frame;
  }

  /**
   * @param {string} message
   * @param {object} [options]
   * @param {"info" | "warning" | "error"} [options.kind]
   * @param {string} [options.topic] a notice replaces the earlier one on its topic
   * @param {Action} [options.action]
   */
  show(message, { kind = "info", topic = message, action } = {}) {
    this.remove(topic);
    const role = kind === "error" ? "alert" : "status";
    const notice = element("div", { className: `notice ${kind}`, role }, element("p", {}, message));
    notice.dataset.topic = topic;
    if (action) {
      const onclick = () => {
        notice.remove();
        action.perform();
      };
      notice.append(element("button", { type: "button", onclick }, action.label));
    }
    this.#frame.append(notice);
    if (kind === "error") notice.scrollIntoView({ block: "nearest" });
  }

  /** @param {unknown} error @param {Action} [action] */
  fail(error, action) {
    const message = explain(error);
    if (message) this.show(message, { kind: "error", topic: "error", action });
  }

  /** @param {string} topic */
  remove(topic) {
    for (const notice of this.#frame.querySelectorAll("div")) {
      if (notice.dataset.topic === topic) notice.remove();
    }
  }

  clear() {
    this.#frame.replaceChildren();
  }
}
