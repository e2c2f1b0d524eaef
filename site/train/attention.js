// The attention map of the last generation, by layer and head.
import { byId, element } from "../cell/dom.js";
import { call } from "./backend.js";
import * as format from "../shared/format.js";

// More tokens than this cannot be labelled legibly.
const TOKENS = 32;

export class AttentionView {
  /** @type {{ source: unknown, ids: number[] } | undefined} */
  #subject;
  /** @type {{ labels: string[], maps: number[][][] } | undefined} */
  #layer;
  #latest = 0;
  #notices;

  /** @param {import("./notices.js").Notices} notices */
  constructor(notices) {
    this.#notices = notices;
    byId("attention").ontoggle = byId("layer").onchange = () => this.#load();
    byId("head").onchange = () => this.#draw();
  }

  /** @param {unknown} source @param {{ ids: number[], layers: number, heads: number }} generation */
  show(source, { ids, layers, heads }) {
    this.#subject = { source, ids: ids.slice(0, TOKENS) };
    fillSelect(byId("layer"), layers);
    fillSelect(byId("head"), heads);
    byId("attention").hidden = false;
    this.#load();
  }

  hide() {
    this.#latest += 1;
    this.#subject = this.#layer = undefined;
    byId("attention").hidden = true;
    byId("attention-map").replaceChildren();
  }

  async #load() {
    if (!this.#subject || !byId("attention").open) return;
    const request = ++this.#latest;
    const { source, ids } = this.#subject;
    byId("attention-map").ariaBusy = "true";
    try {
      const layer = await call("prompt:attention", source, ids, byId("layer").selectedIndex);
      if (request !== this.#latest) return;
      this.#layer = layer;
      this.#draw();
    } catch (error) {
      this.#notices.fail(error);
    }
    byId("attention-map").ariaBusy = "false";
  }

  #draw() {
    if (!this.#layer) return;
    const labels = this.#layer.labels.map(format.token);
    /** @param {string} scope @param {string} label */
    const heading = (scope, label) => element("th", { scope }, element("span", {}, label));
    const rows = this.#layer.maps[byId("head").selectedIndex].map((weights, query) => {
      const cells = weights.slice(0, query + 1).map((weight, key) => {
        const title = `${labels[query]} → ${labels[key]}: ${format.percent(weight)}`;
        const cell = element("td", { title });
        // The root keeps attention that is spread over many tokens visible.
        cell.style.setProperty("--weight", Math.sqrt(weight).toFixed(3));
        return cell;
      });
      return element("tr", {}, heading("row", labels[query]), ...cells);
    });
    const keys = labels.map((label) => heading("col", label));
    const table = byId("attention-map");
    table.classList.toggle(
      "words",
      labels.some((label) => label.length > 1),
    );
    table.replaceChildren(...rows, element("tr", {}, element("th"), ...keys));
  }
}

/** @param {HTMLSelectElement} select @param {number} length */
function fillSelect(select, length) {
  if (select.length === length) return;
  select.replaceChildren(...Array.from({ length }, (_, index) => new Option(String(index))));
}
