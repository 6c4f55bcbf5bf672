import { findTask, remembered } from "../api.js";
import { renderBulkButtons } from "../bulk-actions.js";
import { h } from "../dom.js";
import { empty, heading, kindTag, pager, renderTaskStatus, table, taskLink, time } from "../parts.js";
import { hrefWith } from "../route.js";
import { renderNewTaskButton } from "../start-forms.js";
import { searchTasks } from "../task-search.js";
import { listAgeOptions, parseAge } from "../time-filters.js";
import { elapsed, note, title, word } from "../words.js";
import { loadQueues, queueCards } from "./queues.js";

const PAGE_SIZE = 50;
const STATUSES = {
  all: [],
  live: ["QUEUED", "RUNNING", "PAUSED"],
  queued: ["QUEUED"],
  running: ["RUNNING"],
  paused: ["PAUSED"],
  succeeded: ["SUCCEEDED"],
  failed: ["FAILED", "TIMED_OUT", "LOST"],
  cancelled: ["CANCELLED"],
};
const KINDS = ["WORK", "FLOW", "GOAL", "GOAL_TURN", "GOAL_CHECK", "SOP_RUN", "SOP_STEP"];
const FIND_FIELDS = new Map([
  ["owner", "ownerKey"],
  ["agent", "agentId"],
  ["worker", "workerId"],
  ["session", "sessionKey"],
  ["root", "rootId"],
  ["run", "runId"],
]);
const TASK_ID = /^[a-z0-9]{13}$/;

const COLUMNS = [
  ["Status", "medium", renderTaskStatus],
  [
    "Task",
    "",
    (task) => [taskLink(task), task.within ? h("bdi.within", `in ${task.within}`) : kindTag(task)],
  ],
  ["Latest", "quiet optional", note],
  ["Queue", "medium quiet optional", (task) => task.spec.queue],
  ["Id", "medium quiet mono optional", (task) => task.id],
  ["Elapsed", "narrow number quiet optional", elapsed],
  ["Created", "narrow number quiet", (task) => time(task.createTime)],
];

/** The filters that the search box may mean, likeliest first. */
function meanings(find = "") {
  const [, prefix, rest] = find.match(/^(\w+):\s*(.+)/) ?? [];
  if (FIND_FIELDS.has(prefix)) return [{ [FIND_FIELDS.get(prefix)]: rest }, { runId: find }];
  const [, key, value] = find.match(/^(.+?)\s*=\s*(.*)/) ?? [];
  if (key) return [{ labels: { [key]: value } }, { runId: find }];
  if (TASK_ID.test(find)) return [{ taskId: find }, { runId: find }];
  return [find ? { runId: find } : {}];
}

async function search({ status, kind, queue, find, since, until, error, after }) {
  const filter = {
    statuses: (Object.hasOwn(STATUSES, status) ? STATUSES[status] : []).map((name) => `TASK_STATUS_${name}`),
    kinds: kind ? [`TASK_KIND_${kind}`] : [],
    queues: queue ? [queue] : [],
    since: parseAge("since", since),
    until: parseAge("until", until),
    error,
  };
  return searchTasks({
    baseFilter: filter,
    filters: meanings(find),
    text: find,
    pageSize: PAGE_SIZE,
    pageToken: after,
  });
}

/** A label such as "turn 3" means little alone, so each task is given the title of its tree's root. */
async function withRoots(tasks) {
  const ids = new Set(tasks.filter(({ id, rootId }) => id !== rootId).map(({ rootId }) => rootId));
  const load = (id) => remembered(`root ${id}`, "", () => findTask({ taskId: id }));
  const roots = (await Promise.all([...ids].map(load))).filter(Boolean);
  const titles = new Map(roots.map((root) => [root.id, title(root)]));
  return tasks.map((task) => ({ ...task, within: task.id !== task.rootId && titles.get(task.rootId) }));
}

function filters(params, queues) {
  const choice = (name) =>
    h(
      "a",
      {
        href: hrefWith({ status: name === "all" ? "" : name }),
        "aria-current": name === (params.status ?? "all") && "true",
      },
      name,
    );
  const select = (name, options, anyLabel = `Any ${name}`) =>
    h(
      "select",
      { "aria-label": name, onchange: ({ target }) => (location.hash = hrefWith({ [name]: target.value })) },
      [["", anyLabel], ...options].map(([value, text]) =>
        h("option", { value, "data-key": value, selected: value === (params[name] ?? "") }, text),
      ),
    );
  const submit = (event) => {
    event.preventDefault();
    const { find, error } = event.target.elements;
    location.hash = hrefWith({ find: find.value.trim(), error: error.value.trim() });
  };
  const submitIfCleared = ({ target }) => target.value || target.form.requestSubmit();
  const names = new Set([...queues.map(({ name }) => name), params.queue].filter(Boolean).sort());
  return h(
    "form.filters",
    { role: "search", onsubmit: submit },
    h("nav.choices", { "aria-label": "Status" }, Object.keys(STATUSES).map(choice)),
    select(
      "queue",
      [...names].map((name) => [name, name]),
    ),
    select(
      "kind",
      KINDS.map((kind) => [kind, word(`TASK_KIND_${kind}`)]),
    ),
    select("since", listAgeOptions("Newer than", params.since), "Any maximum age"),
    select("until", listAgeOptions("Older than", params.until), "Any minimum age"),
    h("input", {
      type: "search",
      name: "find",
      value: params.find,
      "aria-label": "Find",
      placeholder: "Name, id, run id, label=value, owner:…, agent:…",
      oninput: submitIfCleared,
      autocomplete: "off",
    }),
    h("input.short", {
      type: "search",
      name: "error",
      value: params.error,
      "aria-label": "Error contains",
      placeholder: "Error contains",
      oninput: submitIfCleared,
      autocomplete: "off",
    }),
    // Enter submits a form with two text fields only if it has a submit button.
    h("button", { hidden: true }),
  );
}

export async function tasksPage({ params }) {
  const [{ tasks, nextPageToken, filter }, queues] = await Promise.all([search(params), loadQueues()]);
  const nothing = Object.keys(params).length
    ? empty(
        nextPageToken ? "No match on this page" : "No task matches",
        h("a", { href: "#/tasks" }, "Clear the filters"),
      )
    : empty("No tasks yet", "Tasks appear here as they are created.", "tasklease run hello");
  return [
    heading("Tasks", h("div.buttons", tasks.length && renderBulkButtons(filter), renderNewTaskButton())),
    queueCards(queues, params.queue),
    filters(params, queues),
    tasks.length ? table(COLUMNS, await withRoots(tasks), (task) => task.id) : nothing,
    pager(nextPageToken),
  ];
}
