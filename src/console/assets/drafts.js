// Keeps unsent text in local storage, so that it survives navigation and a new sign-in link.

import { h } from "./dom.js";

const KEY_PREFIX = "tasklease-draft ";
const RETENTION_MS = 7 * 86_400_000;

/**
 * @param {string} storageKey
 * @returns {{ text: string, saveTime: number } | null}
 */
const loadEntry = (storageKey) => JSON.parse(localStorage.getItem(storageKey) ?? "null");

/** @param {string} key */
export const getDraft = (key) => loadEntry(KEY_PREFIX + key)?.text ?? "";

/** @param {string} key */
export function clearDraft(key) {
  localStorage.removeItem(KEY_PREFIX + key);
  for (const textarea of document.querySelectorAll("textarea")) {
    if (textarea.dataset.key === key) textarea.value = "";
  }
}

/** @param {KeyboardEvent & { target: HTMLTextAreaElement }} event */
function submitOnControlEnter(event) {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
}

/**
 * @param {string} key Identifies the draft.
 * @param {{ name: string, label: string, required: boolean }} options
 * @returns {HTMLTextAreaElement}
 */
export function renderDraftTextarea(key, { name, label, required }) {
  /** @param {{ target: HTMLTextAreaElement }} event */
  const saveDraft = ({ target }) =>
    localStorage.setItem(
      KEY_PREFIX + key,
      JSON.stringify({ text: target.value, saveTime: Date.now() }),
    );
  const textarea = h("textarea", {
    "data-key": key,
    name,
    rows: 1,
    required,
    placeholder: label,
    "aria-label": label,
    oninput: saveDraft,
    onkeydown: submitOnControlEnter,
  });
  textarea.value = getDraft(key);
  return textarea;
}

for (const storageKey of Object.keys(localStorage).filter((key) => key.startsWith(KEY_PREFIX))) {
  const ageMs = Date.now() - (loadEntry(storageKey)?.saveTime ?? 0);
  if (ageMs > RETENTION_MS) localStorage.removeItem(storageKey);
}
