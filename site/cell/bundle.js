// A value in several forms, by media type, as Jupyter stores it. The richest one is shown.
import { element } from "./dom.js";
import { print, settle } from "./terminal.js";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"];

/** @typedef {Record<string, any>} Bundle */

/** A notebook stores a text as one string or as its lines. @param {unknown} text */
export const joined = (text) => (Array.isArray(text) ? text.join("") : String(text ?? ""));

/** Returns the address of a bundle's picture, if it has one. @param {Bundle} data */
export function pictureAddress(data) {
  const type = PICTURES.find((each) => each in data);
  if (!type) return undefined;
  const content = joined(data[type]);
  // In an <img>, an SVG runs no script and loads nothing.
  const isText = content.trimStart().startsWith("<");
  return `data:${type}${isText ? `,${encodeURIComponent(content.toWellFormed())}` : `;base64,${content}`}`;
}

/**
 * @param {Bundle} data
 * @param {Bundle} metadata
 * @returns {Promise<HTMLElement>}
 */
export async function render(data, metadata) {
  const text = joined(data["text/plain"]);
  const src = pictureAddress(data);
  if (src) {
    const image = element("img", { src, alt: text || "Image" });
    const { width, height } = metadata[PICTURES.find((each) => each in data) ?? ""] ?? {};
    if (Number.isFinite(width)) image.width = width;
    else if (Number.isFinite(height)) image.style.maxHeight = `${height}px`;
    return image;
  }
  const markdown = data["text/markdown"] ?? data["text/latex"];
  if (data["text/html"] || markdown) {
    const { fromHTML, fromMarkdown } = await import("./markup.js");
    const node = markdown ? fromMarkdown(joined(markdown)) : fromHTML(joined(data["text/html"]));
    // Of HTML that is all script, nothing is left.
    if (node.textContent.trim() || node.querySelector("img, hr")) return node;
  }
  const block = element("pre");
  const json = data["application/json"];
  print(block, settle(json === undefined ? text : JSON.stringify(json, null, 2)));
  return block;
}
