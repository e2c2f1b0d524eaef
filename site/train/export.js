// The dialog that takes a model, or a whole run, out of the browser.
import { byId, download, element } from "../cell/dom.js";
import { call } from "./backend.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";

/** @type {Record<string, { label: string, suffix: string, hint: string }>} */
const FORMATS = {
  transformers: {
    label: "transformers",
    suffix: "",
    hint: "A folder that transformers opens, with the tokenizer and any LoRA merged in.",
  },
  peft: {
    label: "PEFT adapter",
    suffix: "-adapter",
    hint: "Only the LoRA adapters, which peft loads onto the model that you started from.",
  },
  gguf: {
    label: "GGUF, 16 bits",
    suffix: "-gguf",
    hint: "For llama.cpp and Ollama, with the tokenizer, the chat template and a Modelfile.",
  },
  "gguf-q8_0": {
    label: "GGUF, 8 bits",
    suffix: "-gguf-q8_0",
    hint: "For llama.cpp and Ollama, at half the size of 16 bits and almost as exact.",
  },
};
const formatChoice = /** @type {HTMLSelectElement} */ (byId("export-format"));
const showHint = () => (byId("export-format-hint").textContent = FORMATS[formatChoice.value].hint);
formatChoice.onchange = showHint;
const notices = new Notices(byId("export-notices"));
let isExporting = false;

/**
 * @param {string} name
 * @param {import("./storage.js").Summary | undefined} saved
 * @param {import("./session.js").Run | undefined} open if it is loaded, and so may be further on
 */
export function showExports(name, saved, open) {
  /** @param {string} what @param {string} suffix @param {string} title @param {string} detail */
  const choice = (what, suffix, title, detail) =>
    element(
      "button",
      { onclick: () => exportFile(name, what, `${name}-${suffix}`) },
      element("strong", {}, title),
      element("span", { className: "hint" }, detail),
    );
  const step = format.count((open ?? saved)?.step ?? 0);
  const choices = [
    choice(
      open ? "open" : "last",
      "model",
      `Latest model, from step ${step}`,
      "A zip in that format.",
    ),
  ];
  if (saved?.best_step != null && saved.best_loss !== null) {
    const title = `Best model, from step ${format.count(saved.best_step)}`;
    const detail = `The same, at the lowest validation loss: ${format.loss(saved.best_loss)}.`;
    choices.push(choice("best", "best", title, detail));
  }
  if (saved) {
    const detail = "To resume in another browser or on the desktop. It contains your text.";
    choices.push(choice("run", "run", `Whole run, ${format.size(saved.size)}`, detail));
  }
  offerFormats((open ?? saved)?.settings);
  byId("export-title").textContent = `Export ${name}`;
  byId("export-choices").replaceChildren(...choices);
  if (!isExporting) byId("export-status").textContent = "";
  notices.clear();
  byId("export-dialog").showModal();
}

/** @param {import("./backend.js").Settings | null | undefined} settings */
function offerFormats(settings) {
  const options = Object.entries(FORMATS).map(([value, { label }]) => {
    const lacksAdapters = value === "peft" && !settings?.lora_rank;
    const lacksPieces = value.startsWith("gguf") && settings?.tokenizer === "char";
    const need = lacksAdapters ? " (needs LoRA)" : lacksPieces ? " (needs a BPE tokenizer)" : "";
    return element("option", { value, disabled: need !== "" }, label + need);
  });
  formatChoice.replaceChildren(...options);
  showHint();
}

/** @param {string} name @param {string} what @param {string} stem */
async function exportFile(name, what, stem) {
  if (isExporting) return;
  isExporting = true;
  const kind = formatChoice.value;
  const fileName = `${stem}${what === "run" ? "" : FORMATS[kind].suffix}.zip`;
  const status = byId("export-status");
  /** @type {import("./backend.js").Progress} */
  const show = (...report) => (status.textContent = format.progress(...report));
  show("Reading", 0, 0);
  notices.clear();
  byId("export-choices").ariaBusy = "true";
  try {
    download(await call("run:export", name, what, kind, show), fileName);
    status.textContent = `${fileName} is in your downloads.`;
  } catch (error) {
    status.textContent = "Nothing was exported.";
    notices.fail(error);
    byId("export-dialog").showModal();
  }
  byId("export-choices").ariaBusy = "false";
  isExporting = false;
}
