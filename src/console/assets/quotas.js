// Each quota against its limits, and the forms that change it.

import { INTEGER_CODEC } from "./amounts.js";
import { call } from "./api.js";
import { COST, TOKENS } from "./budget.js";
import { h } from "./dom.js";
import { renderFormButton } from "./form-dialog.js";
import { COST_FIELD, describeLimits, TOKENS_FIELD } from "./limits.js";
import { listItems } from "./pagination.js";
import { panel, time } from "./parts.js";
import { renderAmount, sumTotals } from "./usage.js";
import { count } from "./words.js";

/**
 * @typedef {object} Quota
 * @property {string} name
 * @property {string} period
 * @property {string} [ownerKey]
 * @property {boolean} [perOwner]
 * @property {string} [agentId]
 * @property {string} [model]
 * @property {string} [timeZone]
 * @property {Api.Int64} [costMicroUsd]
 * @property {Api.Int64} [tokens]
 * @property {Api.Int64} [calls]
 * @property {{ calls?: Api.Int64, periodEndTime?: string }} [usage]
 */

const CALLS = { name: "Calls", field: "calls", format: count };
const LIMIT_FIELDS = [
  COST_FIELD,
  TOKENS_FIELD,
  { name: "calls", label: "Call limit", codec: INTEGER_CODEC, noun: "calls" },
];
const PERIODS = ["minute", "hour", "day", "week", "month"];
/** @type {import("./form-dialog.js").Field[]} */
const FIELDS = [
  {
    name: "period",
    label: "Period",
    options: PERIODS.map((period) => [`QUOTA_PERIOD_${period.toUpperCase()}`, period]),
  },
  ...LIMIT_FIELDS,
  { name: "ownerKey", label: "Owner, or a prefix that ends in *", placeholder: "*" },
  { name: "perOwner", label: "Apply the limits to each one separately", type: "checkbox" },
  { name: "agentId", label: "Agent", placeholder: "All" },
  { name: "model", label: "Model, or a prefix that ends in *", placeholder: "*" },
  { name: "timeZone", label: "Time zone", placeholder: "UTC" },
];

/** @param {import("./form-dialog.js").FormValues} quota */
async function saveQuota(quota) {
  await call("Quota/SetQuota", { quota });
  return `Quota saved: ${describeLimits(LIMIT_FIELDS, quota)}.`;
}

/** @returns {import("./form-dialog.js").Form} */
const buildCreateForm = () => ({
  title: "New quota",
  description: "Set at least one limit.",
  fields: [{ name: "name", label: "Name", required: true }, ...FIELDS],
  initialValues: { period: "QUOTA_PERIOD_DAY" },
  submitLabel: "Save",
  async submit(values) {
    // SetQuota would replace it.
    const { quotas } = await call("Quota/ListQuotas", { name: values.name });
    if (quotas) throw new Error(`A quota named “${values.name}” already exists.`);
    return saveQuota(values);
  },
});

/** @param {Quota} quota */
function renderButtons(quota) {
  const { name } = quota;
  return h(
    "div.buttons",
    renderFormButton("Edit", () => ({
      title: `Edit the quota “${name}”`,
      fields: FIELDS,
      initialValues: quota,
      submitLabel: "Save",
      submit: (values) => saveQuota({ ...values, name }),
    })),
    renderFormButton("Delete", () => ({
      title: `Delete the quota “${name}”?`,
      description: "The tasks that it paused will resume.",
      submitLabel: "Delete quota",
      isDestructive: true,
      submit: () => call("Quota/DeleteQuota", { name }).then(() => "Quota deleted."),
    })),
  );
}

/** @param {Quota} quota */
function describeScope({ period, timeZone = "UTC", ownerKey = "*", agentId, model = "*" }) {
  const parts = [
    `per ${period.replace("QUOTA_PERIOD_", "").toLowerCase()} (${timeZone})`,
    ownerKey !== "*" && `owner ${ownerKey}`,
    agentId && `agent ${agentId}`,
    model !== "*" && `model ${model}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** @param {Quota} quota */
function renderMeters(quota) {
  if (!quota.usage) return h("p.quiet", "The server is summing this period's usage.");
  const totals = sumTotals([quota.usage]);
  return [COST, TOKENS, CALLS].map((measure) => {
    const limit = quota[/** @type {"costMicroUsd" | "tokens" | "calls"} */ (measure.field)];
    // The usage of a per-owner quota is the sum over its owners, to which no limit applies.
    const isPerOwnerLimit = quota.perOwner && limit !== undefined;
    return h(
      "div",
      h("span.quiet", measure.name, quota.perOwner && ", all owners"),
      // The number of calls is exact, even if their usage is an estimate.
      renderAmount(
        measure === CALLS ? { ...totals, estimatedCalls: 0 } : totals,
        measure,
        quota.perOwner ? undefined : quota,
      ),
      isPerOwnerLimit && h("span.quiet", `limit ${measure.format(limit)} per owner`),
    );
  });
}

/** @param {Quota} quota */
function renderQuota(quota) {
  const periodEnd = time(quota.usage?.periodEndTime);
  return h(
    "article.quota",
    { "data-key": quota.name, "aria-label": `Quota ${quota.name}` },
    h(
      "header",
      h(
        "div",
        h("strong", quota.name),
        h("p.quiet", describeScope(quota), periodEnd && [" · resets ", periodEnd]),
      ),
      renderButtons(quota),
    ),
    h("div.meters", renderMeters(quota)),
  );
}

export async function renderQuotasPanel() {
  /** @type {Quota[]} */
  const quotas = await listItems("Quota/ListQuotas", {}, "quotas");
  return panel(
    "Quotas",
    quotas.map(renderQuota),
    h(
      "p.more.buttons",
      renderFormButton("New quota", buildCreateForm),
      !quotas.length && "A quota limits all matching model usage in a period.",
    ),
  );
}
