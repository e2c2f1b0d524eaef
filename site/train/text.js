// The training text or conversations: picked, dropped, or the example.
import { byId } from "../cell/dom.js";
import { call } from "./backend.js";
import { onFiles } from "./controls.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";

/** @typedef {[name: string, bytes: Uint8Array<ArrayBuffer>]} LoadedFile */

const EXAMPLE = "Python reference";

/** Fires "change" when Python has taken other files, or has read them in another way. */
export class TextPicker extends EventTarget {
  /** @type {LoadedFile[]} Kept here too, since Python may have to be restarted. */
  #files = [];
  /** @type {string | null} The encoding that the user chose for them, if any. */
  encoding = null;
  /** What they hold: "text", "conversations" or "documents". */
  kind = "text";
  /** Whether the user wants them as plain text, whatever they hold. */
  #isRaw = false;
  #notices = new Notices(byId("text-notices"));
  /** @type {(limit: number) => void} */
  #setLimit = () => {};
  /** @type {Promise<number>} */
  #limit = new Promise((resolve) => (this.#setLimit = resolve));
  /** @type {Promise<unknown>} Settles when Python has the text that the page shows. */
  settled = this.#limit;

  constructor() {
    super();
    onFiles("choose-text", "text-files", (files) => this.#choose(files));
    byId("encoding").onchange = () => {
      const encoding = byId("encoding").value || null;
      this.#change(() => this.#send(this.#files, encoding, this.#isRaw));
    };
    byId("reading").onchange = () => {
      const isRaw = byId("reading").value === "raw";
      this.#change(() => this.#send(this.#files, this.encoding, isRaw));
    };
    byId("default-text").onclick = () => {
      byId("choose-text").focus();
      this.#choose([]);
    };
    /** @param {boolean} isOver */
    const mark = (isOver) => (/** @type {DragEvent} */ event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", isOver);
      const files = [...event.dataTransfer.files];
      if (event.type === "drop" && files.length) this.#choose(files);
    };
    addEventListener("dragover", mark(true));
    addEventListener("dragleave", mark(false));
    addEventListener("drop", mark(false));
  }

  get names() {
    return this.#files.map(([name]) => name);
  }

  /** Gives a new interpreter the text. @param {number} limit the most bytes that it takes */
  async connect(limit) {
    await this.#send(this.#files, this.encoding, this.#isRaw).catch((error) =>
      this.#notices.fail(error),
    );
    this.#setLimit(limit);
  }

  /** @param {File[]} files */
  #choose(files, isRaw = false) {
    const send = async () => {
      const before = this.#files;
      await this.#send(await read(files, await this.#limit), null, isRaw);
      if (files.length) this.#offerToKeep(before);
    };
    this.#change(send, {
      label: "Read it as plain text",
      perform: () => this.#choose(files, true),
    });
  }

  /** Says which files the new ones have replaced. @param {LoadedFile[]} before */
  #offerToKeep(before) {
    const replaced = before.filter(([name]) => !this.names.includes(name));
    if (replaced.length === 0) return;
    const all = [...replaced, ...this.#files].map(([name, bytes]) => new File([bytes], name));
    this.#notices.show(`This replaces ${format.series(replaced.map(([name]) => name))}.`, {
      action: { label: "Use them together", perform: () => this.#choose(all, this.#isRaw) },
    });
  }

  /**
   * Changes the text, or says why not and keeps the old one.
   * @param {() => Promise<void>} send
   * @param {import("./notices.js").Action} [despiteRecords] offered if a record is at fault
   */
  #change(send, despiteRecords) {
    this.settled = this.settled.then(async () => {
      byId("text-size").textContent = "Reading…";
      try {
        await send();
      } catch (/** @type {any} */ error) {
        this.#notices.fail(error, error.type === "RecordError" ? despiteRecords : undefined);
        byId("text-size").textContent = this.#size;
      }
      byId("encoding").value = this.encoding ?? "";
      byId("reading").value = this.#isRaw ? "raw" : "records";
    });
  }

  #size = "";

  /** @param {LoadedFile[]} files @param {string | null} encoding @param {boolean} isRaw */
  async #send(files, encoding, isRaw) {
    const { kind, count, preview, notices } = await call(
      "form:choose_text",
      files,
      encoding,
      isRaw,
    );
    this.#files = files;
    this.encoding = encoding;
    this.#isRaw = isRaw;
    this.kind = kind;
    this.#size = `${format.compact(count)} ${kind === "text" ? "characters" : kind}`;
    byId("reading-field").hidden = kind === "text" && !isRaw;
    byId("text-name").textContent = byId("text-name").title = this.names.join(", ") || EXAMPLE;
    byId("text-size").textContent = this.#size;
    byId("text-preview").textContent = preview.trim().replace(/\n\s*\n/g, "\n");
    byId("default-text").hidden = byId("encoding-field").hidden = files.length === 0;
    byId("drop-hint").hidden = files.length > 0;
    this.#notices.clear();
    for (const notice of notices) this.#notices.show(notice, { kind: "warning" });
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * @param {File[]} files
 * @param {number} limit checked here as well, since far more would not even fit Python's heap
 * @returns {Promise<LoadedFile[]>}
 */
async function read(files, limit) {
  const total = files.reduce((sum, file) => sum + file.size, 0);
  if (total > limit) {
    throw new Error(
      `The text has ${format.size(total)}, and the limit is ${format.size(limit)}; ` +
        "train on a part of it",
    );
  }
  return Promise.all(
    files.map(async (file) => {
      try {
        return [file.name, new Uint8Array(await file.arrayBuffer())];
      } catch {
        throw new Error(`${file.name} cannot be read; if it is a folder, choose the files in it`);
      }
    }),
  );
}
