// The form that sends a message to a task.

import { toast } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import { clearDraft, renderDraftTextarea } from "./drafts.js";
import { panel } from "./parts.js";
import { hasPermission } from "./permissions.js";
import { count } from "./words.js";

const KINDS_WITHOUT_INBOX = ["TASK_KIND_FLOW", "TASK_KIND_SOP_RUN"];

/**
 * The ids of unconfirmed messages, by content, so that the server ignores a resubmission.
 * @type {Map<string, string>}
 */
const unconfirmedMessageIds = new Map();

/**
 * Sends the message, and then clears its draft.
 * @param {{ task: { id: string }, text: string, topic?: string }} request
 * @param {string} draftKey
 */
export async function sendMessage(request, draftKey) {
  const content = JSON.stringify(request);
  // `crypto.randomUUID` is unavailable on a plaintext origin.
  const messageId =
    unconfirmedMessageIds.get(content) ?? crypto.getRandomValues(new BigUint64Array(1)).join();
  unconfirmedMessageIds.set(content, messageId);
  await call("Message/SendMessage", { ...request, messageId });
  unconfirmedMessageIds.delete(content);
  clearDraft(draftKey);
}

/** @param {Api.Task} task */
export const findMessageBlocker = (task) =>
  task.blockers?.find(({ reason }) => reason === "PAUSE_REASON_MESSAGE");

/**
 * @param {Api.Task} task
 * @param {Content} [extraButtons]
 */
export function renderMessageForm(task, extraButtons) {
  const draftKey = `${task.id} message`;
  const awaitedTopic = findMessageBlocker(task)?.topic;
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const submitMessage = async (event) => {
    event.preventDefault();
    const { text, topic } = event.target;
    await sendMessage(
      { task: { id: task.id }, text: text.value, topic: topic.value.trim() },
      draftKey,
    ).then(
      () => toast("Message sent.", "done"),
      (error) => toast(error.message, "refused"),
    );
    dispatchEvent(new Event("acted"));
  };
  return h(
    "form.composer",
    { "data-key": "message", onsubmit: submitMessage },
    renderDraftTextarea(draftKey, { name: "text", label: "Your message", required: true }),
    h("input", {
      name: "topic",
      value: awaitedTopic,
      placeholder: "Topic (optional)",
      "aria-label": "Topic",
      autocomplete: "off",
    }),
    h("div.buttons", h(awaitedTopic ? "button.primary" : "button.plain", "Send"), extraButtons),
  );
}

/** @param {Api.Task} task */
export function renderMessagePanel(task) {
  // The request card of a task that waits for a message has the form.
  const hasForm =
    hasPermission("manage") &&
    !task.endTime &&
    !KINDS_WITHOUT_INBOX.includes(task.kind) &&
    !findMessageBlocker(task);
  if (!hasForm && !task.pendingMessageCount) return null;
  return panel(
    "Messages",
    hasForm && renderMessageForm(task),
    task.pendingMessageCount &&
      h("p.more", `Pending messages: ${count(task.pendingMessageCount)}.`),
  );
}
