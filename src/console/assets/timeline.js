// A task's events, oldest first.

import { growingList } from "./api.js";
import { h } from "./dom.js";
import { panel } from "./parts.js";
import { clock, count, dateTime, word } from "./words.js";

const SHOWN = 100;

function what(event) {
  if (event.type === "EVENT_TYPE_ENDED") return word(event.status);
  if (event.type === "EVENT_TYPE_DELIVERY_CHANGED") return `delivery ${word(event.deliveryStatus)}`;
  return word(event.type);
}

export async function timelinePanel(task) {
  const { items: events, total } = await growingList({
    method: "Task/History",
    request: { task: { id: task.id } },
    field: "events",
    version: task.revision,
    keep: SHOWN,
  });
  const endEvent = events.findLast(({ type }) => type === "EVENT_TYPE_ENDED");
  if (endEvent && task.outcome === "OUTCOME_BLOCKED") endEvent.status = task.outcome;
  const row = (event) =>
    h(
      "li",
      { "data-key": event.cursor, "data-status": word(event.status) },
      h("time", { datetime: event.time, title: dateTime(event.time) }, clock(event.time)),
      h(
        "div",
        h("strong", what(event)),
        event.actor !== "system" && h("span.quiet", " by ", h("bdi", event.actor)),
        event.summary && h("p", event.summary),
      ),
    );
  return panel(
    "Timeline",
    total > events.length && h("p.more", `${count(total - events.length)} earlier events are not shown.`),
    h("ol.timeline", events.map(row)),
  );
}
