// A stacked bar chart of cost over time.

import { COST } from "./budget.js";
import { h } from "./dom.js";
import { formatGroupKey, renderAmount, sumTotals } from "./usage.js";
import { dollars } from "./words.js";

/** console.css has a colour for each series, and one more for all other groups. */
const SERIES_COUNT = 5;
const HEIGHT = 220;
const PLOT_TOP = 24;
const PLOT_BOTTOM = 198;
/** As percentages of the chart's width. */
const PLOT_LEFT = 2;
const PLOT_WIDTH = 96;
const MAX_AXIS_LABELS = 5;

/** @typedef {{ label: string, groups: import("./usage.js").Group[] }} Interval */

/**
 * @param {string} key
 * @param {string[]} rankedKeys
 */
function getSeriesClass(key, rankedKeys) {
  const index = rankedKeys.slice(0, SERIES_COUNT).indexOf(key);
  return `series-${index < 0 ? "other" : index}`;
}

/**
 * @param {string} key
 * @param {string[]} rankedKeys
 */
export const renderSwatch = (key, rankedKeys) =>
  h(`span.swatch.${getSeriesClass(key, rankedKeys)}`);

/** @param {Interval["groups"]} groups */
const sumGroups = (groups) => sumTotals(groups.map(({ totals }) => totals));

/**
 * @param {Interval[]} intervals
 * @param {string[]} rankedKeys Every group's key, in descending order of cost.
 */
export function renderSpendChart(intervals, rankedKeys) {
  const maxCost = Math.max(...intervals.map(({ groups }) => sumGroups(groups).costMicroUsd), 0);
  /** @param {number} cost */
  const toY = (cost) => PLOT_BOTTOM - ((PLOT_BOTTOM - PLOT_TOP) * cost) / (maxCost || 1);
  const slotWidth = PLOT_WIDTH / intervals.length;
  const labelStride = Math.ceil(intervals.length / MAX_AXIS_LABELS);

  /** @type {(interval: Interval, index: number) => Content} */
  const renderBar = ({ label, groups }, index) => {
    /** @param {number} fraction */
    const toX = (fraction) => `${PLOT_LEFT + (index + fraction) * slotWidth}%`;
    const groupsBySeries = Map.groupBy(groups, ({ key }) => getSeriesClass(key, rankedKeys));
    let stackedCost = 0;
    const segments = [...groupsBySeries.keys()].sort().map((series) => {
      const members = groupsBySeries.get(series) ?? [];
      const totals = sumGroups(members);
      const bottom = toY(stackedCost);
      stackedCost += Math.max(totals.costMicroUsd, 0);
      const top = toY(stackedCost);
      const name = members.length > 1 ? `${members.length} others` : formatGroupKey(members[0]);
      return h(
        `rect.${series}`,
        { x: toX(0.15), width: `${0.7 * slotWidth}%`, y: top, height: bottom - top },
        h("title", `${label}, ${name}: ${renderAmount(totals, COST).textContent}`),
      );
    });
    const { unpricedCalls, estimatedCalls } = sumGroups(groups);
    const marker = `${estimatedCalls ? "~" : ""}${unpricedCalls ? "?" : ""}`;
    const hasLabel = index % labelStride === Math.floor(labelStride / 2);
    return h(
      "g",
      segments,
      marker && h("text.marker", { x: toX(0.5), y: toY(stackedCost) - 5 }, marker),
      hasLabel && h("text.middle", { x: toX(0.5), y: HEIGHT - 6 }, label),
    );
  };
  const gridCosts = maxCost ? [maxCost / 2, maxCost] : [];
  return h(
    "figure.chart.stacked",
    h(
      "svg",
      { height: HEIGHT, role: "img", "aria-label": "Cost over time" },
      [0, ...gridCosts].map((cost) => h("line.grid", { x2: "100%", y1: toY(cost), y2: toY(cost) })),
      intervals.map(renderBar),
      gridCosts.map((cost) => h("text", { y: toY(cost) - 4 }, dollars(cost))),
    ),
  );
}
