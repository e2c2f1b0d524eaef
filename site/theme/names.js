// Finds the reference's entries for a name as programs spell it: `nn.Conv2d`, `F.relu()`, `x.view`.

/** @typedef {import("./search.js").Section} Section */

const USUAL_IMPORTS = new Map([
  ["torch", "webml"],
  ["F", "functional"],
]);

/** @param {string} text */
const lower = (text) => text.toLowerCase();

/** Orders by the first number that differs. @param {number[]} a @param {number[]} b */
const compare = (a, b) => a.map((value, index) => value - b[index]).find(Boolean) ?? 0;

/**
 * @param {Section[]} sections
 * @param {Record<string, string[]>} bases each class's ancestors, nearest first
 * @returns {(query: string) => Section[]} the entries that end as the query does, the best first
 */
export function nameFinder(sections, bases) {
  const ancestors = new Map(Object.entries(bases));
  const entries = sections.map((section) => ({ section, path: lower(section.name).split(".") }));
  const known = new Set(entries.flatMap(({ path }) => path));

  return (query) => {
    const typed = query.split("(")[0].split(".");
    const words = typed.map((word) => USUAL_IMPORTS.get(word) ?? word);
    const [name, owner = "webml"] = [...words].reverse();
    const owners = [owner, ...(ancestors.get(owner) ?? [])].map(lower);
    const isOfVariable = !owner || !known.has(lower(owner));

    /** Lower is better. @param {(typeof entries)[number]} entry */
    function rank({ section, path }) {
      const distance = words.length > 1 ? owners.indexOf(path[path.length - 2]) : 0;
      const isMember = /\.[A-Z]\w*\./.test(section.name);
      return [
        distance < 0 ? owners.length : distance,
        words.filter((word) => !path.includes(lower(word))).length,
        Number(isOfVariable && !isMember),
        Number(!section.name.endsWith(name)),
        path.length,
      ];
    }

    const last = lower(name);
    const matches = entries.filter(({ path }) => last && path.at(-1) === last);
    if (matches.length === 0 && words.length > 1) {
      // The last word may still be being typed.
      const start = lower(words.join("."));
      const isBegun = (/** @type {string[]} */ path) =>
        path.slice(-words.length).join(".").startsWith(start);
      matches.push(...entries.filter(({ path }) => last && isBegun(path)));
    }
    return matches.sort((a, b) => compare(rank(a), rank(b))).map(({ section }) => section);
  };
}
