// A message of the user's, which can be edited, and the replies to it.
import { element } from "../cell/dom.js";
import { Reply } from "./reply.js";

/**
 * @typedef {object} Actions
 * @property {(turn: Turn, text: string) => void} edit
 * @property {(turn: Turn) => void} regenerate
 */

export class Turn {
  /** @type {Reply[]} The model's, and perhaps its base's. */
  replies = [];

  #words = element("p", { className: "words", dir: "auto" });
  #edit = element("button", { className: "quiet" }, "Edit");
  #question = element("div", { className: "question", role: "group", ariaLabel: "You" });
  #answers = element("div", { className: "replies" });
  #again = element("button", { className: "quiet again" }, "Regenerate");
  #submit = element("button", { className: "primary" }, "Send the edit");
  #actions;

  /** @param {string} text @param {Actions} actions */
  constructor(text, actions) {
    this.#actions = actions;
    this.question = text;
    this.#edit.onclick = () => this.#openEditor();
    this.#again.onclick = () => actions.regenerate(this);
    this.element = element("li", {}, this.#question, this.#answers, this.#again);
  }

  get question() {
    return this.#words.textContent;
  }

  /** Also closes the editor. */
  set question(text) {
    this.#words.textContent = text;
    this.#question.replaceChildren(this.#words, this.#edit);
  }

  /** @param {boolean} isAllowed whether a new reply can be asked for */
  set mayAsk(isAllowed) {
    this.#again.disabled = this.#submit.disabled = !isAllowed;
  }

  /** Replaces the replies by empty ones. @param {string[]} authors */
  expect(authors) {
    this.replies = authors.map((author) => new Reply(author));
    this.#answers.replaceChildren(...this.replies.map((reply) => reply.element));
  }

  /**
   * Returns the exchange as one side remembers it: with its own reply, or with the only one.
   * @param {number} side
   */
  messages(side) {
    const reply = this.replies[side] ?? this.replies[0];
    if (!reply?.isGiven) return [];
    return [
      { role: "user", content: this.question },
      { role: "assistant", content: reply.text },
    ];
  }

  #openEditor() {
    const input = element("textarea", { value: this.question, ariaLabel: "Edit", dir: "auto" });
    const cancel = element("button", { type: "button" }, "Cancel");
    const buttons = element("div", { className: "actions end" }, cancel, this.#submit);
    const form = element("form", {}, input, buttons);
    submitOnEnter(input, this.#submit);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (input.value.trim()) this.#actions.edit(this, input.value);
    };
    cancel.onclick = () => {
      this.#question.replaceChildren(this.#words, this.#edit);
      this.#edit.focus();
    };
    this.#question.replaceChildren(form);
    input.focus();
  }
}

/** @param {HTMLTextAreaElement} input @param {HTMLButtonElement} button */
export function submitOnEnter(input, button) {
  input.addEventListener("keydown", (event) => {
    // Enter also picks a word in an input method, which Safari shows only by this key code.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229)
      return;
    event.preventDefault();
    button.click();
  });
}
