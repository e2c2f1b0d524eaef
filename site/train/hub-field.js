// The field that names a model on the hub.
import { parseHubName } from "../chat/hub-name.js";

const SHORT_NAME = /^(distilgpt2|gpt2(-medium|-large|-xl)?)$/;

/**
 * Returns the model's name, which takes the place of a pasted address, or marks the field invalid.
 * @param {HTMLInputElement} field
 */
export function readHubField(field) {
  try {
    field.value = modelOf(field.value.trim());
    field.setCustomValidity("");
    return field.value;
  } catch (/** @type {any} */ error) {
    field.setCustomValidity(error.message);
    return "";
  }
}

/** @param {string} text */
function modelOf(text) {
  if (SHORT_NAME.test(text)) return text;
  const { name, revision } = parseHubName(text);
  if (revision === null) return name;
  throw new Error(
    `A run starts from a model's main branch, and this address is of ${revision}. ` +
      "Download its files, and use Local files.",
  );
}
