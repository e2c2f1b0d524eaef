// The parts of an output that are not printed text. Each can be updated, and saved in a notebook.
import { render } from "./bundle.js";
import { element } from "./dom.js";
import { print } from "./terminal.js";

const IMAGE_SIZE = 320;

/**
 * @typedef {object} Block
 * @property {HTMLElement} node
 * @property {(message: any) => void} update
 * @property {() => Promise<object> | object} record gives its output in Jupyter's format
 * @property {() => void} [destroy]
 */

/** @param {object} data @param {object} [metadata] */
const displayData = (data, metadata = {}) => ({ output_type: "display_data", data, metadata });

/** @param {string} title */
const frame = (title) => element("figure", {}, element("figcaption", {}, title));

/** @type {Record<string, (message: any) => Block>} By the kind of message that starts one. */
export const BLOCKS = {
  plot(labels) {
    const node = frame(labels.title);
    const plot = import("./plot.js").then(({ Plot }) => new Plot(node, labels));
    return {
      node,
      update: ({ added }) => plot.then((ready) => ready.add(added)),
      record: async () =>
        displayData({ "image/png": await (await plot).toPNG(), "text/plain": labels.title }),
      destroy: () => plot.then((ready) => ready.destroy()),
    };
  },

  image({ title }) {
    const node = frame(title);
    const image = node.appendChild(element("img", { alt: title || "Image" }));
    image.onload = () => {
      const { naturalWidth: width, naturalHeight: height } = image;
      const zoom = Math.floor(Math.min((2 * IMAGE_SIZE) / width, IMAGE_SIZE / height));
      image.width = width * Math.max(1, zoom);
    };
    let picture = "";
    return {
      node,
      update: ({ png }) => (image.src = `data:image/png;base64,${(picture = png)}`),
      async record() {
        await image.decode().catch(() => {}); // Without its size, it is only shown smaller.
        const size = { width: Number(image.getAttribute("width")) || undefined };
        return displayData({ "image/png": picture, "text/plain": title }, { "image/png": size });
      },
    };
  },

  bundle() {
    const node = element("div", { className: "bundle" });
    /** @type {any} */
    let latest;
    return {
      node,
      async update(message) {
        latest = message;
        const content = await render(message.data, message.metadata);
        if (latest === message) node.replaceChildren(content);
      },
      record: () => ({
        ...displayData(latest.data, latest.metadata),
        ...(latest.isResult && { output_type: "execute_result", execution_count: null }),
      }),
    };
  },

  progress() {
    const [bar, label] = [element("progress", { ariaLabel: "Progress" }), element("span")];
    return {
      node: element("div", { className: "progress", ariaLive: "off" }, bar, label),
      update({ text, fraction }) {
        print(label, text);
        if (Number.isFinite(fraction)) bar.value = fraction;
        else bar.removeAttribute("value");
      },
      record: () => displayData({ "text/plain": label.textContent }),
    };
  },
};
