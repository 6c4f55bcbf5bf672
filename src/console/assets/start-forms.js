// The forms that start a task, a goal or an SOP run.

import { call } from "./api.js";
import { renderFormButton } from "./form-dialog.js";
import { COST_FIELD, describeLimits, TOKENS_FIELD, TURNS_FIELD } from "./limits.js";
import { hasPermission } from "./permissions.js";
import { href } from "./route.js";
import { word } from "./words.js";

const LABEL_FIELD = { name: "label", label: "Label (optional)" };
const OWNER_FIELD = { name: "ownerKey", label: "Owner (optional)" };
const TASK_LIMIT_FIELDS = [COST_FIELD, TOKENS_FIELD];
const GOAL_LIMIT_FIELDS = [COST_FIELD, TOKENS_FIELD, TURNS_FIELD];

/**
 * @param {string} label
 * @param {Omit<import("./form-dialog.js").Form, "submit" | "submitLabel">} form
 * @param {(request: object) => Promise<{ task: Api.Task, outcome: string }>} startTask
 */
function renderStartButton(label, form, startTask) {
  /** @param {import("./form-dialog.js").FormValues} values */
  const submit = async ({ costMicroUsd, tokens, turns, ...fields }) => {
    const limits = { costMicroUsd, tokens, turns };
    const setLimitFields = GOAL_LIMIT_FIELDS.filter(({ name }) => limits[name]);
    const { task, outcome } = await startTask(
      setLimitFields.length ? { ...fields, limits } : fields,
    );
    location.hash = href("task", task.id);
    return setLimitFields.length
      ? `${outcome}: ${describeLimits(setLimitFields, limits)}.`
      : `${outcome}.`;
  };
  const buildForm = () => ({ ...form, submitLabel: "Start", submit });
  return hasPermission("manage") && renderFormButton(label, buildForm);
}

export const renderNewTaskButton = () =>
  renderStartButton(
    "New task",
    {
      title: "Start a task",
      fields: [
        { name: "input", label: "Input", type: "textarea", required: true },
        LABEL_FIELD,
        { name: "queue", label: "Queue (optional)" },
        { name: "agentId", label: "Agent (optional)" },
        OWNER_FIELD,
        ...TASK_LIMIT_FIELDS,
      ],
    },
    async (spec) => {
      const { task } = await call("Task/CreateQueued", { task: spec });
      return { task, outcome: "Task queued" };
    },
  );

export const renderNewGoalButton = () =>
  renderStartButton(
    "New goal",
    {
      title: "Start a goal",
      description: "An empty limit takes the server's default.",
      fields: [
        { name: "objective", label: "Objective", type: "textarea", required: true },
        LABEL_FIELD,
        { name: "agentId", label: "Agent", placeholder: "default" },
        OWNER_FIELD,
        ...GOAL_LIMIT_FIELDS,
      ],
    },
    async (request) => {
      const { goal } = await call("Goal/GoalAdmit", request);
      return { task: goal.task, outcome: "Goal started" };
    },
  );

/** @param {string} name */
export const renderRunSopButton = (name) =>
  renderStartButton(
    "Run",
    {
      title: `Run “${name}”`,
      fields: [
        { name: "payload", label: "Payload (optional)", type: "textarea" },
        OWNER_FIELD,
        ...TASK_LIMIT_FIELDS,
      ],
    },
    async (request) => {
      const { task, admission, reason } = await call("Sop/SopRun", { ...request, name });
      if (!task) throw new Error(`Run ${word(admission)}: ${reason}`);
      return { task, outcome: `Run ${word(admission)}` };
    },
  );
