// The conversation: sending, stopping, editing, and keeping what was typed.
import { byId, download } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { ask } from "../train/controls.js";
import { valueOf } from "../train/fields.js";
import { confirmFit } from "../train/platform.js";
import { explain } from "./errors.js";
import { Models } from "./models.js";
import { submitOnEnter, Turn } from "./turn.js";

const FOLLOWING_PIXELS = 48;
const SEEDS = 2 ** 24;

/** Fires "stuck" when Stop is pressed again, which only a new interpreter can answer. */
export class Chat extends EventTarget {
  /** @type {Turn[]} */
  #turns = [];
  #models = new Models();
  #isReady = false;
  /** @type {"working" | "stopping" | undefined} */
  #activity;
  #picker;

  /** @param {import("./picker.js").Picker} picker */
  constructor(picker) {
    super();
    this.#picker = picker;
    picker.addEventListener("change", () => this.#render());
    onSubmit("model-form", () => this.load());
    onSubmit("composer", () => this.#send());
    submitOnEnter(byId("message"), byId("send"));
    // The second half of a double click is no wish to force anything.
    byId("stop").onclick = (/** @type {MouseEvent} */ { detail }) => detail < 2 && this.#stop();
    byId("new-chat").onclick = () => this.#clear();
    byId("save").onclick = () => this.#save();
    // The browser cannot point at an invalid input that is folded away.
    byId("advanced").addEventListener("invalid", () => (byId("advanced").open = true), true);
    addEventListener("keydown", ({ key, isComposing }) => {
      const isForOthers = isComposing || byId("question-dialog").open;
      if (key === "Escape" && !isForOthers && this.#activity === "working") this.#stop();
    });
    addEventListener("beforeunload", (event) => {
      const typed = byId("message").value + byId("system").value;
      if (this.#turns.length || typed.trim()) event.preventDefault();
    });
  }

  /** Whether Python takes calls. */
  get isReady() {
    return this.#isReady;
  }

  set isReady(isReady) {
    this.#isReady = isReady;
    this.#render();
  }

  /** Loads what is chosen, ahead of the first message. */
  async load() {
    if (!this.#isIdle || !this.#picker.check()) return;
    await this.#work(async () => {
      try {
        const { sources } = this.#picker;
        for (const side of sources.keys()) await this.#loadSide(side, sources);
      } catch (error) {
        const message = this.#isStopping ? undefined : explain(error);
        if (message) this.#picker.notices.show(message, { kind: "error", topic: "error" });
      }
    });
  }

  get #isIdle() {
    return this.#isReady && !this.#activity;
  }

  get #isStopping() {
    return this.#activity === "stopping";
  }

  /** Whether a reply can be asked for. If a form is at fault, it says so. */
  #check() {
    return this.#isIdle && this.#picker.check() && byId("reply-form").reportValidity();
  }

  #send() {
    const text = byId("message").value;
    if (!text.trim() || !this.#check()) return;
    const turn = new Turn(text, {
      edit: (...edit) => this.#edit(...edit),
      regenerate: () => this.#check() && this.#answer(turn),
    });
    this.#turns.push(turn);
    byId("turns").append(turn.element);
    byId("message").value = "";
    this.#answer(turn);
  }

