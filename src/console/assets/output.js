// A task's output, with tool calls folded. It opens at the end of the log and holds a bounded window.

import { toast } from "./actions.js";
import { call, listTasks } from "./api.js";
import { h } from "./dom.js";
import { renderReadableText } from "./json-text.js";
import { button, panel, tag, taskLink } from "./parts.js";
import { firstLine } from "./words.js";

const PAGE_SIZE = 1000;
/** The window's capacity. Loading an earlier page increases it. */
const WINDOW_CHARS = 512 << 10;
/** What a record counts against the capacity in addition to its text. */
const RECORD_OVERHEAD_CHARS = 64;
/** A window that is more than this many pages behind restarts at the end of the log. */
const MAX_CATCH_UP_PAGES = 3;
const CHILD_PAGE_SIZE = 10;
/** The kinds of task that have no output of their own, and the kind of child to show instead. */
const CHILD_KINDS = new Map([
  ["TASK_KIND_GOAL", ["TASK_KIND_GOAL_TURN"]],
  ["TASK_KIND_SOP_RUN", ["TASK_KIND_SOP_STEP"]],
  ["TASK_KIND_FLOW", ["TASK_KIND_WORK"]],
]);
// biome-ignore lint/suspicious/noControlCharactersInRegex: terminal escape sequences start with ESC.
const ESCAPE_SEQUENCE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;

/**
 * @typedef {object} OutputWindow Consecutive records of one task, oldest first.
 * @property {string} taskId
 * @property {Api.OutputRecord[]} records
 * @property {string} endCursor
 * @property {string} [startCursor] Unset if no record precedes the window.
 * @property {number} capacityChars
 */

/**
 * @typedef {object} Block Consecutive records that form one text, or a tool call with its result.
 * @property {Api.OutputRecord} firstRecord
 * @property {string} text
 * @property {string} [result]
 * @property {boolean} [isError]
 */

/** @type {OutputWindow | undefined} */
let currentWindow;

/** @param {Api.OutputRecord} record */
const measureRecord = ({ text = "" }) => text.length + RECORD_OVERHEAD_CHARS;

/**
 * @param {string} taskId
 * @param {{ pageToken?: string, newestFirst?: boolean }} options
 * @returns {Promise<{ records: Api.OutputRecord[], nextPageToken?: string, cursor: string }>}
 */
async function listOutput(taskId, options) {
  const request = { task: { id: taskId }, pageSize: PAGE_SIZE, ...options };
  return { records: [], ...(await call("Output/ListOutput", request)) };
}

/** @param {OutputWindow} outputWindow */
function evictOldestRecords(outputWindow) {
  let sizeChars = 0;
  const lastEvictedIndex = outputWindow.records.findLastIndex((record) => {
    sizeChars += measureRecord(record);
    return sizeChars > outputWindow.capacityChars;
  });
  const evictedRecords = outputWindow.records.splice(0, lastEvictedIndex + 1);
  outputWindow.startCursor = evictedRecords.at(-1)?.cursor ?? outputWindow.startCursor;
}

/**
 * Returns `false` if the window is too far behind to reach the end of the log.
 * @param {OutputWindow} outputWindow
 */
async function appendNewRecords(outputWindow) {
  for (let pageCount = 0; pageCount < MAX_CATCH_UP_PAGES; pageCount++) {
    const pageToken = outputWindow.endCursor;
    const page = await listOutput(outputWindow.taskId, { pageToken });
    // An overlapping refresh has already appended this page.
    if (outputWindow.endCursor !== pageToken) return true;
    outputWindow.records.push(...page.records);
    outputWindow.endCursor = page.cursor;
    evictOldestRecords(outputWindow);
    if (!page.nextPageToken) return true;
  }
  return false;
}

/** @param {OutputWindow} outputWindow */
async function prependEarlierRecords(outputWindow) {
  const pageToken = outputWindow.startCursor;
  if (!pageToken) return;
  // Prevents an eviction from moving `startCursor` during the call.
  outputWindow.capacityChars += WINDOW_CHARS;
  const page = await listOutput(outputWindow.taskId, { pageToken, newestFirst: true });
  if (outputWindow.startCursor !== pageToken) return;
  outputWindow.records.unshift(...page.records.reverse());
  outputWindow.startCursor = page.nextPageToken;
  dispatchEvent(new Event("acted"));
}

