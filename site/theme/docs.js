// The sidebar: its search box, and its list of pages.
import { byId, element } from "../cell/dom.js";
import { loadSearch } from "./search.js";

const SHOWN_RESULTS = 20;

/** @type {ReturnType<typeof loadSearch> | undefined} */
let loading;

/** Loads the search on first use, and again on the use after a failure. */
function ready() {
  return (loading ??= loadSearch().catch((error) => {
    loading = undefined;
    throw error;
  }));
}

/** @param {import("./search.js").Section[]} sections */
function links(sections) {
  if (sections.length === 0) return [element("p", {}, "Nothing found.")];
  return sections.slice(0, SHOWN_RESULTS).map(({ location, title, page }) => {
    const href = new URL(location, new URL(".", import.meta.url)).href;
    return element("a", { href }, title, element("small", {}, title === page ? "" : page));
  });
}

function failure() {
  const retry = () => {
    byId("search").focus();
    showResults();
  };
  return [
    element("p", { className: "notice error" }, "The search index could not be loaded."),
    element("button", { onclick: retry }, "Try again"),
  ];
}

/** @param {HTMLElement[]} results */
function show(results) {
  const isSearching = Boolean(byId("search").value.trim());
  byId("results").replaceChildren(...results);
  byId("results").hidden = !isSearching;
  byId("pages").hidden = isSearching;
}

async function showResults() {
  show([element("p", {}, "Loading…")]);
  show(await ready().then((search) => links(search(byId("search").value.trim())), failure));
}

byId("search").onfocus = () => ready().catch(() => {}); // Typing tries again, and reports.
byId("search").oninput = showResults;
byId("search").onkeydown = async (/** @type {KeyboardEvent} */ event) => {
  if (event.key !== "Enter") return;
  await showResults();
  byId("results").querySelector("a")?.click();
};
byId("menu").onclick = () => {
  byId("menu").ariaExpanded = String(byId("menu").ariaExpanded !== "true");
};

const sidebar = byId("pages").parentElement;
const current = byId("pages").querySelector("[aria-current]");
if (current) sidebar.scrollTop = current.offsetTop - sidebar.clientHeight / 2;
