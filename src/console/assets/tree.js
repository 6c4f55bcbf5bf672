// A task's tree, with a bar for the time that each task waited and ran.

import { call, findTask, listTasks, throttled } from "./api.js";
import { h } from "./dom.js";
import { kindTag, panel, renderTaskStatus, status, taskLink } from "./parts.js";
import { href } from "./route.js";
import { count, elapsed, endOf, note, word } from "./words.js";

const WHOLE_TREE = 200;
const CHILDREN_SHOWN = 100;
const CONTAINERS = ["TASK_KIND_FLOW", "TASK_KIND_GOAL", "TASK_KIND_SOP_RUN"];

/** The whole tree if it is small. Of a large one, the path down to this task, and its newest children. */
async function loadTree(task) {
  const whole = await listTasks({ rootId: task.rootId }, WHOLE_TREE);
  if (!whole.nextPageToken) return { tasks: whole.tasks, partial: false };
  const { tasks } = await listTasks({ parentId: task.id }, CHILDREN_SHOWN);
  for (let above = task; above;) {
    tasks.push(above);
    above = above.spec.parentId && (await findTask({ taskId: above.spec.parentId }));
  }
  return { tasks, partial: true };
}

/** Each task with its depth, parents first. `tasks` is newest first, and siblings come out oldest first. */
function outline(tasks) {
  const ids = new Set(tasks.map(({ id }) => id));
  const children = Map.groupBy(tasks.toReversed(), ({ spec }) =>
    ids.has(spec.parentId) ? spec.parentId : "",
  );
  const below = (id, depth) =>
    (children.get(id) ?? []).flatMap((task) => [{ task, depth }, ...below(task.id, depth + 1)]);
  return below("", 0);
}

function bar(task, from, to) {
  const percent = (time) => (100 * (new Date(time) - from)) / Math.max(to - from, 1);
  const [created, ended] = [percent(task.createTime), percent(endOf(task))];
  const started = task.startTime ? percent(task.startTime) : ended;
  const piece = (style, left, width) =>
    h(`rect.${style}`, { x: `${Math.min(left, 100 - width)}%`, width: `${width}%`, height: "100%", rx: 2 });
  return h(
    "svg.bar",
    { "data-status": word(task.status), "aria-hidden": "true" },
    piece("waited", created, Math.max(started - created, 0)),
    task.startTime && piece("ran", started, Math.max(ended - started, 1)),
  );
}

/** How many tasks are below this one, by status. Counting grows with the tree, so it is throttled. */
async function totals({ id }) {
  const { flow } = await throttled(`totals ${id}`, () => call("Flow/FlowGet", { flowId: id }));
  const total = (entry) => h("span", status(entry.status), h("b", count(entry.count)));
  return flow.counts && h("p.totals", flow.counts.map(total));
}

export async function treePanel(current) {
  const { tasks, partial } = await loadTree(current);
  if (tasks.length < 2) return null;
  const from = Math.min(...tasks.map(({ createTime }) => new Date(createTime)));
  const to = Math.max(...tasks.map(endOf));
  const row = ({ task, depth }) =>
    h(
      "li",
      { "data-key": task.id, "aria-level": depth + 1, "aria-current": task.id === current.id && "true" },
      h(
        "span.name",
        Array.from({ length: depth }, () => h("span.indent")),
        taskLink(task),
        CONTAINERS.includes(task.kind) && kindTag(task),
        h("bdi.note", note(task)),
      ),
      renderTaskStatus(task),
      bar(task, from, to),
      h("span.quiet.number", elapsed(task)),
    );
  const all = h("a", { href: href("tasks", "", { find: `root:${current.rootId}` }) }, "List the whole tree");
  return panel(
    "Tree",
    partial && tasks.some(({ spec }) => spec.parentId === current.id) && (await totals(current)),
    h("ol.tree", outline(tasks).map(row)),
    partial &&
      h("p.more", "This tree is large, so these are the task's ancestors and newest children. ", all),
  );
}
