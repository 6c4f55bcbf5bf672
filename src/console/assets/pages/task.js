import { act, cancelButton } from "../actions.js";
import { call, findTask, remembered } from "../api.js";
import { budgetPanel, meter } from "../budget.js";
import { renderDependenciesPanel } from "../dependencies.js";
import { h } from "../dom.js";
import { renderLimitsButton } from "../limits.js";
import { renderMessagePanel } from "../messages.js";
import { renderOutputPanel } from "../output.js";
import {
  button,
  facts,
  heading,
  idLink,
  kindTag,
  panel,
  renderTaskStatus,
  textPanel,
  time,
} from "../parts.js";
import { hasPermission } from "../permissions.js";
import { blockedBy, gateCard, pauseCard } from "../requests.js";
import { href } from "../route.js";
import { renderStepsPanel } from "../steps.js";
import { timelinePanel } from "../timeline.js";
import { treePanel } from "../tree.js";
import { renderSpendPanel } from "../usage.js";
import { dateTime, elapsed, note, title, word } from "../words.js";
import { loadGates } from "./inbox.js";

/** These counts change without a new revision. */
const getVersion = (task) => [task.revision, task.pendingMessageCount, task.stepCount, task.answerCount].join();

/** Whole texts can be megabytes, so a listing's preview says whether they need fetching again. */
async function loadTask(id) {
  const listed = await findTask({ taskId: id });
  if (listed && !listed.preview) return listed;
  const get = async () => (await call("Task/Get", { task: { id } })).task;
  return listed ? { ...listed, ...(await remembered(`task ${id}`, getVersion(listed), get)) } : get();
}

async function requestCard(task) {
  if (blockedBy(task, "PAUSE_REASON_APPROVAL") && hasPermission("decide")) {
    return (await loadGates()).filter((gate) => gate.taskId === task.id).map(gateCard);
  }
  return task.blockers?.some(({ reason }) => reason !== "PAUSE_REASON_CHILDREN") && pauseCard(task);
}

function buttons(task) {
  if (!hasPermission("manage")) return null;
  const ref = { task: { id: task.id } };
  const canPause =
    task.status === "TASK_STATUS_QUEUED" || (task.status === "TASK_STATUS_RUNNING" && !task.attempt);
  const canRetry =
    task.endTime && task.status !== "TASK_STATUS_SUCCEEDED" && ["work", "flow"].includes(word(task.kind));
  // The card of an out-of-budget goal has this button, and also sends the card's note.
  const canChangeLimits =
    task.kind === "TASK_KIND_GOAL"
      ? !blockedBy(task, "PAUSE_REASON_BUDGET_EXHAUSTED")
      : ["work", "flow", "SOP run"].includes(word(task.kind));
  return h(
    "div.buttons",
    canPause && button("Pause", () => act("Task/Pause", ref, "Paused.")),
    canChangeLimits && !task.endTime && renderLimitsButton(task),
    canRetry && button("Retry", () => act("Task/Retry", ref, "Queued again.")),
    !task.endTime && cancelButton(task),
  );
}

function details(task, goal) {
  const { spec } = task;
  const tasksWith = (text, params) => text && h("a", { href: href("tasks", "", params) }, text);
  const labels = Object.entries(spec.labels ?? {}).map(([key, value]) => `${key}=${value}`);
  const delivered = task.deliveryStatus !== "DELIVERY_STATUS_NOT_APPLICABLE" && word(task.deliveryStatus);
  return facts([
    ["Id", h("span.mono", task.id)],
    ["Parent", idLink(spec.parentId)],
    ["Turns", goal && meter(goal.turns, goal.budget?.limits?.turns)],
    ["Queue", tasksWith(spec.queue, { queue: spec.queue })],
    ["Agent", tasksWith(spec.agentId, { find: `agent:${spec.agentId}` })],
    ["Owner", tasksWith(spec.ownerKey, { find: `owner:${spec.ownerKey}` })],
    ["Worker", tasksWith(task.workerId, { find: `worker:${task.workerId}` })],
    ["Attempt", task.attempt && String(task.attempt)],
    ["Priority", spec.priority && String(spec.priority)],
    ["Run id", spec.runId && h("span.mono", spec.runId)],
    ["Labels", labels.length && labels.map((label) => h("div", tasksWith(label, { find: label })))],
    ["Created", dateTime(task.createTime)],
    ["Not before", dateTime(spec.notBefore)],
    ["Elapsed", elapsed(task)],
    ["Lease ends", !task.endTime && time(task.leaseExpireTime)],
    ["Ended", dateTime(task.endTime)],
    ["Outcome", word(task.outcome)],
    ["Unconfirmed", task.unconfirmed && "Its worker never confirmed the end, so the work may still run."],
    ["Delivery", delivered],
    ["Delivery error", task.deliveryError],
  ]);
}

export async function taskPage({ name: id }) {
  const task = await loadTask(id);
  const goal = task.kind === "TASK_KIND_GOAL" && (await call("Goal/GoalGet", { goalId: id })).goal;
  const [request, budget, tree, timeline, output, spend, steps, answers, dependencies] = await Promise.all([
    requestCard(task),
    goal && budgetPanel(goal),
    treePanel(task),
    timelinePanel(task),
    renderOutputPanel(task),
    renderSpendPanel(task),
    renderStepsPanel(task, "Steps"),
    renderStepsPanel(task, "Answers"),
    renderDependenciesPanel(task),
  ]);
  return [
    heading(title(task), kindTag(task), renderTaskStatus(task), buttons(task)),
    !task.endTime && !request && note(task) && h("p.lead", note(task)),
    h(
      "div.columns",
      h(
        "div.stack",
        request,
        textPanel("Error", task.error),
        textPanel("Reason for cancelling", task.cancelReason),
        textPanel("Result", task.result),
        output,
        renderMessagePanel(task),
        budget,
        spend,
        dependencies,
        steps,
        answers,
        tree,
        goal ? textPanel("Objective", goal.objective) : textPanel("Input", task.spec.input),
        textPanel("Latest answer", task.resumeInput),
        textPanel("Checkpoint", task.checkpoint),
      ),
      h("div.stack", panel("Details", details(task, goal)), timeline),
    ),
  ];
}
