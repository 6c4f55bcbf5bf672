import { pauseToggle } from "../actions.js";
import { call, findTask, remembered } from "../api.js";
import { h } from "../dom.js";
import {
  empty,
  facts,
  heading,
  idLink,
  pager,
  panel,
  renderTaskStatus,
  rowLink,
  status,
  table,
  textPanel,
  time,
} from "../parts.js";
import { href } from "../route.js";
import { count, dateTime, firstLine } from "../words.js";

const PAGE_SIZE = 100;

const state = (schedule) => status(schedule.paused ? "paused" : "active");
const target = ({ sop, task, goal }) =>
  sop ? `SOP ${sop}` : firstLine((task ?? goal).label || task?.input || goal?.objective);
const formatZonedTime = (value, timeZone = "UTC") =>
  value && `${new Date(value).toLocaleString("sv", { timeZone })} ${timeZone}`;
const nextRun = (schedule) => !schedule.paused && time(schedule.nextTime);

const pauseButton = ({ name, paused }) =>
  pauseToggle("schedule", "Schedule/SchedulePause", { name, paused: !paused });

const COLUMNS = [
  ["Status", "medium optional", state],
  ["Schedule", "", ({ name }) => rowLink(href("schedule", name), name)],
  ["Runs", "quiet optional", target],
  ["Expression", "wide mono optional", (schedule) => schedule.expression],
  ["Time zone", "quiet optional", (schedule) => schedule.timeZone || "UTC"],
  ["Next", "narrow number quiet", nextRun],
  ["Action", "medium number", pauseButton],
];

const FIRE_COLUMNS = [
  ["Due, local time", "wide", (fire) => dateTime(fire.scheduledTime)],
  ["Outcome", "medium", (fire) => status(fire.admission)],
  ["Task", "medium optional", (fire) => idLink(fire.taskId)],
  ["Result", "medium", (fire) => fire.taskStatus && renderTaskStatus({ ...fire, status: fire.taskStatus })],
  [
    "Note",
    "quiet optional",
    (fire) => [firstLine(fire.taskError ?? "") || fire.reason, fire.collapsed && ` (and ${count(fire.collapsed)} earlier)`],
  ],
];

export async function schedulesPage({ params }) {
  const request = { pageSize: PAGE_SIZE, pageToken: params.after };
  const { schedules = [], nextPageToken } = await call("Schedule/ScheduleList", request);
  return [
    heading("Schedules"),
    schedules.length
      ? table(COLUMNS, schedules, ({ name }) => name)
      : empty(
          "No schedules",
          "Schedules, and the cron triggers of SOPs, appear here.",
          "tasklease schedule set --help",
        ),
    pager(nextPageToken),
  ];
}

/** A fire has only its task's status, which is SUCCEEDED for a blocked outcome too. */
async function addOutcome(fire) {
  if (fire.taskStatus !== "TASK_STATUS_SUCCEEDED") return fire;
  const task = await remembered(`outcome ${fire.taskId}`, "", () => findTask({ taskId: fire.taskId }));
  return { ...fire, outcome: task?.outcome };
}

export async function schedulePage({ name }) {
  const { schedule, fires = [] } = await call("Schedule/ScheduleGet", { name });
  const details = facts([
    ["Expression", h("span.mono", schedule.expression)],
    ["Time zone", schedule.timeZone || "UTC"],
    ["Next", !schedule.paused && formatZonedTime(schedule.nextTime, schedule.timeZone)],
    ["Next, local", !schedule.paused && dateTime(schedule.nextTime)],
    ["SOP", schedule.sop],
    ["Queue", schedule.task?.queue],
  ]);
  return [
    heading(schedule.name, state(schedule), h("div.buttons", pauseButton(schedule))),
    h(
      "div.columns",
      fires.length
        ? table(FIRE_COLUMNS, await Promise.all(fires.map(addOutcome)), (fire) => fire.scheduledTime)
        : empty("Not yet due", "What became of each scheduled time appears here."),
      h(
        "div.stack",
        panel("Details", details),
        textPanel("Input", schedule.task?.input ?? schedule.goal?.objective),
      ),
    ),
  ];
}
