// The memory that a run will take, shown before it starts.
import { byId, element } from "../cell/dom.js";
import { call } from "./backend.js";
import * as format from "../shared/format.js";
import { explain } from "./notices.js";
import { phoneWarning } from "./platform.js";

const PARTS = ["weights", "gradients", "optimizer", "activations"];
let latest = 0;

/** @param {import("./setup.js").Plan} plan */
export async function showEstimate(plan) {
  const { settings, keep } = plan;
  const request = ++latest;
  byId("estimate").ariaBusy = "true";
  try {
    const estimate = await call("form:estimate", plan);
    if (request === latest) draw(estimate, keep, !settings.init && settings.tokenizer === "char");
  } catch (error) {
    if (request === latest) clearEstimate(explain(error));
  }
}

/** @param {string} [problem] why there is none */
export function clearEstimate(problem = "") {
  latest += 1;
  byId("estimate").ariaBusy = "false";
  byId("estimate-total").textContent = "–";
  for (const part of ["bar", "parts", "detail"]) byId(`estimate-${part}`).replaceChildren();
  byId("estimate-error").textContent = problem;
  byId("estimate-error").hidden = !problem;
  byId("estimate-warning").hidden = true;
}

/**
 * @param {Record<string, number>} estimate
 * @param {boolean} keep
 * @param {boolean} isRough whether the vocabulary, which depends on the text, was guessed
 */
function draw(estimate, keep, isRough) {
  clearEstimate();
  byId("estimate-total").textContent = format.memory(estimate.total);
  const warning = phoneWarning(estimate.footprint);
  byId("estimate-warning").textContent = warning;
  byId("estimate-warning").hidden = !warning;
  for (const [index, part] of PARTS.entries()) {
    const title = `${part}: ${format.memory(estimate[part])}`;
    const share = byId("estimate-bar").appendChild(element("span", { title }));
    const key = byId("estimate-parts").appendChild(
      element("li", { className: "key", title }, part),
    );
    share.style.flexGrow = (100 * estimate[part]) / estimate.total;
    for (const { style } of [share, key]) style.setProperty("--key", `var(--series-${index + 1})`);
  }
  const { parameters, trainable_parameters: trained, checkpoint } = estimate;
  byId("estimate-detail").textContent = format.list(
    `${isRough ? "≈ " : ""}${format.compact(parameters)} parameters`,
    trained < parameters && `${format.compact(trained)} trained`,
    keep && `${format.size(checkpoint)} on disk`,
  );
}
