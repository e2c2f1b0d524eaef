// The prompt box: streams from the open run, or from a pretrained model.
import { byId } from "../cell/dom.js";
import { AttentionView } from "./attention.js";
import { call, noteStorageChange } from "./backend.js";
import { valueOf } from "./fields.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";
import { confirmFit } from "./platform.js";
import { TokenView } from "./tokens.js";

const PRETRAINED = { distilgpt2: "DistilGPT-2 (353 MB)", gpt2: "GPT-2 (548 MB)" };

export class PromptBox {
  #notices = new Notices(byId("prompt-notices"));
  #tokens = new TokenView();
  #attention = new AttentionView(this.#notices);
  #select = byId("prompt-model");
  #thisRun = new Option("This run", "run");
  #starting = new Option("", "origin");
  #isGenerating = false;
  #agreedSource = "";
  /** @type {import("./session.js").Run | undefined} */
  #run;
  #session;
  #setup;

  /**
   * @param {import("./session.js").Session} session
   * @param {import("./setup.js").Setup} setup
   */
  constructor(session, setup) {
    this.#session = session;
    this.#setup = setup;
    const others = Object.entries(PRETRAINED).map(([name, label]) => new Option(label, name));
    this.#select.append(this.#thisRun, ...others);
    this.#select.onchange = () => this.#render();
    session.addEventListener("change", () => this.#followRun());
    setup.addEventListener("change", () => this.#followSetup());
    byId("prompt-form").onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      if (this.#isGenerating) this.#stop();
      else this.#generate();
    };
    byId("prompt").onkeydown = (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      byId("generate").click();
    };
  }

  #followRun() {
    const run = this.#session.run?.isLoaded ? this.#session.run : undefined;
    if (run !== this.#run) {
      this.#run = run;
      if (run) this.#select.value = "run";
      if (this.#isGenerating) this.#stop();
      this.#attention.hide();
    }
    this.#render();
  }

  #followSetup() {
    const { origin } = this.#setup;
    this.#starting.text = origin?.name ?? "";
    if (!origin || Object.hasOwn(PRETRAINED, origin.name)) this.#starting.remove();
    else if (!this.#starting.isConnected) this.#select.append(this.#starting);
    this.#render();
  }

  #render() {
    const lacksModel = this.#select.value === "run" && !this.#run;
    const button = byId("generate");
    button.textContent = this.#isGenerating ? "Cancel" : "Generate";
    button.disabled = !this.#isGenerating && (!this.#session.isReady || lacksModel);
    if (this.#isGenerating) return;
    byId("prompt-status").textContent = lacksModel
      ? "Train a model first, or choose a pretrained one."
      : "";
  }

  /** The pretrained model to prompt, or null for the open run. */
  get #source() {
    const { value } = this.#select;
    const { origin, device, plan } = this.#setup;
    if (value === "run") return null;
    const model = value === "origin" ? origin : { name: value, files: null };
    return { ...model, device, precision: plan.settings.precision };
  }

  async #generate() {
    const source = this.#source;
    if (!(await this.#mayLoad(source)) || this.#isGenerating) return;
    const run = this.#run;
    const prompt = byId("prompt").value;
    const options = {
      max_new_tokens: valueOf(byId("prompt-tokens")),
      temperature: valueOf(byId("temperature")),
      top_k: valueOf(byId("top-k")),
      top_p: valueOf(byId("top-p")),
      // The trainer seeds the global generator at each step, so its draws would repeat.
      seed: Math.floor(Math.random() * 2 ** 24),
    };
    const status = byId("prompt-status");
    /** @type {import("./backend.js").Progress} */
    const showProgress = (...report) => (status.textContent = format.progress(...report));
    const append = (/** @type {string} */ text) => {
      status.textContent = "";
      this.#tokens.append(text);
    };

    this.#isGenerating = true;
    this.#render();
    this.#notices.clear();
    this.#attention.hide();
    this.#tokens.begin(prompt);
    showProgress("Starting", 0, 0);
    try {
      const generation = await call(
        "prompt:generate",
        source,
        prompt,
        options,
        showProgress,
        append,
      );
      for (const notice of generation.notices) this.#notices.show(notice);
      if (run === this.#run) {
        showProgress("Working out the probabilities", 0, 0);
        const tokens = await call("prompt:probabilities", source, generation.ids);
        this.#tokens.colour(tokens.slice(generation.prompt_length));
      }
      if (run === this.#run) this.#attention.show(source, generation);
    } catch (error) {
      this.#notices.fail(error);
    }
    this.#isGenerating = false;
    this.#render();
    if (source) noteStorageChange();
  }

  /** Asks only once for each pretrained model. @param {unknown} source */
  async #mayLoad(source) {
    const key = JSON.stringify(source);
    if (!source || key === this.#agreedSource) return true;
    const agrees = await confirmFit(() => call("prompt:footprint_of", source), "a smaller model");
    if (agrees) this.#agreedSource = key;
    return agrees;
  }

  #stop() {
    call("prompt:stop").catch((error) => this.#notices.fail(error));
  }
}
