import { call, listTasks } from "../api.js";
import { COST, TOKENS, meter, spendMeter } from "../budget.js";
import { h } from "../dom.js";
import { empty, heading, pager, status, table, taskLink, time } from "../parts.js";
import { renderNewGoalButton } from "../start-forms.js";
import { note } from "../words.js";

const PAGE_SIZE = 20;

const COLUMNS = [
  ["Status", "medium", ({ task }) => status(task.status)],
  ["Goal", "", ({ task }) => taskLink(task)],
  ["Latest", "quiet optional", ({ task }) => note(task)],
  ["Agent", "medium quiet optional", ({ task }) => task.spec.agentId],
  ["Turns", "medium optional", (goal) => meter(goal.turns, goal.budget?.limits?.turns)],
  ["Tokens", "wide optional", (goal) => spendMeter(goal.budget, TOKENS)],
  ["Cost", "wide wrapped", (goal) => spendMeter(goal.budget, COST)],
  ["Created", "narrow number quiet optional", ({ task }) => time(task.createTime)],
];

export async function goalsPage({ params }) {
  const { tasks, nextPageToken } = await listTasks({ kinds: ["TASK_KIND_GOAL"] }, PAGE_SIZE, params.after);
  const goals = await Promise.all(
    tasks.map(async ({ id }) => (await call("Goal/GoalGet", { goalId: id })).goal),
  );
  return [
    heading("Goals", h("div.buttons", renderNewGoalButton())),
    goals.length
      ? table(COLUMNS, goals, ({ task }) => task.id)
      : empty(
          "No goals yet",
          "A goal is worked on turn by turn, within a budget.",
          'tasklease goal start "Make the tests pass"',
        ),
    pager(nextPageToken),
  ];
}
