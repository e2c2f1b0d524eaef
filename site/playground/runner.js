// Gives Python to one program at a time, with the gallery's helpers and the page's files.
import { say } from "./notices.js";

/** @typedef {import("./script.js").Script | import("./notebook.js").Notebook} Program */
/** @typedef {import("../cell/session.js").Failure} Failure */

/** Fires "change" when a program starts or ends. */
export class Runner extends EventTarget {
  /** @type {Program | undefined} */
  running;
  /** @type {Program | undefined} The program whose variables Python holds. */
  owner;
  #files;
  #helpers;
  #request = new AbortController();

  /**
   * @param {import("../cell/session.js").Session} session
   * @param {import("./files.js").Files} files
   * @param {string[][]} helpers the name and the source of each module that examples import
   */
  constructor(session, files, helpers) {
    super();
    this.session = session;
    this.#files = files;
    this.#helpers = helpers;
    session.addEventListener("reset", () => (this.owner = undefined));
  }

  /**
   * Carries out a program's task, unless one is running.
   * @param {Program} program
   * @param {(signal: AbortSignal) => Promise<void>} task
   */
  async occupy(program, task) {
    if (this.running) return;
    this.#request = new AbortController();
    say("");
    this.#set(program);
    try {
      await task(this.#request.signal);
    } finally {
      this.#set(undefined);
    }
  }

  /**
   * Runs one piece of a task.
   * @param {import("../cell/output.js").Output} output
   * @param {boolean} startsClean
   * @param {() => Promise<Failure | null>} work
   */
  execute(output, startsClean, work) {
    return this.session.run(output, async () => {
      if (startsClean) await this.session.clear();
      const python = await this.session.start();
      for (const [file, source] of this.#helpers) {
        await python.writeFile(`/lib/python3.14/site-packages/${file}`, source);
      }
      await this.#files.push();
      if (this.#request.signal.aborted) return { stopped: true };
      const failure = await work();
      await this.#files.pull();
      return failure;
    });
  }

  stop() {
    this.#request.abort();
    return this.session.stop();
  }

  sayBusy() {
    say(`${this.running?.name} is still running. Stop ends it.`);
  }

  /** @param {Program | undefined} program */
  #set(program) {
    this.running = program;
    this.dispatchEvent(new Event("change"));
  }
}
