// A queue's settings, and the form that changes them.

import { INTEGER_CODEC, parseScaledDecimal } from "./amounts.js";
import { call } from "./api.js";
import { renderFormButton } from "./form-dialog.js";
import { count } from "./words.js";

/**
 * @typedef {object} QueueSettings
 * @property {Api.Int64} [maxRunning]
 * @property {{ count?: Api.Int64, period?: string }} [rate]
 * @property {Api.Int64} [maxQueuedPerOwner]
 * @property {boolean} [fifo]
 */

/**
 * The value is a protobuf duration, such as "1.5s".
 * @type {import("./amounts.js").Codec}
 */
const SECONDS_CODEC = {
  parse(text) {
    const errorMessage = "Expected seconds such as 60 or 0.5.";
    return `${Number(parseScaledDecimal(text.trim().replace(/s$/, ""), 3, errorMessage)) / 1000}s`;
  },
  format: String,
};

/** @type {import("./form-dialog.js").Field[]} */
const FIELDS = [
  { name: "maxRunning", label: "Maximum running tasks", codec: INTEGER_CODEC },
  { name: "count", label: "Maximum starts per period", codec: INTEGER_CODEC },
  { name: "period", label: "Period, in seconds", codec: SECONDS_CODEC, required: true },
  { name: "maxQueuedPerOwner", label: "Maximum queued tasks per owner", codec: INTEGER_CODEC },
  { name: "fifo", label: "Dispatch oldest first, instead of by owner in turn", type: "checkbox" },
];

/** @param {QueueSettings} settings */
export function describeQueueSettings({ maxRunning, rate, maxQueuedPerOwner, fifo } = {}) {
  const parts = [
    Number(maxRunning) && `${count(maxRunning)} running`,
    rate && `${count(rate.count)} starts per ${rate.period}`,
    Number(maxQueuedPerOwner) && `${count(maxQueuedPerOwner)} queued per owner`,
    fifo && "FIFO",
  ];
  return parts.filter(Boolean).join(", ");
}

/** @param {{ name: string, settings?: QueueSettings }} queue */
export function renderQueueLimitsButton({ name, settings }) {
  return renderFormButton("Limits", () => ({
    title: `Limits of the queue “${name}”`,
    description: "An empty field or 0 means no limit.",
    fields: FIELDS,
    initialValues: { period: "60s", ...settings, ...settings?.rate },
    submitLabel: "Save",
    async submit({ count, period, ...values }) {
      const rate = Number(count) ? { count: String(count), period: String(period) } : undefined;
      const newSettings = { ...values, rate };
      await call("Admin/SetQueue", { queue: name, settings: newSettings });
      return `Limits saved: ${describeQueueSettings(newSettings) || "none"}.`;
    },
  }));
}