/** @param {string} taskId */
async function loadWindow(taskId) {
  const oldWindow = currentWindow;
  if (oldWindow?.taskId === taskId && (await appendNewRecords(oldWindow))) return oldWindow;
  const page = await listOutput(taskId, { newestFirst: true });
  currentWindow = {
    taskId,
    records: page.records.reverse(),
    endCursor: page.cursor,
    startCursor: page.nextPageToken,
    capacityChars: WINDOW_CHARS,
  };
  return currentWindow;
}

/**
 * Returns an error that concerns only the output, such as a corrupt record or an expired cursor, so
 * that the rest of the page is still shown.
 * @param {Error & { code?: string }} error
 */
function handleLoadError(error) {
  if (error.code === "unavailable" || error.code === "unauthenticated") throw error;
  currentWindow = undefined;
  return error;
}

/** @param {Api.OutputRecord} record */
const getStreamKey = ({ attempt, channel, toolCallId = "", toolName = "" }) =>
  `${attempt} ${channel.replace(/_(CALL|RESULT)$/, "")} ${toolCallId || toolName}`;

/** @param {Api.OutputRecord[]} records */
function groupRecords(records) {
  /** @type {Block[]} */
  const blocks = [];
  /** @type {Map<string, Block>} */
  const lastBlocksByStream = new Map();
  for (const record of records) {
    const streamKey = getStreamKey(record);
    const isResult = record.channel === "OUTPUT_CHANNEL_TOOL_RESULT";
    let block = lastBlocksByStream.get(streamKey);
    // The results of parallel tool calls do not directly follow their calls.
    if (!block || !(isResult || (block === blocks.at(-1) && block.result === undefined))) {
      block = { firstRecord: record, text: "" };
      blocks.push(block);
      lastBlocksByStream.set(streamKey, block);
    }
    if (isResult) block.result = (block.result ?? "") + (record.text ?? "");
    else block.text += record.text ?? "";
    block.isError ||= record.isError;
  }
  return blocks;
}

/** @param {Block} block */
function renderBlock({ firstRecord, text, result, isError }) {
  const { channel, cursor, toolName = "tool" } = firstRecord;
  const attributes = { "data-key": cursor, "data-channel": channel };
  if (!channel.startsWith("OUTPUT_CHANNEL_TOOL_")) {
    const prefix = channel === "OUTPUT_CHANNEL_SESSION" && "Session ";
    return h("pre", attributes, prefix, text.replace(ESCAPE_SEQUENCE, ""));
  }
  const summary = h(
    "summary",
    h("b", toolName),
    isError && h("span.tag", { "data-status": "failed" }, "failed"),
    result === undefined && tag("no result"),
    h("bdi.quiet", firstLine(text)),
  );
  return h(
    "details.fold",
    attributes,
    summary,
    text && h("pre", renderReadableText(text)),
    result && h("pre", result.replace(ESCAPE_SEQUENCE, "")),
  );
}

/** @param {Block[]} blocks */
function renderBlocks(blocks) {
  return blocks.map((block, index) => {
    const { attempt } = block.firstRecord;
    const startsAttempt = attempt !== (blocks[index - 1]?.firstRecord.attempt ?? 1);
    return [startsAttempt && h("h3", `Attempt ${attempt}`), renderBlock(block)];
  });
}

/**
 * Returns `task`, or its newest started child if no worker runs `task` itself.
 * @param {Api.Task} task
 */
async function findOutputSource(task) {
  const kinds = CHILD_KINDS.get(task.kind);
  /** @type {Api.TaskPage} */
  const { tasks } = kinds
    ? await listTasks({ parentId: task.id, kinds }, CHILD_PAGE_SIZE)
    : { tasks: [task] };
  return tasks.find(({ attempt }) => attempt);
}

/** @param {Api.Task} task */
export async function renderOutputPanel(task) {
  const source = await findOutputSource(task);
  if (!source) return null;
  const outputWindow = await loadWindow(source.id).catch(handleLoadError);
  if (outputWindow instanceof Error) return panel("Output", h("p.more", outputWindow.message));
  if (!outputWindow.records.length && task.endTime) return null;
  const loadEarlier = () =>
    prependEarlierRecords(outputWindow).catch((error) => toast(error.message, "refused"));
  const log = h(
    "div",
    outputWindow.startCursor && button("Load earlier output", loadEarlier),
    renderBlocks(groupRecords(outputWindow.records)),
  );
  return panel(
    "Output",
    source !== task && h("p.more", "From ", taskLink(source)),
    outputWindow.records.length
      ? h("div.output", { "data-key": source.id, tabindex: 0 }, log)
      : h("p.more", "No output yet."),
  );
}
