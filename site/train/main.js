// The training page: starts Python, joins the parts, and brings Python back if it dies.
import { byId } from "../cell/dom.js";
import { call, faults, python } from "./backend.js";
import { showExports } from "./export.js";
import * as format from "../shared/format.js";
import { Notices } from "./notices.js";
import { PromptBox } from "./prompt.js";
import { integratedGpuAdvice } from "./platform.js";
import { offerScripts } from "./script.js";
import { Session } from "./session.js";
import { Setup } from "./setup.js";
import { Storage } from "./storage.js";

const notices = new Notices(byId("notices"));
const setup = new Setup();
const session = new Session(setup);
const storage = new Storage(session, setup);
new PromptBox(session, setup);
offerScripts(session, setup, notices);

byId("setup").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  session.start();
};

byId("export").onclick = async () => {
  await storage.refresh();
  const { run } = session;
  if (!run) return;
  const saved = run.isStored ? storage.find(run.name) : undefined;
  showExports(run.name, saved, run.isLoaded ? run : undefined);
};

python.on("progress", ({ stage, fraction }) => {
  if (fraction < 1) showDevice("starting", `${stage}…`, fraction);
});
python.on("warning", (message) => notices.show(message, { kind: "warning" }));
python.on("stderr", (text) => console.warn(text));

python.on("fatal", (error) => {
  // A start that failed is not tried again unasked, or it could loop for ever.
  if (!session.isReady) return showFailedStart(error);
  session.lose(
    `${error.message.replace(/\.$/, "")}. It was restarted, with your text and settings.`,
  );
  restart();
});

session.addEventListener("stuck", restart);

faults.addEventListener("devicelost", () => {
  const cause = "The GPU device was lost, as can happen after sleep or a driver reset.";
  call("run:forget_device").catch((error) => notices.fail(error));
  if (session.run?.device === "webgpu") session.lose(cause);
  else notices.show(`${cause} Try again, and a new one is opened.`, { kind: "error" });
});

connect();

async function connect() {
  try {
    await python.ready;
    showDevice("starting", "Opening the GPU…", 0.9);
    /** @type {import("./backend.js").Capabilities} */
    const capabilities = await call("page:prepare");
    await setup.connect(capabilities);
    session.setReady(true);
    showAdapter(capabilities.adapter);
    await storage.connect(capabilities.storage_error);
  } catch (error) {
    showFailedStart(error);
  }
}

function restart() {
  session.setReady(false);
  showDevice("starting", "Restarting Python…");
  python.restart();
  connect();
}

/** @param {any} error */
function showFailedStart(error) {
  showDevice("failed", "Python could not start");
  const action = { label: "Try again", perform: restart };
  notices.show(error.message, { kind: "error", topic: "start", action });
}

/** @param {import("./backend.js").Capabilities["adapter"]} adapter */
function showAdapter(adapter) {
  if (adapter) {
    const { name, is_software: isSoftware, features } = adapter;
    const text = format.list(
      "WebGPU",
      isSoftware ? `${name} (software)` : name,
      features.some((feature) => feature.endsWith("subgroup-matrix")) && "tensor cores",
    );
    showDevice(isSoftware ? "slow" : "fast", text);
    const advice = integratedGpuAdvice(adapter);
    if (advice) notices.show(advice, { action: { label: "Close", perform() {} } });
    return;
  }
  showDevice("slow", "CPU · no GPU");
  const message =
    "This browser offers no WebGPU, so the page runs on the CPU. Everything works, " +
    "but only small models are quick. WebGPU needs a recent browser, HTTPS or localhost, and " +
    "hardware acceleration turned on.";
  notices.show(message, { kind: "warning" });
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
