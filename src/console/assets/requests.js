// Cards for what waits on a person: a gate, or a task that has paused. The inbox and a task's page share them.

import { act, cancelButton, gateButtons, resume } from "./actions.js";
import { findTask, remembered } from "./api.js";
import { h } from "./dom.js";
import { getDraft, renderDraftTextarea } from "./drafts.js";
import { renderReadableText } from "./json-text.js";
import { renderExhaustedLimitsButton } from "./limits.js";
import { findMessageBlocker, renderMessageForm, sendMessage } from "./messages.js";
import { button, rowLink, tag, taskLink, time } from "./parts.js";
import { hasPermission } from "./permissions.js";
import { href } from "./route.js";
import { word } from "./words.js";

const QUESTIONS = ["PAUSE_REASON_NEEDS_INPUT", "PAUSE_REASON_HUMAN_ESCALATION"];

export const blockedBy = (task, ...reasons) => task.blockers?.some(({ reason }) => reasons.includes(reason));

export function gateCard(gate) {
  return h(
    "article.request",
    { "data-key": gate.id, "aria-label": `Gate of ${gate.sop ?? gate.taskId}` },
    h(
      "header",
      tag("gate"),
      hasPermission("read")
        ? rowLink(href("task", gate.taskId), gate.sop ?? gate.taskId)
        : h("bdi.row-link", { tabindex: -1 }, gate.sop ?? gate.taskId),
      gate.step && h("span.quiet", `step ${gate.step}`),
      time(gate.openTime),
    ),
    h("p.message", renderReadableText(gate.prompt ?? "")),
    gate.context && h("pre", { tabindex: 0 }, renderReadableText(gate.context)),
    h("div.buttons", gateButtons(gate)),
  );
}

/** Nobody can judge a paused goal without what its agent last said. */
async function lastWords({ id, kind, revision }) {
  if (kind !== "TASK_KIND_GOAL") return "";
  const load = () => findTask({ parentId: id, kinds: ["TASK_KIND_GOAL_TURN"] });
  const turn = await remembered(`last turn ${id}`, revision, load);
  return turn?.error || turn?.result;
}

export async function pauseCard(task) {
  const said = await lastWords(task);
  const isGoal = task.kind === "TASK_KIND_GOAL";
  const isQuestion = blockedBy(task, ...QUESTIONS);
  const draftKey = `${task.id} ${isQuestion ? task.blockers[0].message : "note"}`;
  const submit = (event) => {
    event.preventDefault();
    resume(task, event.target.elements.answer?.value, draftKey);
  };
  // Raising a goal's limit resumes it with no input, so its note is sent as a message first.
  const sendNote = async () => {
    const text = isGoal && getDraft(draftKey);
    if (text) await sendMessage({ task: { id: task.id }, text }, draftKey);
  };
  const complete = () => act("Goal/GoalComplete", { goalId: task.id }, "The goal is complete.");
  const inReview = blockedBy(task, "PAUSE_REASON_COMPLETION_REVIEW");
  const atLimit = blockedBy(task, "PAUSE_REASON_BUDGET_EXHAUSTED");
  const label = isQuestion ? "Your answer" : "A note for the next attempt or turn (optional)";
  const messageForm =
    findMessageBlocker(task) &&
    renderMessageForm(task, [button("Resume", () => resume(task, "", draftKey)), cancelButton(task)]);
  const isAtGate = blockedBy(task, "PAUSE_REASON_APPROVAL");
  return h(
    "article.request",
    // A draft belongs to one question.
    { "data-key": `${task.id} ${task.blockers[0].message}`, "aria-label": `Task ${task.id}` },
    h(
      "header",
      task.blockers.map(({ reason }) => tag(word(reason))),
      taskLink(task),
      time(task.lastEventTime),
    ),
    task.blockers.map(({ message }) => message && h("p.message", message)),
    said && h("pre", { tabindex: 0, "aria-label": "The last turn" }, said),
    isAtGate || !hasPermission("manage")
      ? h("p.quiet", `This needs the ${isAtGate ? "approver" : "runtime"} or operator role.`)
      : messageForm ||
        h(
          "form",
          { onsubmit: submit },
          (isGoal || !atLimit) &&
            renderDraftTextarea(draftKey, { name: "answer", label, required: isQuestion }),
          h(
            "div.buttons",
            inReview && button("Accept as complete", complete, "primary"),
            atLimit && renderExhaustedLimitsButton(task, sendNote),
            h(inReview || atLimit ? "button.plain" : "button.primary", isQuestion ? "Answer" : "Resume"),
            cancelButton(task),
          ),
        ),
  );
}
