// The name of a model on the Hugging Face hub, as people type or paste it.

const HOST = /^(https?:\/\/)?(www\.)?(huggingface|hf)\.co\//i;
const PATH =
  /^(?<name>\w[\w.-]*\/\w[\w.-]*?)(\.git)?(\/(?<view>[^/]+)(\/(?<revision>[^/]+)(\/(?<rest>.+))?)?)?$/;
const VIEWS_OF_FILES = ["tree", "blob", "resolve"];
const SHORT_NAME = /^(distilgpt2|gpt2(-medium|-large|-xl)?)$/;

/** Tells a hub's model from local files, by the name that a run has kept. @param {string} name */
export const isHubName = (name) => SHORT_NAME.test(name) || /^\w[\w.-]*\/\w[\w.-]*$/.test(name);

/**
 * Returns the model and the revision that a name or a URL stands for, or throws why it has none.
 * @param {string} text
 * @returns {{ name: string, revision: string | null }}
 */
export function parseHubName(text) {
  const typed = text.trim();
  const path = typed.replace(HOST, "").replace(/\/*([?#].*)?$/, "");
  if (SHORT_NAME.test(path)) return { name: path, revision: null };
  const { name, view, revision, rest } = PATH.exec(path)?.groups ?? {};
  if (!name || (view && !HOST.test(typed)) || /^(datasets|spaces|collections)\//.test(name)) {
    throw new Error("Enter a model as owner/name, or paste its address on huggingface.co.");
  }
  if (!revision || !VIEWS_OF_FILES.includes(view)) return { name, revision: null };
  if (view === "tree" ? rest : rest?.includes("/")) {
    throw new Error("A model in a subfolder cannot be fetched. Download it, and use Local files.");
  }
  return { name, revision: revision === "main" ? null : revision.replace(/%2F/gi, "/") };
}
