import { throttled } from "../api.js";
import { h } from "../dom.js";
import { listItems } from "../pagination.js";
import { empty, heading, pager } from "../parts.js";
import { hasPermission } from "../permissions.js";
import { blockedBy, gateCard, pauseCard } from "../requests.js";

const SHOWN = 50;

export const loadGates = (minCount = Infinity) =>
  listItems("Sop/SopPending", { pageSize: Math.min(minCount, 1000) }, "gates", minCount);

/** What waits on a person, oldest first. It reads at least `gateCount` gates and `taskCount` tasks. */
function loadRequests(gateCount, taskCount) {
  return throttled(`inbox ${gateCount} ${taskCount}`, async () => {
    const canDecide = hasPermission("decide");
    const request = { filter: { needsPerson: true }, pageSize: Math.min(taskCount, 1000) };
    const [gates, paused] = await Promise.all([
      canDecide ? loadGates(gateCount) : [],
      hasPermission("read") ? listItems("Task/List", request, "tasks", taskCount) : [],
    ]);
    const tasks = paused.filter((task) => !(canDecide && blockedBy(task, "PAUSE_REASON_APPROVAL")));
    return [
      ...gates.map((gate) => ({ gate, time: Date.parse(gate.openTime) })),
      ...tasks.reverse().map((task) => ({ task, time: Date.parse(task.lastEventTime) })),
    ].sort((a, b) => a.time - b.time);
  });
}

/** How many requests wait on a person, up to one page, and whether there are more. */
export async function loadInbox() {
  const { length } = await loadRequests(SHOWN + 1, SHOWN + 1);
  return { size: Math.min(length, SHOWN), more: length > SHOWN };
}

export async function inboxPage({ params }) {
  const from = Math.max(Math.trunc(params.after) || 0, 0);
  const to = from + SHOWN;
  // Tasks are listed newest first, so finding the oldest takes every page.
  const requests = await loadRequests(to + 1, Infinity);
  const cards = requests.slice(from, to).map(({ gate, task }) => (gate ? gateCard(gate) : pauseCard(task)));
  return [
    heading("Inbox"),
    cards.length
      ? h("div.stack.inbox", await Promise.all(cards))
      : empty(
          requests.length ? "This page is empty" : "Nothing needs you",
          "Gates, questions and goals that wait for a decision appear here.",
        ),
    pager(to < requests.length && String(to)),
  ];
}
