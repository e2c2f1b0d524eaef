// A conversation as the model will see it, shown before the run starts.
import { byId, element } from "../cell/dom.js";
import { call, noteStorageChange } from "./backend.js";
import { explain } from "./notices.js";

let latest = 0;

/** @param {import("./setup.js").Plan} plan */
export async function showExample({ settings, files }) {
  const request = ++latest;
  byId("example").hidden = false;
  byId("example").ariaBusy = "true";
  /** @type {{ pieces: [string, boolean][], lines: string[] }} */
  const { pieces, lines } = await call("form:preview", settings, files).catch((error) => ({
    pieces: [],
    lines: [explain(error) ?? ""],
  }));
  noteStorageChange(); // It may have downloaded a tokenizer.
  if (request !== latest) return;
  byId("example").ariaBusy = "false";
  byId("example-text").replaceChildren(
    ...pieces.map(([text, counts]) => (counts ? element("mark", {}, text) : text)),
  );
  byId("example-text").scrollTop = byId("example-text").scrollHeight;
  byId("example-facts").replaceChildren(...lines.map((line) => element("li", {}, line)));
}

export function hideExample() {
  latest += 1;
  byId("example").hidden = true;
  for (const id of ["example-text", "example-facts"]) byId(id).replaceChildren();
}
