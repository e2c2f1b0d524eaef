// The chat page: starts Python, joins the parts, and brings Python back if it dies.
import { byId } from "../cell/dom.js";
import { follow, showAdapter, showDevice, showFailedStart } from "../train/device.js";
import { Notices } from "../train/notices.js";
import { python } from "./backend.js";
import { Chat } from "./chat.js";
import { Picker } from "./picker.js";

const notices = new Notices(byId("notices"));
const picker = new Picker();
const chat = new Chat(picker);
let hasStarted = false;

follow(python, notices);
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
    showAdapter(capabilities.adapter, notices);
  } catch (error) {
    return showFailedStart(error, notices, restart);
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
