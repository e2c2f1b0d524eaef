import { byId } from "../cell/dom.js";
import { Session } from "../cell/session.js";
import { Files } from "./files.js";
import { NotebookError, parse } from "./ipynb.js";
import { say } from "./notices.js";
import * as programs from "./programs.js";
import { Runner } from "./runner.js";
import { Script } from "./script.js";
import * as shelf from "./shelf.js";

/** @typedef {import("./runner.js").Program} Program */
/** @typedef {import("./notebook.js").Notebook} Notebook */

const SHARED_NOTICE =
  "This code came with the link and has not been run. Read it first: it can reach the network " +
  "and whatever this site has stored in your browser.";

const session = new Session();
const files = new Files(session, byId("files"), byId("files-summary"));
/** @type {Program | undefined} The program on show. */
let program;
/** @type {Program | undefined} One that was left while it ran, and goes on running. */
let left;

// A failure to start is reported by Run.
session.start().catch(() => {});
const { entries, helpers } = await loadGallery();
const runner = new Runner(session, files, helpers);

/** Fetches the list of examples and the modules that they import, as often as the user tries. */
async function loadGallery() {
  for (;;) {
    try {
      return await programs.loadGallery();
    } catch (/** @type {any} */ { message }) {
      await new Promise((resolve) => {
        say(`The examples could not be loaded: ${message}.`, "error", resolve, "Try again");
      });
    }
  }
}

/** Shows the program that the address names. It never runs it. */
async function open() {
  const { hash } = location;
  if (hash === program?.hash) return;
  const create = left?.hash === hash ? undefined : await load(hash);
  if (hash !== location.hash || hash === program?.hash) return;
  // Each program has editors of its own, so that Undo cannot bring its text into another's draft.
  const previous = program;
  program = create?.() ?? left;
  if (!program) return;
  if (program === left) left = undefined;
  if (previous && previous === runner.running) left = previous;
  else previous?.destroy();
  if (left) runner.sayBusy();
  else if (!create) say("");

  program.addEventListener("change", refresh);
  const isScript = program instanceof Script;
  document.body.classList.toggle("has-notebook", !isScript);
  byId(isScript ? "editor" : "notebook").replaceChildren(program.node);
  byId("run").disabled = false;
  refresh();
  await listPrograms();
}

/**
 * Fetches a program, and returns what makes it.
 * @param {string} hash
 * @returns {Promise<() => Program>}
 */
async function load(hash) {
  const notebook = programs.notebookIn(hash);
  const isShared = programs.isShared(hash);
  let original = "";
  try {
    if (notebook === null) original = await programs.loadOriginal(hash);
    say(isShared ? SHARED_NOTICE : "");
    if (notebook !== null) {
      const [{ Notebook }, entry] = await Promise.all([
        import("./notebook.js"),
        shelf.read(notebook),
      ]);
      if (!entry) throw new Error("it is not in this browser. Use Open notebook");
      return () => new Notebook(notebook, entry, runner);
    }
  } catch (error) {
    const cause = /** @type {Error} */ (error).message;
    if (notebook !== null) say(`${notebook} cannot be shown: ${cause}.`, "error");
    else if (isShared) say("This link is damaged or cut short.", "error");
    else say("This example cannot be loaded.", "error");
  }
  const name = scripts(hash).get(hash) ?? "The program";
  return () => new Script({ hash, name, original }, runner);
}

/** Returns the name of each script, by its address. @param {string} hash the current one */
function scripts(hash) {
  const names = new Map([["", "Scratch pad"]]);
  if (programs.isShared(hash)) names.set(hash, "Shared link");
  for (const { file, title } of entries) {
    names.set(`#example=${encodeURIComponent(file)}`, title);
  }
  return names;
}

async function listPrograms() {
  const notebooks = (await shelf.names()).map(
    (name) => new Option(name, programs.hashForNotebook(name)),
  );
  const [first, ...rest] = [...scripts(location.hash)].map(
    ([hash, name]) => new Option(name, hash),
  );
  byId("gallery").replaceChildren(first, ...notebooks, ...rest);
  byId("gallery").value = location.hash;
}

