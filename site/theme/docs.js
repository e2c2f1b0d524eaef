// Search, over the index that MkDocs writes. Both load when the box is first used.
import { byId, element } from "../cell/dom.js";

const SHOWN_RESULTS = 20;

/** @type {ReturnType<typeof loadIndex> | undefined} */
let index;

async function loadIndex() {
  const [{ default: MiniSearch }, { docs: sections }] = await Promise.all([
    import("../vendor/minisearch.js"),
    fetch(new URL("search/search_index.json", import.meta.url)).then((response) => response.json()),
  ]);
  const pages = new Map(sections.map((/** @type {any} */ each) => [each.location, each.title]));
  const search = new MiniSearch({
    fields: ["title", "text"],
    storeFields: ["title", "location", "page"],
  });
  search.addAll(
    sections.map((/** @type {any} */ section, /** @type {number} */ id) => {
      const page = pages.get(section.location.split("#")[0]);
      // A page's own entry repeats the text of all its sections.
      return { ...section, id, page, text: section.location.includes("#") ? section.text : "" };
    }),
  );
  return search;
}

/** @param {string} html a title, whose entities the index leaves encoded */
const asText = (html) => new DOMParser().parseFromString(html, "text/html").body.textContent;

async function showResults() {
  const search = await (index ??= loadIndex());
  const query = byId("search").value.trim();
  const links = search
    .search(query, { prefix: true, combineWith: "AND", boost: { title: 5 } })
    .filter(({ location, title, page }) => location.includes("#") || title !== page)
    .slice(0, SHOWN_RESULTS)
    .map(({ location, title, page }) => {
      const href = new URL(location, new URL(".", import.meta.url)).href;
      const place = title === page ? "" : asText(page);
      return element("a", { href }, asText(title), element("small", {}, place));
    });
  byId("results").replaceChildren(...(links.length ? links : [element("p", {}, "Nothing found.")]));
  byId("results").hidden = !query;
  byId("pages").hidden = Boolean(query);
}

byId("search").onfocus = () => (index ??= loadIndex());
byId("search").oninput = showResults;
byId("search").onkeydown = (/** @type {KeyboardEvent} */ event) => {
  if (event.key === "Enter") byId("results").querySelector("a")?.click();
};
byId("menu").onclick = () => {
  byId("menu").ariaExpanded = String(byId("menu").ariaExpanded !== "true");
};

const sidebar = byId("pages").parentElement;
const current = byId("pages").querySelector("[aria-current]");
if (current) sidebar.scrollTop = current.offsetTop - sidebar.clientHeight / 2;
