import { byId } from "../cell/dom.js";
import { Editor } from "../cell/editor.js";
import { Output } from "../cell/output.js";
import { Session } from "../cell/session.js";
import { Files } from "./files.js";
import { showKernels } from "./kernels.js";
import * as programs from "./programs.js";

const SHARED_NOTICE =
  "This code came with the link and has not been run. Read it first: it can reach the network " +
  "and whatever this site has stored in your browser.";

const session = new Session();
const output = new Output(byId("output"));
const files = new Files(session, byId("files"), byId("files-summary"));
/** @type {Editor} */
let editor;
/** The program in the editor. */
let program = { hash: "", original: "" };
/** @type {AbortController | undefined} */
let currentRun;

session.addEventListener("change", refresh);
// A failure to start is reported by Run.
session.start().catch(() => {});
const gallery = await programs.loadGallery();
const helpers = await Promise.all(
  gallery.helpers.map(async (file) => [file, await programs.loadExample(file)]),
);

async function run() {
  if (currentRun) return;
  const { signal } = (currentRun = new AbortController());
  say("");
  editor.markError();
  showKernels([], byId("kernels"), byId("kernels-summary"));
  refresh();
  const failure = await session.run(output, async () => {
    const python = await session.start();
    for (const [file, source] of helpers) {
      await python.writeFile(`/lib/python3.14/site-packages/${file}`, source);
    }
    await files.push();
    if (signal.aborted) return { stopped: true };
    const options = [editor.code, "main.py", output.show, byId("profile").checked];
    const { error, kernels } = await session.call("run_script", ...options);
    showKernels(kernels, byId("kernels"), byId("kernels-summary"));
    await files.pull();
    return error;
  });
  editor.markError(failure?.line);
  currentRun = undefined;
  refresh();
}

function stop() {
  currentRun?.abort();
  session.stop();
}

/** Shows the program that the address names. It never runs it. */
async function open() {
  const { hash } = location;
  const isShared = programs.isShared(hash);
  let original = "";
  try {
    original = await programs.loadOriginal(hash);
    say(isShared ? SHARED_NOTICE : "");
  } catch {
    say(
      isShared ? "This link is damaged or cut short." : "This example cannot be loaded.",
      "error",
    );
  }
  if (hash !== location.hash) return;
  program = { hash, original };
  // A new editor, so that Undo cannot bring one program's text into another's draft.
  editor?.destroy();
  const code = programs.readDraft(hash) ?? original;
  editor = new Editor({ parent: byId("editor"), code, session, onRun: run, onChange: keepDraft });

  byId("gallery").replaceChildren(
    new Option("Scratch pad", ""),
    ...(isShared ? [new Option("Shared link", hash)] : []),
    ...gallery.entries.map(
      ({ file, title }) => new Option(title, `#example=${encodeURIComponent(file)}`),
    ),
  );
  byId("gallery").value = hash;
  byId("run").disabled = false;
  refresh();
}

function keepDraft() {
  const draft = editor.code === program.original ? null : editor.code;
  if (!programs.writeDraft(program.hash, draft)) {
    say("This browser would not store your draft. Use Share to keep it as a link.", "warning");
  }
  refresh();
}

async function share() {
  const link = new URL(await programs.hashFor(editor.code), location.href).href;
  try {
    await navigator.clipboard.writeText(link);
    say("The link is on your clipboard. It carries the code, but not the files.");
  } catch {
    say(`Copy this link: ${link}`);
  }
}

/** @param {string} text @param {string} [kind] */
function say(text, kind = "") {
  Object.assign(byId("message"), { textContent: text, hidden: !text, className: `notice ${kind}` });
}

function refresh() {
  byId("run").textContent = currentRun ? "Stop" : "Run";
  byId("status").textContent = currentRun && session.isReady ? session.activity : session.status;
  byId("reset").hidden = !editor || editor.code === program.original;
  Object.assign(byId("lack"), { textContent: session.notice, hidden: !session.notice });
}

/** @param {Iterable<File>} chosen */
function addFiles(chosen) {
  files.add(chosen);
  byId("files-panel").open = true;
}

byId("run").onclick = () => (currentRun ? stop() : run());
byId("share").onclick = share;
byId("reset").onclick = () => (editor.code = program.original);
byId("gallery").onchange = () => (location.hash = byId("gallery").value);
byId("add-files").onclick = () => byId("upload").click();
byId("upload").onchange = () => {
  addFiles(byId("upload").files);
  byId("upload").value = "";
};
addEventListener("hashchange", open);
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
    addFiles(event.dataTransfer.files);
  },
  { capture: true },
);
await open();
