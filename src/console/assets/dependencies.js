// The tasks that a task depends on.

import { findTask, throttled } from "./api.js";
import { h } from "./dom.js";
import { panel, renderTaskStatus, taskLink } from "./parts.js";
import { count } from "./words.js";

/** Each row takes one call. */
const MAX_ROW_COUNT = 20;

/**
 * @param {string} id
 * @param {Api.Task} [task]
 */
function renderDependency(id, task) {
  return h(
    "li",
    { "data-key": id },
    task
      ? [taskLink(task), renderTaskStatus(task)]
      : [h("span.mono", id), h("span.quiet", "pruned, or not visible to this token")],
  );
}

/** @param {Api.Task} task */
export async function renderDependenciesPanel({ id, spec, pendingDependencyIds = [] }) {
  if (!spec.dependsOn) return null;
  const ids = [...new Set([...pendingDependencyIds, ...spec.dependsOn])];
  const shownIds = ids.slice(0, MAX_ROW_COUNT);
  /** @type {(Api.Task | undefined)[]} */
  const tasks = await throttled(`dependencies ${id}`, () =>
    Promise.all(shownIds.map((taskId) => findTask({ taskId }))),
  );
  const succeededCount = ids.length - pendingDependencyIds.length;
  return panel(
    "Dependencies",
    h(
      "ol.rows",
      shownIds.map((shownId) =>
        renderDependency(
          shownId,
          tasks.find((task) => task?.id === shownId),
        ),
      ),
    ),
    h(
      "p.more",
      `${count(succeededCount)} of ${count(ids.length)} have succeeded.`,
      ids.length > MAX_ROW_COUNT && ` ${MAX_ROW_COUNT} are shown, pending ones first.`,
    ),
  );
}
