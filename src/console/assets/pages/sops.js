// The SOPs, and one SOP's definition and runs.

import { call, listTasks } from "../api.js";
import { h } from "../dom.js";
import {
  empty,
  facts,
  heading,
  pager,
  panel,
  renderTaskStatus,
  rowLink,
  table,
  tag,
  time,
} from "../parts.js";
import { hasPermission } from "../permissions.js";
import { href } from "../route.js";
import { renderRunSopButton } from "../start-forms.js";
import { count, elapsed, firstLine, note } from "../words.js";

const SOP_PAGE_SIZE = 100;
const RUN_PAGE_SIZE = 20;

/**
 * @typedef {object} Step
 * @property {number} number
 * @property {string} title
 * @property {string} [body]
 * @property {string} [kind]
 * @property {string} [agentId]
 * @property {boolean} [gated]
 */

/**
 * @typedef {object} Sop
 * @property {string} name
 * @property {string} [description]
 * @property {string} [version]
 * @property {string} [agentId]
 * @property {string} [executionMode]
 * @property {Step[]} [steps]
 * @property {{ type: string, scheduleName?: string }[]} [triggers]
 */

/** @type {Column<Sop>[]} */
const SOP_COLUMNS = [
  ["SOP", "", ({ name }) => rowLink(href("sop", name), name)],
  ["Description", "quiet optional", ({ description }) => firstLine(description)],
  ["Agent", "medium quiet optional", ({ agentId }) => agentId],
  [
    "Triggers",
    "medium quiet optional",
    ({ triggers }) => triggers?.map(({ type }) => type).join(", "),
  ],
  ["Steps", "narrow number", ({ steps }) => count(steps?.length)],
  ["Action", "narrow number", ({ name }) => renderRunSopButton(name)],
];

/** @type {Column<Api.Task>[]} */
const RUN_COLUMNS = [
  ["Status", "medium", renderTaskStatus],
  ["Run", "mono", ({ id }) => rowLink(href("task", id), id)],
  ["Latest", "quiet optional", note],
  ["Elapsed", "narrow number quiet optional", elapsed],
  ["Created", "narrow number quiet", ({ createTime }) => time(createTime)],
];

/** @param {{ file: string, line?: number, message: string, fatal?: boolean }} problem */
function renderProblem({ file, line, message, fatal }) {
  return h(
    "li",
    h("span.tag", { "data-status": fatal ? "failed" : "paused" }, fatal ? "error" : "warning"),
    h("p.message", h("span.mono", file, line && `:${line}`), ` ${message}`),
  );
}

/** @param {Route} route */
export async function renderSopsPage({ params }) {
  const request = { pageSize: SOP_PAGE_SIZE, pageToken: params.after };
  const { sops, problems, nextPageToken } = await call("Sop/SopList", request);
  return [
    heading("SOPs"),
    sops
      ? table(SOP_COLUMNS, sops, (/** @type {Sop} */ { name }) => name)
      : empty(
          "No SOPs",
          "Put their files in the server's sops_dir, then reload.",
          "tasklease reload",
        ),
    pager(nextPageToken),
    problems && panel("Problems", h("ol.definition", problems.map(renderProblem))),
  ];
}

/** @param {Step} step */
function renderStep({ number, title, body, kind, agentId, gated }) {
  const tags = [kind && tag(kind), agentId && tag(agentId), gated && h("span.tag.warning", "gate")];
  return h(
    "li",
    h("span.quiet", `${number}.`),
    h("div", h("strong", title), tags, body && h("p.message.quiet", body)),
  );
}

/** @param {NonNullable<Sop["triggers"]>[number]} trigger */
function renderTrigger({ type, scheduleName }) {
  const hasLink = scheduleName && hasPermission("readReports");
  return h("div", hasLink ? h("a", { href: href("schedule", scheduleName) }, type) : type);
}

/**
 * @param {string} sopName
 * @param {string} [pageToken]
 */
async function renderRuns(sopName, pageToken) {
  const filter = { kinds: ["TASK_KIND_SOP_RUN"], labels: { sop: sopName } };
  const { tasks, nextPageToken } = await listTasks(filter, RUN_PAGE_SIZE, pageToken);
  const runs = tasks.length
    ? table(RUN_COLUMNS, tasks, (/** @type {Api.Task} */ { id }) => id)
    : h("p.more", pageToken || nextPageToken ? "No runs on this page." : "No runs yet.");
  return [panel("Runs", runs), pager(nextPageToken)];
}

/** @param {Route} route */
export async function renderSopPage({ name, params }) {
  /** @type {[{ sop: Sop }, Content]} */
  const [{ sop }, runs] = await Promise.all([
    call("Sop/SopGet", { name }),
    hasPermission("read") && renderRuns(name, params.after),
  ]);
  const details = facts([
    ["Version", sop.version],
    ["Agent", sop.agentId],
    ["Mode", sop.executionMode],
    ["Triggers", sop.triggers?.map(renderTrigger)],
  ]);
  return [
    heading(sop.name, h("div.buttons", renderRunSopButton(sop.name))),
    sop.description && h("p.lead", sop.description),
    h(
      "div.columns",
      h("div.stack", panel("Steps", h("ol.definition", sop.steps?.map(renderStep))), runs),
      panel("Details", details),
    ),
  ];
}
