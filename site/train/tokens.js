// Generated tokens, coloured by probability, and the alternatives to the one pointed at.
import { byId, element } from "../cell/dom.js";
import * as format from "../shared/format.js";

/**
 * @typedef {{ id: number, text: string, probability: number }} Candidate
 * @typedef {Candidate & { alternatives: Candidate[] }} Token
 */

// The colour is full at a probability of one in a thousand.
const FULL_SURPRISE = Math.log(1000);

export class TokenView {
  #output = byId("output");
  /** @type {Token[]} */
  #tokens = [];
  /** @type {HTMLElement[]} */
  #spans = [];
  #selected = 0;

  constructor() {
    this.#output.onpointerover = (/** @type {any} */ { target }) =>
      this.#select(this.#spans.indexOf(target));
    this.#output.onkeydown = (/** @type {KeyboardEvent} */ event) => {
      const at = this.#selected;
      const moves = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: this.#spans.length - 1 };
      const index = moves[/** @type {keyof typeof moves} */ (event.key)];
      if (index === undefined || event.altKey || event.shiftKey) return;
      event.preventDefault();
      this.#select(index);
      this.#spans[index]?.scrollIntoView({ block: "nearest" });
    };
  }

  /** @param {string} prompt */
  begin(prompt) {
    this.#tokens = [];
    this.#spans = [];
    this.#output.replaceChildren(element("b", {}, prompt));
    byId("alternatives").replaceChildren();
    byId("scale").hidden = true;
  }

  /** @param {string} text */
  append(text) {
    const { scrollTop, clientHeight, scrollHeight } = this.#output;
    byId("generation").hidden = false;
    this.#output.append(text);
    if (scrollTop + clientHeight >= scrollHeight - 2) this.#output.scrollTop = scrollHeight;
  }

  /** @param {Token[]} tokens the new ones, which take the place of the text that was appended */
  colour(tokens) {
    this.#tokens = tokens;
    this.#spans = tokens.map(({ text, probability }) => {
      const span = element("span", { className: /^\n+$/.test(text) ? "break" : "" }, text);
      const surprise = Math.min(1, -Math.log(probability) / FULL_SURPRISE);
      span.style.setProperty("--surprise", surprise.toFixed(3));
      return span;
    });
    this.#output.replaceChildren(this.#output.firstChild, ...this.#spans);
    byId("scale").hidden = false;
    this.#select(0);
  }

  /** @param {number} index */
  #select(index) {
    const token = this.#tokens[index];
    if (!token) return;
    this.#spans[this.#selected]?.classList.remove("selected");
    this.#spans[index].classList.add("selected");
    this.#selected = index;
    const isListed = token.alternatives.some(({ id }) => id === token.id);
    const rows = [...token.alternatives, ...(isListed ? [] : [token])].map((candidate) => {
      const row = element(
        "li",
        { ariaCurrent: String(candidate.id === token.id) },
        element("code", {}, format.token(candidate.text)),
        element("span", {}, format.percent(candidate.probability)),
      );
      row.style.setProperty("--probability", String(candidate.probability));
      return row;
    });
    const caption = element("p", { className: "hint" }, `Likeliest for token ${index + 1}`);
    byId("alternatives").replaceChildren(caption, element("ol", {}, ...rows));
  }
}
