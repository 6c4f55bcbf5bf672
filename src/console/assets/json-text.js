// Renders the multi-line strings of JSON as readable text. Everything else stays as written, so
// that an approver sees duplicate keys and exact numbers.

import { h } from "./dom.js";

const STRING_LITERAL = /("[^"\\]*(?:\\.[^"\\]*)*")/;
const CODE_FENCE = /(^`{3,}$)/m;

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @param {string} json */
function renderJson(json) {
  return json.split(STRING_LITERAL).map((part, index) => {
    const decoded = index % 2 === 1 ? JSON.parse(part) : "";
    return decoded.includes("\n") ? h("span.decoded", decoded) : part;
  });
}

/**
 * @param {string} text JSON, or text that may have JSON in fenced blocks.
 * @returns {Content}
 */
export const renderReadableText = (text) =>
  text.split(CODE_FENCE).map((part) => (isJson(part) ? renderJson(part) : part));
