// The program's working directory. The page keeps a copy, so that files outlive a restart of Python.
import { download, element } from "../cell/dom.js";
import * as format from "../shared/format.js";

const DIRECTORY = "/home/pyodide/files/";

/** @typedef {{ blob: Blob, isInTab: boolean, stamp?: string }} Entry */

export class Files {
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  /** @type {Set<string>} */
  #removed = new Set();
  #session;
  #list;
  #summary;

  /**
   * @param {import("../cell/session.js").Session} session
   * @param {HTMLElement} list
   * @param {HTMLElement} summary
   */
  constructor(session, list, summary) {
    this.#session = session;
    this.#list = list;
    this.#summary = summary;
    session.addEventListener("reset", () => {
      for (const entry of this.#entries.values()) entry.isInTab = false;
    });
  }

  /** @param {Iterable<File>} files */
  add(files) {
    for (const file of files) this.#entries.set(file.name, { blob: file, isInTab: false });
    this.#render();
  }

  /** Before a run: makes Python's directory match the page's. */
  async push() {
    const python = await this.#session.start();
    const present = await this.#stamps();
    for (const name of this.#removed) {
      if (present.has(name)) await python.call("os:remove", DIRECTORY + name);
    }
    this.#removed.clear();
    const unsent = [...this.#entries].filter(([, entry]) => !entry.isInTab);
    for (const [name, entry] of unsent) {
      await python.writeFile(DIRECTORY + name, await read(name, entry.blob));
    }
    const stamps = await this.#stamps();
    for (const [name, entry] of unsent)
      Object.assign(entry, { isInTab: true, stamp: stamps.get(name) });
  }

  /** After a run: fetches what the program has changed. */
  async pull() {
    const python = await this.#session.start();
    const stamps = await this.#stamps();
    for (const [name, { isInTab }] of this.#entries) {
      if (isInTab && !stamps.has(name)) this.#entries.delete(name);
    }
    for (const [name, stamp] of stamps) {
      const entry = this.#entries.get(name);
      const wasChangedMeanwhile = this.#removed.has(name) || entry?.isInTab === false;
      if (entry?.stamp === stamp || wasChangedMeanwhile) continue;
      const blob = new Blob([await python.readFile(DIRECTORY + name)]);
      this.#entries.set(name, { blob, isInTab: true, stamp });
    }
    this.#render();
  }

  async #stamps() {
    /** @type {{ name: string, size: number, time: number }[]} */
    const files = await this.#session.call("list_files");
    return new Map(files.map(({ name, size, time }) => [name, `${size} ${time}`]));
  }

  #render() {
    this.#summary.textContent = this.#entries.size ? String(this.#entries.size) : "";
    const rows = [...this.#entries].map(([name, { blob }]) => {
      const remove = () => {
        this.#entries.delete(name);
        this.#removed.add(name);
        this.#render();
      };
      const save = () => download(URL.createObjectURL(blob), name.replace(/^.*\//, ""));
      return element(
        "li",
        {},
        element("code", {}, name),
        element("span", { className: "muted" }, format.size(blob.size)),
        element("button", { onclick: save, ariaLabel: `Download ${name}` }, "Download"),
        element("button", { onclick: remove, ariaLabel: `Remove ${name}` }, "Remove"),
      );
    });
    this.#list.replaceChildren(...rows);
  }
}

/** @param {string} name @param {Blob} blob */
async function read(name, blob) {
  try {
    return await blob.arrayBuffer();
  } catch {
    throw new Error(
      `${name} cannot be read: it is a folder, or has changed since it was added. ` +
        "Under Files, remove it or add it again.",
    );
  }
}
