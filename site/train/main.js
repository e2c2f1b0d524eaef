// The training page: starts Python, joins the parts, and brings Python back if it dies.
import { byId } from "../cell/dom.js";
import { call, faults, python } from "./backend.js";
import { follow, showAdapter, showDevice, showFailedStart } from "./device.js";
import { showExports } from "./export.js";
import { Notices } from "./notices.js";
import { PromptBox } from "./prompt.js";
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

follow(python, notices);

python.on("fatal", (error) => {
  // A start that failed is not tried again unasked, or it could loop for ever.
  if (!session.isReady) return showFailedStart(error, notices, restart);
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
    showAdapter(capabilities.adapter, notices);
    await storage.connect(capabilities.storage_error);
  } catch (error) {
    showFailedStart(error, notices, restart);
  }
}

function restart() {
  session.setReady(false);
  showDevice("starting", "Restarting Python…");
  python.restart();
  connect();
}
