// The changes that the console can make, and how it confirms them and says what happened.

import { call } from "./api.js";
import { h } from "./dom.js";
import { clearDraft } from "./drafts.js";
import { button } from "./parts.js";
import { hasPermission } from "./permissions.js";
import { title } from "./words.js";

const TOAST_MS = 6000;
const WITHDRAWN = "It still hands out nothing. Enable its agent in the config, then reload.";
let toastTimer;

export function toast(text, style) {
  const element = document.getElementById("toast");
  element.replaceChildren(h(`p.${style}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), TOAST_MS);
}

const showRefusal = (error) => toast(error.message, "refused");

async function change(method, request, onReply) {
  await call(method, request).then(onReply, showRefusal);
  dispatchEvent(new Event("acted"));
}

export const act = (method, request, done) => change(method, request, () => toast(done, "done"));

export function showDialog(question, content, submit, onsubmit) {
  const dialog = document.getElementById("dialog");
  const back = button("Back", () => dialog.close());
  dialog.replaceChildren(
    h(
      "form",
      { method: "dialog", onsubmit: (event) => void onsubmit(event) },
      h("h2", { id: "dialog-title" }, question),
      content,
      h("div.buttons", back, submit),
    ),
  );
  dialog.showModal();
}

/** Asks before something that cannot be undone, and passes `then` the reason that was typed. */
function confirmed(question, consequence, label, then) {
  const reason = h("input", { name: "reason", autocomplete: "off" });
  const content = [h("p", consequence), h("label", "Reason (optional)", reason)];
  showDialog(question, content, h("button.danger", label), () => then(reason.value));
}

/** `request.paused` is the state that a click asks for. */
export function pauseToggle(noun, method, request) {
  if (!hasPermission("manage")) return null;
  const done = `The ${noun} is ${request.paused ? "paused" : "resumed"}.`;
  const tell = ({ withdrawn }) =>
    withdrawn && !request.paused ? toast(WITHDRAWN, "refused") : toast(done, "done");
  return button(request.paused ? "Pause" : "Resume", () => change(method, request, tell));
}

export function cancelButton(task) {
  const cancel = (reason) => act("Task/Cancel", { task: { id: task.id }, reason }, "Cancel requested.");
  const consequence = `“${title(task)}” and everything below it will stop.`;
  return button("Cancel", () => confirmed("Cancel this task?", consequence, "Cancel task", cancel));
}

export function gateButtons(gate) {
  const decide = (decision, done) => (reason) =>
    act("Sop/SopDecide", { gateId: gate.id, decision, reason }, done);
  const deny = decide("DECISION_DENY", "Denied.");
  return [
    button("Approve", decide("DECISION_APPROVE", "Approved."), "primary"),
    button("Deny", () =>
      gate.sop
        ? confirmed("Deny this step?", `The run of ${gate.sop} will be cancelled.`, "Deny step", deny)
        : confirmed("Deny this request?", "The task will resume with the denial.", "Deny request", deny),
    ),
  ];
}

/** The revision makes the server refuse an answer to a question that has since been replaced. */
export const resume = (task, input, draftKey) =>
  change("Task/Resume", { task: { id: task.id }, input, expectedRevision: task.revision }, () => {
    clearDraft(draftKey);
    toast("Resumed.", "done");
  });
