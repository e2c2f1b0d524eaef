// A script in the playground: its editor and its draft.
import { byId, element } from "../cell/dom.js";
import { Editor } from "../cell/editor.js";
import { Output } from "../cell/output.js";
import { showKernels } from "./kernels.js";
import { say } from "./notices.js";
import * as programs from "./programs.js";

const output = new Output(byId("output"));

/** @param {import("./kernels.js").Kernel[]} kernels */
const listKernels = (kernels) => showKernels(kernels, byId("kernels"), byId("kernels-summary"));

/** Fires "change" when it is edited. */
export class Script extends EventTarget {
  node = element("div");
  #original;
  #runner;
  #editor;
  #isFollowing = false;

  /**
   * @param {{ hash: string, name: string, original: string }} program
   * @param {import("./runner.js").Runner} runner
   */
  constructor({ hash, name, original }, runner) {
    super();
    this.hash = hash;
    this.name = name;
    this.#original = original;
    this.#runner = runner;
    this.#editor = new Editor({
      parent: this.node,
      code: programs.readDraft(hash) ?? original,
      session: runner.session,
      onRun: () => this.run(),
      onChange: () => this.#keep(),
    });
    if (runner.running instanceof Script) return;
    output.clear();
    listKernels([]);
  }

  get code() {
    return this.#editor.code;
  }

  get isEdited() {
    return this.code !== this.#original;
  }

  async run() {
    const runner = this.#runner;
    if (runner.running && runner.running !== this) return runner.sayBusy();
    await runner.occupy(this, async () => {
      const { code } = this;
      runner.owner = this;
      this.#editor.markError();
      listKernels([]);
      const failure = await runner.execute(output, true, async () => {
        const options = [code, "main.py", output.show, byId("profile").checked];
        const { error, kernels } = await runner.session.call("run_script", ...options);
        listKernels(kernels);
        return error;
      });
      if (this.code === code) this.#editor.markError(failure?.line);
    });
  }

  /** Brings the original back, and returns what undoes that. */
  reset() {
    const before = this.code;
    this.#editor.code = this.#original;
    this.#editor.focus();
    return () => (this.#editor.code = before);
  }

  /** Takes over what another tab has stored. */
  follow() {
    this.#isFollowing = true;
    this.#editor.code = programs.readDraft(this.hash) ?? this.#original;
    this.#isFollowing = false;
  }

  destroy() {
    this.#editor.destroy();
  }

  #keep() {
    if (!this.#isFollowing && !programs.writeDraft(this.hash, this.isEdited ? this.code : null)) {
      say("This browser would not store your draft. Use Share to keep it as a link.", "warning");
    }
    this.dispatchEvent(new Event("change"));
  }
}
