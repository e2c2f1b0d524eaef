// The page's Python: chat_page.py in a worker, with the training page's for the GPU and the runs.
import { Python } from "../js_bridge/host.js";

export const python = new Python({
  modules: {
    training_page: new URL("../train/training_page.py", import.meta.url),
    chat_page: new URL("chat_page.py", import.meta.url),
  },
});
