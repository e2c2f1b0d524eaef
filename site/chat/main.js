// The chat page: starts Python, joins the parts, and brings Python back if it dies.
import { byId } from "../cell/dom.js";
import * as format from "../shared/format.js";
import { Notices } from "../train/notices.js";
import { integratedGpuAdvice } from "../train/platform.js";
import { python } from "./backend.js";
import { Chat } from "./chat.js";
import { Picker } from "./picker.js";

const NO_WEBGPU =
  "This browser offers no WebGPU, so the model runs on the CPU, which is much slower. " +
  "WebGPU needs a recent browser, HTTPS or localhost, and hardware acceleration turned on.";

const notices = new Notices(byId("notices"));
const picker = new Picker();
const chat = new Chat(picker);
let hasStarted = false;

python.on("progress", ({ stage, fraction }) => {
  if (fraction < 1) showDevice("starting", `${stage}…`, fraction);
});
python.on("warning", (message) => notices.show(message, { kind: "warning" }));
python.on("stderr", (text) => console.warn(text));
// A start that failed is not tried again unasked, or it could loop for ever.
python.on("fatal", () => chat.isReady && restart());
chat.addEventListener("stuck", restart);

// Another tab may have trained meanwhile.
addEventListener("focus", () => chat.isReady && picker.refresh());
addEventListener("hashchange", async () => {
  if (!chat.isReady) return;
  await picker.refresh();
  followAddress();
});

connect();

async function connect() {
  try {
    await python.ready;
    showDevice("starting", "Opening the GPU…", 0.9);
    /** @type {import("../train/backend.js").Capabilities} */
    const capabilities = await python.call("training_page:prepare");
    await picker.connect(capabilities);
    showAdapter(capabilities.adapter);
  } catch (/** @type {any} */ error) {
    showDevice("failed", "Python could not start");
    const action = { label: "Try again", perform: restart };
    return notices.show(error.message, { kind: "error", topic: "start", action });
  }
  chat.isReady = true;
  // After a restart, it may be this very run that Python died of.
  if (!hasStarted) followAddress();
  hasStarted = true;
}

function followAddress() {
  if (picker.followAddress() && picker.sources.length) chat.load();
}

function restart() {
  showDevice("starting", "Restarting Python…");
  python.restart();
  chat.isReady = false;
  connect();
}

/** @param {import("../train/backend.js").Capabilities["adapter"]} adapter */
function showAdapter(adapter) {
  if (!adapter) {
    showDevice("slow", "CPU · no GPU");
    return notices.show(NO_WEBGPU, { kind: "warning" });
  }
  const { name, is_software: isSoftware } = adapter;
  const text = format.list("WebGPU", isSoftware ? `${name} (software)` : name);
  showDevice(isSoftware ? "slow" : "fast", text);
  const advice = integratedGpuAdvice(adapter);
  if (advice) notices.show(advice, { action: { label: "Close", perform() {} } });
}

/**
 * @param {"starting" | "fast" | "slow" | "failed"} state
 * @param {string} text
 */
function showDevice(state, text, fraction = 0) {
  byId("device").dataset.state = state;
  byId("device-name").textContent = text;
  byId("start-progress").value = fraction;
  byId("start-progress").hidden = state !== "starting";
}
