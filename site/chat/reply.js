// One model's answer to one message. It is only ever shown as text.
import { element } from "../cell/dom.js";
import * as format from "../shared/format.js";

/**
 * @typedef {object} Outcome what `reply` in chat_page.py returns
 * @property {string} text
 * @property {"end" | "length" | "context" | "stopped"} reason
 * @property {number | null} step how far the model was trained, if it is a run
 * @property {number} tokens
 * @property {number} prompt_tokens
 * @property {number} reused_tokens
 * @property {number} context
 * @property {number} tokens_per_second
 */

const UNSEEN = "Without a reply, the message is left out of what the model sees from here on.";

export class Reply {
  /** @type {Outcome | undefined} */
  outcome;

  #author;
  #heading = element("h3", { className: "key" });
  #words = new Text();
  #remark = "";
  #footer = element("p", { className: "hint" });

  /** @param {string} author */
  constructor(author) {
    this.#author = this.#heading.textContent = author;
    this.element = element(
      "article",
      { ariaBusy: "true", ariaLabel: author },
      this.#heading,
      element("p", { className: "words", dir: "auto" }, this.#words),
      this.#footer,
    );
  }

  get text() {
    return this.#words.data;
  }

  /** Whether the model wrote anything, if only its end token. */
  get isGiven() {
    return this.text !== "" || this.outcome?.reason === "end";
  }

  /** All of it in a line, for a screen reader. */
  get summary() {
    return `${this.#author}: ${this.text} ${this.#remark}`;
  }

  /** @param {string} piece */
  append(piece) {
    this.#words.appendData(piece);
  }

  /** @param {Outcome} outcome */
  finish(outcome) {
    const { text, reason, step, tokens, tokens_per_second: speed } = outcome;
    this.outcome = outcome;
    this.#words.data = text;
    if (step !== null) this.#heading.append(` · step ${format.count(step)}`);
    const remarks = {
      end: text.trim() ? "" : "The model ended its reply without a word.",
      stopped: "Stopped.",
      length: `Cut off after ${format.count(tokens)} tokens, the limit under Advanced settings.`,
      context: "Cut off, since the context is full. Edit an earlier message, or start a new chat.",
    };
    this.#close(remarks[reason], reason === "context" ? "warning" : "info");
    const computed = outcome.prompt_tokens - outcome.reused_tokens;
    this.#footer.textContent = format.list(
      `Read ${format.count(computed)} new of ${format.count(outcome.prompt_tokens)} tokens`,
      `wrote ${format.count(tokens)}`,
      speed && `${format.compact(speed)} tokens/s`,
    );
  }

  /** Ends it early, with what was written so far. @param {string} [error] unless it was stopped */
  abandon(error) {
    this.#close(error ?? "Stopped.", error ? "error" : "info");
    if (!this.isGiven) this.#footer.textContent = UNSEEN;
  }

  /** @param {string} remark @param {"info" | "warning" | "error"} kind */
  #close(remark, kind) {
    this.#remark = remark;
    if (remark) this.#footer.before(element("p", { className: `notice ${kind}` }, remark));
    this.element.ariaBusy = "false";
  }
}
