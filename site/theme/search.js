// Search, over the index that MkDocs writes. The entries that a query names come before the rest.
import { nameFinder } from "./names.js";

/**
 * @typedef {object} Section
 * @property {string} location
 * @property {string} title
 * @property {string} page the title of its page
 * @property {string} text
 * @property {string} name in the API reference, the whole dotted name, and otherwise empty
 */

const NAMED_RESULTS = 4;
let attempts = 0;

/** @param {string} name */
async function fetchJson(name) {
  const response = await fetch(new URL(`search/${name}`, import.meta.url));
  if (!response.ok) throw new Error(`${name} answered ${response.status}`);
  return response.json();
}

/** @returns {Promise<typeof import("../vendor/minisearch.js")>} */
function importLibrary() {
  // Browsers remember a damaged script, and some a missing one, so each attempt has a new address.
  return import(`../vendor/minisearch.js#${attempts++}`);
}

/** @param {string} html a title, whose entities the index leaves encoded */
const asText = (html) =>
  html.includes("&") ? new DOMParser().parseFromString(html, "text/html").body.textContent : html;

/**
 * @param {{ location: string, title: string, text: string }[]} entries
 * @returns {Section[]}
 */
function sectionsOf(entries) {
  const titles = new Map(entries.map(({ location, title }) => [location, asText(title)]));
  // A page's own entry only repeats its sections.
  const sections = entries.filter(({ location }) => location.includes("#"));
  return sections.map(({ location, text }) => {
    const [title = "", page = ""] = [titles.get(location), titles.get(location.split("#")[0])];
    const name = title === page ? page : `${page}.${title}`;
    return { location, title, page, text, name: location.startsWith("api/") ? name : "" };
  });
}

/** @returns {Promise<(query: string) => Section[]>} */
export async function loadSearch() {
  const [{ default: MiniSearch }, { docs }, bases] = await Promise.all([
    importLibrary(),
    fetchJson("search_index.json"),
    fetchJson("bases.json"),
  ]);
  const sections = sectionsOf(docs);
  const findName = nameFinder(sections, bases);
  const index = new MiniSearch({ fields: ["title", "text"] });
  index.addAll(sections.map((section, id) => ({ ...section, id })));
  return (query) => {
    const found = index.search(query, { prefix: true, combineWith: "AND", boost: { title: 5 } });
    const named = findName(query).slice(0, NAMED_RESULTS);
    return [...new Set([...named, ...found.map(({ id }) => sections[id])])];
  };
}
