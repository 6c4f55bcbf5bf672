// Statuses, times and amounts as people say them.

const ENUM_PREFIX = /^(TASK_STATUS|TASK_KIND|PAUSE_REASON|EVENT_TYPE|DELIVERY_STATUS|WAITING_FOR|[A-Z]+)_/;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en");
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const CENTS = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});
const DATE_TIME = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "medium" });
const WAITS = {
  WAITING_FOR_WORKER: "waiting for a worker",
  WAITING_FOR_TIME: "waiting until it is due",
  WAITING_FOR_BUDGET: "waiting for a limit to be raised",
  WAITING_FOR_DEPENDENCIES: "waiting for its dependencies",
  WAITING_FOR_CONCURRENCY: "waiting for a concurrency slot",
  WAITING_FOR_PAUSED_ANCESTOR: "a task above it is paused",
  WAITING_FOR_WORKSPACE: "another goal holds its workspace",
  WAITING_FOR_PAUSED_QUEUE: "its queue is paused",
  WAITING_FOR_QUEUE_RUNNING_LIMIT: "its queue is at its running limit",
  WAITING_FOR_QUEUE_RATE_LIMIT: "its queue is at its rate limit",
};

/** "TASK_STATUS_TIMED_OUT" is "timed out". */
export const word = (value = "") =>
  value.replace(ENUM_PREFIX, "").replaceAll("_", " ").toLowerCase().replace("sop", "SOP");

export const count = (value = 0) => WHOLE.format(value);
export const compact = (value = 0) => COMPACT.format(value);
export const dollars = (micros = 0) => (micros > 0 && micros < 10_000 ? CENTS : DOLLARS).format(micros / 1e6);
export const dateTime = (time) => (time ? DATE_TIME.format(new Date(time)) : "");
export const clock = (time) => dateTime(time).slice(11);

export function span(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))}ms`;
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}h`;
  return `${Math.floor(seconds / 86_400)}d`;
}

export function relative(time) {
  const past = Date.now() - new Date(time);
  if (Math.abs(past) < 1000) return "now";
  return past > 0 ? `${span(past)} ago` : `in ${span(-past)}`;
}

export const firstLine = (text = "") => text.trimStart().slice(0, 300).split("\n")[0];

export const title = (task) => firstLine(task.spec?.label) || firstLine(task.spec?.input) || word(task.kind);

/** What matters most about a task just now, in a line. */
export function note(task) {
  if (task.cancelRequestTime && !task.endTime) return "stopping";
  if (task.blockers) return firstLine(task.blockers[0].message) || word(task.blockers[0].reason);
  if (task.waitingFor) return WAITS[task.waitingFor] ?? word(task.waitingFor);
  if (!task.endTime) return firstLine(task.progressSummary);
  // A check that ran has succeeded, whatever it found. Its last line says what that was.
  if (task.kind === "TASK_KIND_GOAL_CHECK" && task.result && !task.error && !task.preview) {
    return firstLine(task.result.trimEnd().split("\n").at(-1));
  }
  return firstLine(task.error || task.cancelReason || task.result);
}

export const endOf = (task) => (task.endTime ? new Date(task.endTime).getTime() : Date.now());
export const elapsed = (task) => (task.startTime ? span(endOf(task) - new Date(task.startTime)) : "");
