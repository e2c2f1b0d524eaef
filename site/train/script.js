// The dialog that shows a run as a Python program.
import { byId, download, element } from "../cell/dom.js";
import { call } from "./backend.js";

/** @type {Record<string, string>} */
const CLASSES = {
  Comment: "comment",
  String: "string",
  FormatString: "string",
  Number: "number",
  Boolean: "number",
  None: "number",
};

/**
 * Shows the open run's program if there is one, with a way to that of the form, and back.
 * @param {import("./session.js").Session} session
 * @param {import("./setup.js").Setup} setup
 * @param {import("./notices.js").Notices} notices
 */
export function offerScripts(session, setup, notices) {
  /** @param {boolean} prefersRun */
  async function show(prefersRun) {
    const run = session.run?.isLoaded ? session.run : undefined;
    const shownRun = prefersRun ? run : undefined;
    byId("script-dialog").close(); // The form may have to point at a field.
    if (!shownRun && !setup.check()) return;
    byId("script-title").textContent = shownRun
      ? `The Python of the run ${shownRun.name}`
      : "The Python of the form";
    const other = byId("other-script");
    other.hidden = !run;
    other.textContent = shownRun ? "Show the form's" : "Show the run's";
    other.onclick = () => show(!shownRun);
    try {
      await showScript(await (shownRun ? call("run:script") : call("form:script", setup.plan)));
    } catch (error) {
      notices.fail(error);
    }
  }
  byId("show-python").onclick = () => show(true);
}

/** @param {string} source */
async function showScript(source) {
  const copy = byId("copy-script");
  copy.textContent = "Copy";
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source);
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(byId("script"));
      copy.textContent = "Selected: press Ctrl+C";
    }
  };
  byId("save-script").onclick = () =>
    download(URL.createObjectURL(new Blob([source], { type: "text/x-python" })), "train.py");
  byId("script").textContent = source;
  byId("script-dialog").showModal();
  // The parser is large, and the text can do without it.
  const editor = await import("../vendor/codemirror.js").catch(() => undefined);
  if (editor) byId("script").replaceChildren(...highlight(source, editor.pythonLanguage.parser));
}

/** @param {string} source @param {import("@lezer/common").Parser} parser */
function highlight(source, parser) {
  /** @type {(Node | string)[]} */
  const parts = [];
  let done = 0;
  parser.parse(source).iterate({
    enter({ name, from, to }) {
      const text = source.slice(from, to);
      // The grammar names each keyword after itself.
      const className = CLASSES[name] ?? (/^[a-z]+$/.test(name) && "keyword");
      if (!className) return true;
      parts.push(source.slice(done, from), element("span", { className }, text));
      done = to;
      return false;
    },
  });
  return [...parts, source.slice(done)];
}
