// Summaries of the usage ledger, and the panel that shows a task's spend against its limits.

import { call, throttled } from "./api.js";
import { COST, spendMeter, TOKENS } from "./budget.js";
import { h } from "./dom.js";
import { listItems } from "./pagination.js";
import { facts, panel, table } from "./parts.js";
import { hasPermission } from "./permissions.js";
import { count } from "./words.js";

const TOTAL_FIELDS = /** @type {const} */ ([
  "calls",
  "tokens",
  "costMicroUsd",
  "unpricedCalls",
  "unknownCalls",
  "estimatedCalls",
]);

/** @typedef {Record<(typeof TOTAL_FIELDS)[number], number>} Totals */
/** @typedef {{ key: string, totals: Totals }} Group */

/**
 * Also converts the API's int64 strings and absent fields to numbers.
 * @param {Partial<Record<keyof Totals, Api.Int64>>[]} addends
 * @returns {Totals}
 */
export function sumTotals(addends) {
  const entries = TOTAL_FIELDS.map((field) => [
    field,
    addends.reduce((sum, addend) => sum + Number(addend[field] ?? 0), 0),
  ]);
  return Object.fromEntries(entries);
}

/**
 * @param {object} request A SummarizeUsageRequest.
 * @returns {Promise<Group[]>}
 */
export async function summarizeUsage(request) {
  /** @type {{ key?: string, totals: object }[]} */
  const groups = await listItems("Usage/SummarizeUsage", request, "groups");
  return groups.map(({ key = "", totals }) => ({
    key,
    totals: sumTotals([{ ...totals, tokens: TOKENS.of(totals) }]),
  }));
}

/**
 * Marks an amount that includes estimates or omits unknown usage.
 * @param {Totals} totals
 * @param {object} measure `COST` or `TOKENS`.
 * @param {Api.Limits} [limits]
 */
export const renderAmount = (totals, measure, limits) =>
  spendMeter({ ...totals, used: totals, limits }, measure);

/**
 * @param {Group} left
 * @param {Group} right
 */
export const compareBySpend = ({ totals: left }, { totals: right }) =>
  right.costMicroUsd - left.costMicroUsd || right.tokens - left.tokens;

/**
 * @param {string} keyHeading
 * @param {(group: Group) => Content} renderKey
 * @param {Group[]} groups
 */
export function renderUsageTable(keyHeading, renderKey, groups) {
  /** @type {Column<Group>[]} */
  const columns = [
    [keyHeading, "", renderKey],
    ["Calls", "narrow number optional", ({ totals }) => count(totals.calls)],
    ["Tokens", "wide number wrapped", ({ totals }) => renderAmount(totals, TOKENS)],
    ["Cost", "wide number wrapped", ({ totals }) => renderAmount(totals, COST)],
  ];
  return table(columns, groups, (/** @type {Group} */ { key }) => key);
}

/** @param {Group} group */
export const formatGroupKey = ({ key }) => key || "(none)";

/** @param {Api.Task} task */
export async function renderSpendPanel(task) {
  const isRoot = task.id === task.rootId;
  const scope = isRoot ? { rootId: task.id } : { taskId: task.id };
  /** @type {[{ budget?: object }, Group[]]} */
  const [{ budget }, groups] = await throttled(`spend ${task.id}`, () =>
    Promise.all([
      // A goal's Budget panel shows its limits.
      task.kind === "TASK_KIND_GOAL" ? {} : call("Usage/GetBudget", { task: { id: task.id } }),
      hasPermission("readReports") ? summarizeUsage(scope) : [],
    ]),
  );
  if (!budget && !groups.length) return null;
  return panel(
    "Spend",
    budget && facts([COST, TOKENS].map((measure) => [measure.name, spendMeter(budget, measure)])),
    budget && !task.spec.limits && h("p.more", "These are the limits and usage of an ancestor."),
    groups.length && renderUsageTable("Model", formatGroupKey, groups.toSorted(compareBySpend)),
    groups.length &&
      !isRoot &&
      h("p.more", "The table omits the calls of this task's descendants."),
  );
}
