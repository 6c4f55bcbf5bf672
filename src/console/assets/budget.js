// A goal's spend against its limits: as meters, and as charts over time.

import { growingList } from "./api.js";
import { h } from "./dom.js";
import { panel } from "./parts.js";
import { clock, compact, count, dateTime, dollars, endOf } from "./words.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [420, 150, 50, 16, 130];
const DAY_MS = 86_400_000;

export const TOKENS = {
  name: "Tokens",
  field: "tokens",
  omitted: "unknownCalls",
  format: compact,
  of: (usage) => Number(usage.inputTokens ?? 0) + Number(usage.outputTokens ?? 0),
};
export const COST = {
  name: "Cost",
  field: "costMicroUsd",
  omitted: "unpricedCalls",
  format: dollars,
  of: (usage) => Number(usage.costMicroUsd ?? 0),
};

export function meter(used = 0, limit, format = count, text = format(used)) {
  const limited = limit !== undefined;
  return h(
    "div.meter",
    h("span", text, limited && h("span.quiet", ` of ${format(limit)}`)),
    limited && h("progress", { value: used, max: limit, class: used >= 0.9 * limit && "high" }),
  );
}

export function spendMeter(budget = {}, { field, format, omitted }) {
  const used = budget.used?.[field];
  const known = `${budget.estimatedCalls ? "about " : ""}${format(used ?? 0)}`;
  const partial = used ? `at least ${known}` : "unknown";
  return meter(used, budget.limits?.[field], format, budget[omitted] ? partial : known);
}

function chart({ task, budget = {} }, records, measure) {
  const used = Number(budget.used?.[measure.field] ?? 0);
  const limit = budget.limits?.[measure.field];
  const from = Date.parse(task.createTime);
  const to = Math.max(endOf(task), Date.parse(records.at(-1)?.time ?? task.createTime));
  const top = Math.max(used, limit ?? 0);
  const x = (time) => (LEFT + ((WIDTH - LEFT) * (time - from)) / Math.max(to - from, 1)).toFixed(1);
  const y = (amount) => (BOTTOM - ((BOTTOM - TOP) * amount) / (top || 1)).toFixed(1);

  // Calls that fall on one point make one step, so a long ledger is still a short path.
  const steps = new Map();
  let sum = 0;
  for (const { time, usage } of records) steps.set(x(Date.parse(time)), (sum += measure.of(usage)));
  const line = `M${LEFT},${BOTTOM}${[...steps].map(([at, spent]) => `H${at}V${y(spent)}`).join("")}H${WIDTH}`;

  const rule = (style, amount) => h(`line.${style}`, { x1: LEFT, x2: WIDTH, y1: y(amount), y2: y(amount) });
  const level = (amount) => [
    rule("grid", amount),
    h("text.end", { x: LEFT - 8, y: y(amount), dy: 4 }, measure.format(amount)),
  ];
  const when = to - from > DAY_MS ? dateTime : clock;
  return h(
    "figure.chart",
    h("figcaption", h("span.quiet", measure.name), spendMeter(budget, measure)),
    h(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${measure.name} over time` },
      (top ? [0, top / 2, top] : [0]).map(level),
      h("path.area", { d: `${line}V${BOTTOM}H${LEFT}Z` }),
      h("path.line", { d: line }),
      limit !== undefined && [
        rule("limit", limit),
        h("text.limit", { x: LEFT, y: y(limit), dy: -5 }, "limit"),
      ],
      h("text", { x: LEFT, y: HEIGHT - 4 }, when(from)),
      h("text.end", { x: WIDTH, y: HEIGHT - 4 }, when(to)),
    ),
  );
}

export async function budgetPanel(goal) {
  const { used, unpricedCalls, estimatedCalls } = goal.budget ?? {};
  const { items: records } = await growingList({
    method: "Usage/UsageList",
    request: { rootId: goal.task.id },
    field: "records",
    version: JSON.stringify(used ?? {}),
  });
  return panel(
    "Budget",
    h(
      "div.charts",
      [TOKENS, COST].map((measure) => chart(goal, records, measure)),
    ),
    unpricedCalls &&
      h("p.more", `Calls of unknown cost, which the chart leaves out: ${count(unpricedCalls)}.`),
    estimatedCalls && h("p.more", `Calls whose usage is an estimate: ${count(estimatedCalls)}.`),
  );
}
