// Retries or cancels every task that matches a filter, after showing how many that is.

import { call, findTask } from "./api.js";
import { renderFormButton } from "./form-dialog.js";
import { hasPermission } from "./permissions.js";
import { count } from "./words.js";

/**
 * @typedef {object} BulkAction
 * @property {string} verb
 * @property {string} method
 * @property {RegExp} statusPattern Matches the statuses to which the action applies.
 * @property {string} description
 * @property {import("./form-dialog.js").Field[]} fields
 * @property {string} confirmation
 */

/** @type {BulkAction[]} */
const ACTIONS = [
  {
    verb: "Retry",
    method: "Task/BatchRetry",
    statusPattern: /FAILED|TIMED_OUT|LOST|CANCELLED/,
    description: "The count covers every page, and the flows and descendants that restart too.",
    fields: [],
    confirmation: "Retried",
  },
  {
    verb: "Cancel",
    method: "Task/BatchCancel",
    statusPattern: /QUEUED|RUNNING|PAUSED/,
    description: "The count covers every page, and the descendants that stop too.",
    fields: [{ name: "reason", label: "Reason (optional)" }],
    confirmation: "Cancel requested for",
  },
];

/** @param {Record<string, Api.Int64>} response */
const countAffectedTasks = ({ retried = 0, cancelled = 0, stopping = 0 }) =>
  Number(retried) + Number(cancelled) + Number(stopping);

/** @param {number} taskCount */
const formatTaskCount = (taskCount) => `${count(taskCount)} ${taskCount === 1 ? "task" : "tasks"}`;

/** @param {Record<string, Api.Int64>} response */
const describeSkippedTasks = ({ skipped }) =>
  skipped ? ` Matches that cannot be retried: ${count(skipped)}.` : "";

/**
 * @param {BulkAction} action
 * @param {Api.TaskFilter} listFilter
 * @returns {Promise<import("./form-dialog.js").Form>}
 */
async function buildConfirmationForm(
  { verb, method, description, fields, confirmation },
  listFilter,
) {
  // Excludes the tasks that are created after the count, without relying on the browser's clock.
  const newestTask = await findTask(listFilter);
  const until =
    listFilter.until ?? new Date(newestTask ? Date.parse(newestTask.createTime) + 1 : Date.now());
  const filter = { ...listFilter, until };
  const preview = await call(method, { filter, dryRun: true });
  const taskCount = countAffectedTasks(preview);
  if (!taskCount) {
    throw new Error(
      `There is no matching task to ${verb.toLowerCase()}.${describeSkippedTasks(preview)}`,
    );
  }
  const label = `${verb} ${formatTaskCount(taskCount)}`;
  return {
    title: `${label}?`,
    description: description + describeSkippedTasks(preview),
    fields,
    submitLabel: label,
    isDestructive: verb === "Cancel",
    async submit(values) {
      const response = await call(method, { ...values, filter });
      return `${confirmation} ${formatTaskCount(countAffectedTasks(response))}.${describeSkippedTasks(response)}`;
    },
  };
}

/** @param {Api.TaskFilter & { statuses: string[] }} [filter] Unset if the server cannot apply it. */
export function renderBulkButtons(filter) {
  const hasCondition = Object.values(filter ?? {})
    .flat()
    .some(Boolean);
  if (!filter || !hasCondition || !hasPermission("manage")) return null;
  const actions = ACTIONS.filter(
    ({ statusPattern }) => !filter.statuses.length || statusPattern.test(filter.statuses.join()),
  );
  return actions.map((action) =>
    renderFormButton(`${action.verb} matching`, () => buildConfirmationForm(action, filter)),
  );
}
