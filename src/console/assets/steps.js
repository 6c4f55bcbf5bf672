// A task's saved steps and remembered answers.

import { call, remembered } from "./api.js";
import { h } from "./dom.js";
import { renderReadableText } from "./json-text.js";
import { panel, time } from "./parts.js";
import { currentRoute, hrefWith } from "./route.js";
import { count, firstLine } from "./words.js";

const PAGE_SIZE = 50;

/** @param {{ name?: string, result?: string, attempt?: number, saveTime: string }} step */
function renderStep({ name = "", result = "", attempt, saveTime }) {
  return h(
    "details.fold",
    { "data-key": name },
    h("summary", h("b", firstLine(name)), h("bdi.quiet", firstLine(result)), time(saveTime)),
    h("pre", renderReadableText(result)),
    h("p.more", `Attempt ${count(attempt)}`),
  );
}

/**
 * @param {Api.Task} task
 * @param {"Steps" | "Answers"} name
 */
export async function renderStepsPanel(task, name) {
  const answers = name === "Answers";
  const stepCount = answers ? task.answerCount : task.stepCount;
  if (!stepCount) return null;
  const parameter = name.toLowerCase();
  const pageToken = currentRoute().params[parameter];
  const request = { task: { id: task.id }, answers, pageSize: PAGE_SIZE, pageToken };
  const { steps = [], nextPageToken } = await remembered(
    `${name} ${task.id}`,
    `${stepCount} ${task.attempt} ${pageToken}`,
    () => call("Step/ListSteps", request),
  );
  /** @type {(label: string, token: string) => Content} */
  const renderLink = (label, token) => h("a", { href: hrefWith({ [parameter]: token }) }, label);
  return panel(
    name,
    h("div.folds", steps.map(renderStep)),
    (pageToken || nextPageToken) &&
      h(
        "p.more.buttons",
        `${count(stepCount)} in total.`,
        pageToken && renderLink("← First page", ""),
        nextPageToken && renderLink("Next page →", nextPageToken),
      ),
  );
}