/** @param {File} file */
async function openNotebook(file) {
  try {
    const text = await file.text();
    parse(text);
    const hash = programs.hashForNotebook(await shelf.add(file.name, text));
    if (hash !== location.hash) history.pushState(null, "", hash);
    // A notebook that was missing has left an empty script under its address.
    if (program instanceof Script && program.hash === hash) program.hash = "#";
    await open();
    if (program?.isEdited)
      say(`${program.name} has your earlier work. Reset brings the file back.`);
  } catch (error) {
    const { message } = /** @type {Error} */ (error);
    const problem = error instanceof NotebookError ? message : `cannot be kept here: ${message}`;
    say(`${file.name} ${problem}.`, "error");
  }
}

async function closeNotebook() {
  const notebook = /** @type {Notebook} */ (program);
  const putBack = await notebook.discard();
  history.replaceState(null, "", location.pathname + location.search);
  await open();
  say(`${notebook.name} is removed from this browser.`, "", async () => {
    location.hash = programs.hashForNotebook(await putBack());
  });
}

async function share() {
  const { code } = /** @type {Script} */ (program);
  const link = new URL(await programs.hashFor(code), location.href).href;
  try {
    await navigator.clipboard.writeText(link);
    say("The link is on your clipboard. It carries the code, but not the files.");
  } catch {
    say(`Copy this link: ${link}`);
  }
}

function refresh() {
  const { running } = runner;
  if (left && left !== running) {
    say(`${left.name} has ended.${left instanceof Script ? " The output is its own." : ""}`);
    left.destroy();
    left = undefined;
  }
  const start = !program || program instanceof Script ? "Run" : "Run all";
  byId("run").textContent = running ? "Stop" : start;
  byId("status").textContent = running && session.isReady ? session.activity : session.status;
  byId("reset").hidden = !program?.isEdited;
  Object.assign(byId("lack"), { textContent: session.notice, hidden: !session.notice });
  // A notebook gets a new name when two tabs change it at once.
  if (program && byId("gallery").value !== program.hash) listPrograms();
}

/** @param {File[]} chosen */
function addFiles(chosen) {
  files.add(chosen);
  if (chosen.length > 0) byId("files-panel").open = true;
}

/** @param {string} button @param {string} input @param {(chosen: File[]) => void} take */
function pickWith(button, input, take) {
  byId(button).onclick = () => byId(input).click();
  byId(input).onchange = () => {
    take([...byId(input).files]);
    byId(input).value = "";
  };
  // Files may have been chosen while the page was still fetching its examples.
  if (byId(input).files.length > 0) byId(input).onchange();
}

/** @param {File[]} chosen */
async function openOrAdd(chosen) {
  const isNotebook = (/** @type {File} */ file) => /\.ipynb$/i.test(file.name);
  addFiles(chosen.filter((file) => !isNotebook(file)));
  for (const file of chosen.filter(isNotebook)) await openNotebook(file);
}

session.addEventListener("change", refresh);
runner.addEventListener("change", refresh);
byId("run").onclick = () => (runner.running ? runner.stop() : program?.run());
byId("share").onclick = share;
byId("save").onclick = () => /** @type {Notebook} */ (program).save();
byId("close").onclick = closeNotebook;
byId("reset").onclick = () => say("The original is back.", "", program?.reset());
byId("gallery").onchange = () => (location.hash = byId("gallery").value);
pickWith("add-files", "upload", addFiles);
pickWith("open", "open-file", ([file]) => file && openNotebook(file));
addEventListener("hashchange", open);
addEventListener("storage", ({ key }) => {
  if (program instanceof Script && key === programs.draftKey(program.hash)) program.follow();
});
shelf.watch((name) => {
  if (program?.hash === programs.hashForNotebook(name)) program.follow();
  else listPrograms();
});
addEventListener("dragover", (event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
});
// In the capture phase, since the editor would paste a dropped file into the code.
addEventListener(
  "drop",
  (event) => {
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    event.stopPropagation();
    openOrAdd([...event.dataTransfer.files]);
  },
  { capture: true },
);
await open();
