import { pauseToggle } from "../actions.js";
import { throttled } from "../api.js";
import { h } from "../dom.js";
import { listItems } from "../pagination.js";
import { empty, heading, pager, rowLink, table, tag, time } from "../parts.js";
import { hasPermission } from "../permissions.js";
import { describeQueueSettings, renderQueueLimitsButton } from "../queue-limits.js";
import { href, hrefWith } from "../route.js";
import { compact, count } from "../words.js";

const CARDS = 6;
const PAGE_SIZE = 100;
/** A worker's long poll lasts a minute at most. */
const POLL_GAP_MS = 70_000;

const collator = new Intl.Collator("en", { numeric: true });
const byName = (a, b) => collator.compare(a.name, b.name);

const listQueues = () => listItems("Admin/Stats", {}, "queues");

/** The queues, busiest first. Counting grows with the number of live tasks, so it is throttled. */
export async function loadQueues() {
  const queues = hasPermission("operate") ? await throttled("stats", listQueues) : [];
  const counted = queues.map((queue) => {
    const of = (status) => Number(queue.counts?.find((entry) => entry.status === status)?.count ?? 0);
    const [queued, running, waiting] = ["QUEUED", "RUNNING", "PAUSED"].map((name) =>
      of(`TASK_STATUS_${name}`),
    );
    return { ...queue, queued, running, waiting, live: queued + running + waiting };
  });
  return counted.sort((a, b) => b.live - a.live || byName(a, b));
}

function warning(queue) {
  if (queue.paused) return tag("paused");
  const polled = Date.now() - new Date(queue.lastPollTime) < POLL_GAP_MS;
  return queue.queued > 0 && !queue.running && !polled && h("span.tag.warning", "no worker");
}

/** The busiest queues, each a filter for the list below. They are shown by name, so that they stay put. */
export function queueCards(queues, chosen) {
  const fitted = (value) => (value < 100_000 ? count(value) : compact(value));
  const figure = (value, name) => h(value ? "span" : "span.quiet", h("b", fitted(value)), name);
  const card = (queue) =>
    h(
      "a.card",
      {
        "data-key": queue.name,
        href: hrefWith({ queue: queue.name === chosen ? "" : queue.name }),
        "aria-current": queue.name === chosen && "true",
      },
      h("header", h("bdi", queue.name), warning(queue)),
      h(
        "div.figures",
        figure(queue.queued, "queued"),
        figure(queue.running, "running"),
        figure(queue.waiting, "paused"),
      ),
    );
  const shown = queues.slice(0, CARDS).sort(byName);
  return (
    shown.length > 0 &&
    h("nav.cards", { "data-key": "queues", "aria-label": "Busiest queues" }, shown.map(card))
  );
}

const pauseButton = ({ name, paused }) =>
  pauseToggle("queue", "Admin/QueuePause", { queue: name, paused: !paused });

const COLUMNS = [
  ["Queue", "", (queue) => [rowLink(href("tasks", "", { queue: queue.name }), queue.name), warning(queue)]],
  ["Limits", "quiet optional wrapped", (queue) => describeQueueSettings(queue.settings)],
  ["Queued", "narrow number", (queue) => count(queue.queued)],
  ["Running", "medium number optional", (queue) => count(queue.running)],
  ["Paused", "medium number optional", (queue) => count(queue.waiting)],
  ["Oldest queued", "medium number quiet optional", (queue) => time(queue.oldestQueuedTime)],
  ["Last poll", "medium number quiet optional", (queue) => time(queue.lastPollTime)],
  ["Action", "wide number", (queue) => [renderQueueLimitsButton(queue), " ", pauseButton(queue)]],
];

export async function queuesPage({ params }) {
  const queues = (await loadQueues()).sort(byName);
  const from = Number(params.after) || 0;
  const shown = queues.slice(from, from + PAGE_SIZE);
  return [
    heading("Queues"),
    shown.length
      ? table(COLUMNS, shown, (queue) => queue.name)
      : empty(
          "No queues",
          "A queue appears when it has a live task or a worker.",
          "tasklease worker -- tr a-z A-Z",
        ),
    pager(from + PAGE_SIZE < queues.length && String(from + PAGE_SIZE)),
  ];
}
