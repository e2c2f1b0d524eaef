// One cell of a notebook on the page. It writes each change into the cell's own object.
import { pictureAddress } from "../cell/bundle.js";
import { element } from "../cell/dom.js";
import { Editor } from "../cell/editor.js";
import { fromMarkdown } from "../cell/markup.js";
import { Output } from "../cell/output.js";
import { sourceOf, toLines } from "./ipynb.js";

/** @typedef {import("./notebook.js").Notebook} Notebook */

export class NotebookCell {
  node = element("section", { className: "notebook-cell", tabIndex: -1 });
  #notebook;
  /** @type {Editor | undefined} */
  #editor;
  #source = element("div", { className: "source" });
  #outputBox = element("div", { className: "output", role: "log", ariaLabel: "Output" });
  #button = element("button", { className: "run", title: "Shift+Enter" });
  #status = element("span", { className: "status" });
  output = new Output(this.#outputBox);

  /**
   * @param {import("./ipynb.js").Cell} data
   * @param {Notebook} notebook
   */
  constructor(data, notebook) {
    this.data = data;
    this.#notebook = notebook;
    const action = (
      /** @type {string} */ text,
      /** @type {string} */ ariaLabel,
      /** @type {() => void} */ onclick,
    ) => element("button", { ariaLabel, title: ariaLabel, onclick }, text);
    const bar = element(
      "div",
      { className: "bar" },
      this.#button,
      this.#status,
      action("+ Code", "Add code below", () => notebook.add("code", this)),
      action("+ Text", "Add text below", () => notebook.add("markdown", this)),
      action("✕", "Remove this cell", () => notebook.remove(this)),
    );
    this.node.append(this.#source, bar, this.#outputBox);
    this.node.classList.add("cell", this.isCode ? "code" : "text");
    this.#button.onclick = () => this.#press();
    this.#source.ondblclick = () => this.edit();
    if (this.isCode) this.#openEditor();
    else this.#showText();
    this.output.restore(data.outputs ?? []);
    this.refresh();
  }

  get isCode() {
    return this.data.cell_type === "code";
  }

  get source() {
    return sourceOf(this.data);
  }

  edit() {
    if (!this.#editor) this.#openEditor();
    this.#editor?.focus();
    this.refresh();
  }

  focus() {
    (this.#editor ?? this.node).focus();
  }

  /** @param {number | null} [line] */
  markError(line) {
    this.#editor?.markError(line);
  }

  refresh() {
    const state = this.#notebook.stateOf(this);
    const [ifCode, ifText] = [state ? "Stop" : "Run", this.#editor ? "Done" : "Edit"];
    const count = this.data.execution_count;
    this.#button.textContent = this.isCode ? ifCode : ifText;
    this.#status.textContent = state || (count ? `[${count}]` : "");
    this.node.classList.toggle("editing", Boolean(this.#editor));
  }

  destroy() {
    this.#editor?.destroy();
    this.output.clear();
    this.node.remove();
  }

  #press() {
    if (!this.isCode) return this.#editor ? this.#showText() : this.edit();
    if (this.#notebook.stateOf(this)) this.#notebook.cancel(this);
    else this.#notebook.runCells([this]);
  }

  #openEditor() {
    this.#source.replaceChildren();
    const editor = (this.#editor = new Editor({
      parent: this.#source,
      code: this.source,
      session: this.#notebook.session,
      isText: !this.isCode,
      onRun: (movesOn) => {
        if (this.isCode) this.#notebook.runCells([this]);
        else this.#showText();
        (movesOn ? this.#notebook.after(this) : this).focus();
      },
      onChange: () => {
        this.data.source = toLines(editor.code);
        this.#notebook.keep();
      },
    }));
  }

  #showText() {
    this.#editor?.destroy();
    this.#editor = undefined;
    const attachments = Object.entries(this.data.attachments ?? {});
    const attachment = (/** @type {string} */ name) => {
      const found = attachments.find(([each]) => [each, encodeURI(each)].includes(name));
      return pictureAddress(Object(found?.[1]));
    };
    const isMarkdown = this.data.cell_type === "markdown";
    this.#source.replaceChildren(
      isMarkdown ? fromMarkdown(this.source, attachment) : element("pre", {}, this.source),
    );
    this.refresh();
  }
}
