// The form that changes the limits of a task or a goal.

import { INTEGER_CODEC, TOKEN_CODEC, USD_CODEC } from "./amounts.js";
import { call, findTask } from "./api.js";
import { renderFormButton } from "./form-dialog.js";
import { hasPermission } from "./permissions.js";
import { title } from "./words.js";

export const COST_FIELD = {
  name: /** @type {const} */ ("costMicroUsd"),
  label: "Cost limit, in US dollars",
  codec: USD_CODEC,
  protoName: "cost_micro_usd",
  noun: "cost",
};
export const TOKENS_FIELD = {
  name: /** @type {const} */ ("tokens"),
  label: "Token limit",
  codec: TOKEN_CODEC,
  protoName: "tokens",
  noun: "tokens",
};
export const TURNS_FIELD = {
  name: /** @type {const} */ ("turns"),
  label: "Turn limit",
  codec: INTEGER_CODEC,
  protoName: "turns",
  noun: "turns",
};

/**
 * @param {{ name: string, noun: string, codec: import("./amounts.js").Codec }[]} fields
 * @param {import("./form-dialog.js").FormValues} values
 */
export const describeLimits = (fields, values) =>
  fields
    .map(
      ({ name, noun, codec }) =>
        `${noun} ${values[name] ? codec.format(String(values[name])) : "unlimited"}`,
    )
    .join("; ");

/** @param {Api.Task} task */
const isGoal = (task) => task.kind === "TASK_KIND_GOAL";

/**
 * Returns the outermost of `task` and its ancestors that its own limits have paused, or else the
 * innermost that has limits.
 * @param {Api.Task} task
 */
async function findExhaustedTask(task) {
  const limitedTasks = [];
  let ancestor = task;
  while (ancestor) {
    if (isGoal(ancestor) || ancestor.spec.limits) limitedTasks.push(ancestor);
    ancestor = ancestor.spec.parentId && (await findTask({ taskId: ancestor.spec.parentId }));
  }
  const exhaustedTask = limitedTasks.findLast(({ blockers }) =>
    blockers?.some(({ reason }) => reason === "PAUSE_REASON_BUDGET_EXHAUSTED"),
  );
  return exhaustedTask ?? limitedTasks[0] ?? task;
}

/**
 * @param {Api.Task} task
 * @param {() => Promise<void>} [beforeUpdate]
 * @returns {Promise<import("./form-dialog.js").Form>}
 */
async function buildLimitsForm(task, beforeUpdate) {
  const taskRef = { id: task.id };
  const fields = [COST_FIELD, TOKENS_FIELD, ...(isGoal(task) ? [TURNS_FIELD] : [])];
  /** @type {Api.Limits} */
  const oldLimits =
    (isGoal(task)
      ? (await call("Usage/GetBudget", { task: taskRef })).budget?.limits
      : task.spec.limits) ?? {};
  return {
    title: "Change limits",
    description: `They cover “${title(task)}” and its descendants. An empty field means no limit.`,
    fields,
    initialValues: oldLimits,
    submitLabel: "Save",
    async submit(values) {
      // Unchanged fields are omitted, so that a concurrent change to one of them is kept.
      const changedFields = fields.filter(
        ({ name }) => values[name] !== oldLimits[name]?.toString(),
      );
      await beforeUpdate?.();
      await call("Usage/UpdateLimits", {
        task: taskRef,
        limits: Object.fromEntries(changedFields.map(({ name }) => [name, values[name]])),
        clearLimits: changedFields
          .filter(({ name }) => !values[name])
          .map((field) => field.protoName),
      });
      return `Limits saved: ${describeLimits(fields, values)}.`;
    },
  };
}

/** @param {Api.Task} task */
export const renderLimitsButton = (task) =>
  hasPermission("manage") && renderFormButton("Change limits", () => buildLimitsForm(task));

/**
 * Edits the limits that have paused `task`, which may be an ancestor's.
 * @param {Api.Task} task
 * @param {() => Promise<void>} beforeUpdate
 */
export function renderExhaustedLimitsButton(task, beforeUpdate) {
  const buildForm = async () => buildLimitsForm(await findExhaustedTask(task), beforeUpdate);
  return renderFormButton("Change limits", buildForm, "primary");
}