  /** @param {Turn} turn @param {string} text */
  async #edit(turn, text) {
    if (!this.#check()) return;
    const kept = this.#turns.indexOf(turn) + 1;
    const later = this.#turns.length - kept;
    const question = {
      question: later === 1 ? "Drop your later message?" : `Drop your ${later} later messages?`,
      detail: "The conversation goes on from the edit. To keep a copy, cancel and download it.",
      accept: "Drop",
    };
    if (later && !((await ask(question)) && this.#check())) return;
    for (const { element } of this.#turns.splice(kept)) element.remove();
    turn.question = text;
    await this.#answer(turn);
  }

  /** Has each side answer in turn. @param {Turn} turn the last */
  async #answer(turn) {
    const { sources } = this.#picker;
    const options = readOptions();
    turn.expect(sources.map(({ label }) => label));
    byId("announcement").textContent = "Answering…";
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
    await this.#work(async () => {
      for (const [side, reply] of turn.replies.entries()) {
        const earlier = this.#turns.slice(0, -1).flatMap((each) => each.messages(side));
        const messages = [...earlier, { role: "user", content: turn.question }];
        const append = (/** @type {string} */ piece) => following(() => reply.append(piece));
        try {
          await this.#loadSide(side, sources);
          const outcome =
            this.#mayGoOn(side, sources) &&
            (await this.#models.reply(side, messages, options, append));
          following(() => (outcome ? reply.finish(outcome) : reply.abandon()));
        } catch (error) {
          following(() => reply.abandon(this.#isStopping ? undefined : explain(error)));
        }
      }
    });
    // A screen reader gets each reply once and whole, and not token by token.
    byId("announcement").textContent = turn.replies.map(({ summary }) => summary).join("\n");
  }

  /** @param {number} side @param {import("./picker.js").Source[]} sources */
  async #loadSide(side, sources) {
    if (!this.#mayGoOn(side, sources) || this.#models.has(sources[side], side)) return;
    // A base without adapters shares the run's weights, so it needs nothing more.
    const measure = async () =>
      sources[side].kind === "frozen" ? 0 : this.#models.footprint(sources.slice(0, side + 1));
    const remedy = side ? "the run without its base model" : "a smaller model or fewer bits";
    if (!(await confirmFit(measure, remedy))) this.#activity = "stopping";
    if (!this.#isStopping) await this.#models.load(sources[side], side);
  }

  /**
   * A base answers only beside its run, whose tokenizer and perhaps weights it uses.
   * @param {number} side
   * @param {import("./picker.js").Source[]} sources
   */
  #mayGoOn(side, [first]) {
    return !this.#isStopping && (side === 0 || this.#models.has(first, 0));
  }

  /** @param {() => Promise<void>} work which reports its own errors */
  async #work(work) {
    this.#activity = "working";
    this.#render();
    keepFocus("stop");
    await work();
    this.#activity = undefined;
    const hadFocus = document.activeElement === byId("stop");
    this.#render();
    if (hadFocus) byId("message").focus({ preventScroll: true });
  }

  #stop() {
    if (this.#isStopping) this.dispatchEvent(new Event("stuck"));
    else this.#models.stop();
    this.#activity = "stopping";
    this.#render();
  }

  async #clear() {
    const detail = "This one cannot be brought back. To keep a copy, cancel and download it.";
    if (!(await ask({ question: "Start a new chat?", detail, accept: "Start anew" }))) return;
    this.#turns = [];
    byId("turns").replaceChildren();
    this.#render();
    byId("message").focus();
  }

  /** Downloads the conversation as one record that the trainer takes. */
  #save() {
    const { system } = readOptions();
    const messages = this.#turns.flatMap((turn) => {
      const exchange = turn.messages(0);
      return exchange.length ? exchange : [{ role: "user", content: turn.question }];
    });
    if (system !== null) messages.unshift({ role: "system", content: system });
    download(URL.createObjectURL(new Blob([`${JSON.stringify({ messages })}\n`])), "chat.jsonl");
  }

  #render() {
    const { sources } = this.#picker;
    const isLoaded =
      sources.length > 0 && sources.every((each, side) => this.#models.has(each, side));
    byId("chat").dataset.state = this.#activity ?? (this.#isReady ? "idle" : "starting");
    byId("send").disabled = !this.#isIdle;
    byId("send").hidden = Boolean(this.#activity);
    byId("stop").hidden = !this.#activity;
    byId("stop").textContent = this.#isStopping ? "Force stop" : "Stop";
    byId("load").disabled = !this.#isIdle || isLoaded;
    byId("save").disabled = this.#turns.length === 0;
    byId("new-chat").disabled = this.#turns.length === 0 || Boolean(this.#activity);
    for (const turn of this.#turns) turn.mayAsk = this.#isIdle;
    show("model-status", isLoaded ? "Loaded." : "");
    show("context", describeContext(this.#turns.findLast((turn) => turn.replies[0]?.outcome)));
  }
}

/** The attributes that Python's `Conversation` is given for a reply. */
function readOptions() {
  const inputs = [...byId("options").elements];
  const system = byId("system").value;
  return {
    ...Object.fromEntries(inputs.map((input) => [input.name, valueOf(input)])),
    system: system.trim() ? system : null,
    seed: Math.floor(Math.random() * SEEDS),
  };
}

/** @param {Turn | undefined} turn */
function describeContext(turn) {
  const outcome = turn?.replies[0].outcome;
  if (!outcome) return "";
  const used = format.count(outcome.prompt_tokens + outcome.tokens);
  return `${used} of the context's ${format.count(outcome.context)} tokens`;
}

/**
 * Keeps the end in view through a change, unless the user has scrolled away.
 * @param {() => void} change
 */
function following(change) {
  const scroller = byId("scroller");
  const distance = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  change();
  if (distance < FOLLOWING_PIXELS) scroller.scrollTop = scroller.scrollHeight;
}

/** Moves the focus on if its button was just disabled or removed. @param {string} id */
function keepFocus(id) {
  if (document.activeElement?.matches("body, :disabled")) byId(id).focus();
}

/** A live region speaks each time that it is written to. @param {string} id @param {string} text */
function show(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** @param {string} id @param {() => void} listener */
function onSubmit(id, listener) {
  byId(id).onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    listener();
  };
}
