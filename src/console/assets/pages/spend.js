// Cost over time by owner, agent or model, and the quotas.

import { remembered } from "../api.js";
import { COST } from "../budget.js";
import { h } from "../dom.js";
import { empty, heading, pager, panel } from "../parts.js";
import { hasPermission } from "../permissions.js";
import { renderQuotasPanel } from "../quotas.js";
import { hrefWith } from "../route.js";
import { renderSpendChart, renderSwatch } from "../spend-chart.js";
import {
  compareBySpend,
  formatGroupKey,
  renderAmount,
  renderUsageTable,
  summarizeUsage,
  sumTotals,
} from "../usage.js";
import { count, dateTime } from "../words.js";

const PAGE_SIZE = 25;
const HOUR_MS = 3_600_000;
/** How long the summary of the current interval is cached, and that of an earlier one. */
const CURRENT_INTERVAL_TTL_MS = 3000;
const PAST_INTERVAL_TTL_MS = 60_000;
const DEFAULT_CHOICES = { range: "7d", by: "owner" };
const CHOICES = {
  range: new Map([
    ["24h", "24 hours"],
    ["7d", "7 days"],
    ["30d", "30 days"],
  ]),
  by: new Map([
    ["owner", "Owner"],
    ["agent", "Agent"],
    ["model", "Model"],
  ]),
};

/**
 * Returns the start of the local hour or day that is `offset` of them after the current one.
 * @param {boolean} isHourly
 * @param {number} offset
 */
function getIntervalStart(isHourly, offset) {
  const now = new Date();
  if (!isHourly) return new Date(now.getFullYear(), now.getMonth(), now.getDate() + offset);
  const elapsedMs = (now.getMinutes() * 60 + now.getSeconds()) * 1000 + now.getMilliseconds();
  return new Date(now.getTime() - elapsedMs + offset * HOUR_MS);
}

/**
 * SummarizeUsage groups by one attribute, so each interval takes one call.
 * @param {string} range
 * @param {string} grouping
 */
function loadIntervals(range, grouping) {
  const isHourly = range.endsWith("h");
  const intervalCount = Number.parseInt(range, 10);
  const intervals = Array.from({ length: intervalCount }, async (_, index) => {
    const offset = index + 1 - intervalCount;
    const request = {
      since: getIntervalStart(isHourly, offset),
      until: getIntervalStart(isHourly, offset + 1),
      groupBy: `USAGE_GROUPING_${grouping.toUpperCase()}`,
    };
    const version = Math.floor(
      Date.now() / (offset ? PAST_INTERVAL_TTL_MS : CURRENT_INTERVAL_TTL_MS),
    );
    /** @type {import("../usage.js").Group[]} */
    const groups = await remembered(JSON.stringify(request), version, () =>
      summarizeUsage(request),
    );
    const startTime = dateTime(request.since);
    return { label: isHourly ? startTime.slice(11, 16) : startTime.slice(5, 10), groups };
  });
  return Promise.all(intervals);
}

/**
 * @param {keyof typeof CHOICES} parameter
 * @param {string} label
 * @param {Route["params"]} params
 */
function createSelector(parameter, label, params) {
  const choices = CHOICES[parameter];
  const requested = params[parameter] ?? "";
  const value = choices.has(requested) ? requested : DEFAULT_CHOICES[parameter];
  const links = [...choices].map(([choice, text]) =>
    h(
      "a",
      { href: hrefWith({ [parameter]: choice }), "aria-current": choice === value && "true" },
      text,
    ),
  );
  return {
    value,
    valueLabel: choices.get(value) ?? value,
    element: h("nav.choices", { "aria-label": label }, links),
  };
}

/**
 * @param {import("../spend-chart.js").Interval[]} intervals
 * @param {string} keyHeading
 * @param {number} startIndex Of the table's first row.
 */
function renderCostPanel(intervals, keyHeading, startIndex) {
  const groupsByKey = Map.groupBy(
    intervals.flatMap(({ groups }) => groups),
    ({ key }) => key,
  );
  const groups = [...groupsByKey]
    .map(([key, members]) => ({ key, totals: sumTotals(members.map(({ totals }) => totals)) }))
    .sort(compareBySpend);
  if (!groups.length) {
    return empty("No usage in this range", "Model calls appear here as workers report them.");
  }
  const total = sumTotals(groups.map(({ totals }) => totals));
  const rankedKeys = groups.map(({ key }) => key);
  const endIndex = startIndex + PAGE_SIZE;
  return [
    panel(
      "Cost",
      h("div.total", renderAmount(total, COST)),
      renderSpendChart(intervals, rankedKeys),
      h(
        "div.more",
        h("p", "Times are local."),
        total.estimatedCalls &&
          h("p", `~ Calls whose usage is an estimate: ${count(total.estimatedCalls)}.`),
        total.unpricedCalls &&
          h("p", `? Calls of unknown cost, which the sums omit: ${count(total.unpricedCalls)}.`),
      ),
      renderUsageTable(
        keyHeading,
        (group) => [renderSwatch(group.key, rankedKeys), h("bdi", formatGroupKey(group))],
        groups.slice(startIndex, endIndex),
      ),
    ),
    pager(endIndex < groups.length && String(endIndex)),
  ];
}

/** @param {Route} route */
export async function renderSpendPage({ params }) {
  const range = createSelector("range", "Range", params);
  const grouping = createSelector("by", "Group by", params);
  const [intervals, quotasPanel] = await Promise.all([
    loadIntervals(range.value, grouping.value),
    hasPermission("operate") && renderQuotasPanel(),
  ]);
  return [
    heading("Spend"),
    h("div.filters", range.element, grouping.element),
    renderCostPanel(intervals, grouping.valueLabel, Number(params.after) || 0),
    quotasPanel,
  ];
}
