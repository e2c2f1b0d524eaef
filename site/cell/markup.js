// Markdown and HTML that come from a notebook or from data. Only text, tables and pictures are kept.
import { DOMPurify, Marked, temml } from "../vendor/markup.js";
import { element } from "./dom.js";

const TAGS =
  "a b blockquote br caption center code dd del details div dl dt em figcaption figure h1 h2 h3 " +
  "h4 h5 h6 hr i img kbd li mark ol p pre s samp small span strong sub summary sup table tbody " +
  "td tfoot th thead tr u ul";
// With a style, a class or an id, markup could pass for a part of the page.
const ATTRIBUTES = "align alt colspan data-tex href open rowspan src start title width";
const FORMULA = new RegExp(
  String.raw`^(?:\$\$(?<display>[^]+?)\$\$|(?<environment>\\begin\{(?<name>\w+\*?)\}[^]+?\\end\{\k<name>\})` +
    String.raw`|\$(?<inline>(?:\\.|[^\\$\n])+)\$(?!\d))`,
);

/** @type {Set<string>} The hosts whose pictures the reader has asked for. */
const trustedHosts = new Set();

// A formula is lifted out first, since Markdown would take its underscores for emphasis.
const markdown = new Marked({
  extensions: [
    {
      name: "formula",
      level: "inline",
      start: (text) => text.match(/\$|\\begin\{/)?.index,
      tokenizer(text) {
        const match = FORMULA.exec(text);
        return match ? { type: "formula", raw: match[0], ...match.groups } : undefined;
      },
      renderer({ display, environment, inline }) {
        const tex = (inline ?? display ?? environment).replace(/[&<]/g, escape);
        return `<span data-tex="${inline ? "inline" : "block"}">${tex}</span>`;
      },
    },
  ],
  renderer: { checkbox: ({ checked }) => (checked ? "☑ " : "☐ ") },
});

/** @param {string} character */
const escape = (character) => `&#${character.charCodeAt(0)};`;

/**
 * @param {string} text
 * @param {(name: string) => string | undefined} [attachment] gives a picture's address
 */
export const fromMarkdown = (text, attachment) =>
  fromHTML(markdown.parse(text, { async: false }), attachment);

/**
 * @param {string} html
 * @param {(name: string) => string | undefined} [attachment]
 */
export function fromHTML(html, attachment = () => undefined) {
  // The fragment belongs to a document that loads nothing, until it is put into the page.
  const fragment = /** @type {DocumentFragment} */ (
    DOMPurify.sanitize(html, {
      ALLOWED_TAGS: TAGS.split(" "),
      ALLOWED_ATTR: ATTRIBUTES.split(" "),
      ALLOWED_URI_REGEXP: /^(?:https?:|mailto:|attachment:|[^:]*$)/i,
      ALLOW_ARIA_ATTR: false,
      ALLOW_DATA_ATTR: false,
      RETURN_DOM_FRAGMENT: true,
    })
  );
  for (const link of fragment.querySelectorAll("a")) {
    // A relative address would be one of this site, and a bare # would open another program.
    if (!/^(https?|mailto):/i.test(link.getAttribute("href") ?? "")) link.removeAttribute("href");
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  }
  for (const image of fragment.querySelectorAll("img")) resolvePicture(image, attachment);
  const root = element("div", { className: "markup" }, fragment);
  for (const formula of /** @type {NodeListOf<HTMLElement>} */ (
    root.querySelectorAll("[data-tex]")
  )) {
    typeset(formula);
  }
  return root;
}

/** @param {HTMLElement} formula */
function typeset(formula) {
  const tex = formula.textContent;
  try {
    temml.render(tex, formula, {
      displayMode: formula.dataset.tex === "block",
      throwOnError: true,
    });
  } catch {
    formula.replaceChildren(element("code", {}, tex));
  }
}

/**
 * Opening a notebook asks no other host: such a picture waits for a click.
 * @param {HTMLImageElement} image
 * @param {(name: string) => string | undefined} attachment
 */
function resolvePicture(image, attachment) {
  const written = image.getAttribute("src") ?? "";
  const isAttached = written.startsWith("attachment:");
  const url = URL.parse(
    isAttached ? (attachment(written.slice("attachment:".length)) ?? "") : written,
  );
  image.removeAttribute("src");
  if (url?.protocol === "data:") return void (image.src = url.href);
  if (!url?.host) return image.replaceWith(element("i", {}, `[${image.alt || written}]`));

  const button = element("button", { title: url.href }, `Show pictures from ${url.host}`);
  const show = () => {
    if (!trustedHosts.has(url.host) || image.src) return;
    // An isolated page may show another host's picture only if that host agrees.
    const crossOrigin = crossOriginIsolated ? "anonymous" : null;
    button.replaceWith(image);
    Object.assign(image, { crossOrigin, referrerPolicy: "no-referrer", src: url.href });
  };
  button.onclick = (event) => {
    event.preventDefault();
    trustedHosts.add(url.host);
    for (const each of document.querySelectorAll(".markup button"))
      each.dispatchEvent(new Event("trust"));
    show();
  };
  button.addEventListener("trust", show);
  image.replaceWith(button);
  show();
}
