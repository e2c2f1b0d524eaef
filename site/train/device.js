// The badge that says how far Python has started, and then what it computes on.
import { byId } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { integratedGpuAdvice } from "./platform.js";

/** @typedef {import("./notices.js").Notices} Notices */

/**
 * @param {"starting" | "fast" | "slow" | "failed"} state
 * @param {string} text
 */
export function showDevice(state, text, fraction = 0) {
  byId("device").dataset.state = state;
  byId("device-name").textContent = text;
  byId("start-progress").value = fraction;
  byId("start-progress").hidden = state !== "starting";
}

/**
 * Shows Python's progress in the badge, and its warnings as notices.
 * @param {import("../js_bridge/host.js").Python} python
 * @param {Notices} notices
 */
export function follow(python, notices) {
  python.on("progress", ({ stage, fraction }) => {
    if (fraction < 1) showDevice("starting", `${stage}…`, fraction);
  });
  python.on("warning", (message) => notices.show(message, { kind: "warning" }));
  python.on("stderr", (text) => console.warn(text));
}

/** @param {any} error @param {Notices} notices @param {() => void} restart */
export function showFailedStart(error, notices, restart) {
  showDevice("failed", "Python could not start");
  const action = { label: "Try again", perform: restart };
  notices.show(error.message, { kind: "error", topic: "start", action });
}

/**
 * @param {import("./backend.js").Adapter | null} adapter
 * @param {Notices} notices
 */
export function showAdapter(adapter, notices) {
  if (!adapter) {
    showDevice("slow", "CPU · no GPU");
    const message =
      "This browser offers no WebGPU, so the page runs on the CPU. Everything works, " +
      "but only small models are quick. WebGPU needs a recent browser, HTTPS or localhost, and " +
      "hardware acceleration turned on.";
    return notices.show(message, { kind: "warning" });
  }
  const { name, is_software: isSoftware, features } = adapter;
  const text = format.list(
    "WebGPU",
    isSoftware ? `${name} (software)` : name,
    features.some((feature) => feature.endsWith("subgroup-matrix")) && "tensor cores",
  );
  showDevice(isSoftware ? "slow" : "fast", text);
  const advice = integratedGpuAdvice(adapter);
  if (advice) notices.show(advice, { action: { label: "Close", perform() {} } });
}
