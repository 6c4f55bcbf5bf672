// Listings that take more than one call.

import { call } from "./api.js";

const SCAN_PAGE_SIZE = 500;
const MAX_SCAN_CALLS = 4;

/**
 * Reads pages until there are `minCount` items or no more pages.
 * @template Item
 * @param {string} method
 * @param {object} request
 * @param {string} field The response's repeated field.
 * @returns {Promise<Item[]>}
 */
export async function listItems(method, request, field, minCount = Infinity) {
  /** @type {Item[]} */
  let items = [];
  /** @type {string | undefined} */
  let pageToken;
  do {
    const page = await call(method, { ...request, pageToken });
    items = items.concat(page[field] ?? []);
    pageToken = page.nextPageToken;
  } while (pageToken && items.length < minCount);
  return items;
}

/**
 * Returns a page of the tasks that match both `filter` and `predicate`. It reads a bounded number of
 * tasks, so a page that is not the last may be short or empty.
 * @param {Api.TaskFilter} filter
 * @param {(task: Api.Task) => boolean} predicate
 * @param {number} pageSize
 * @param {string} [pageToken]
 * @returns {Promise<Api.TaskPage>}
 */
export async function scanTasks(filter, predicate, pageSize, pageToken) {
  const tasks = [];
  for (let callCount = 0; callCount < MAX_SCAN_CALLS; callCount++) {
    const page = await call("Task/List", { filter, pageSize: SCAN_PAGE_SIZE, pageToken });
    tasks.push(...(page.tasks ?? []).filter(predicate));
    // The page token of List is the id at which the page starts.
    pageToken = tasks[pageSize]?.id ?? page.nextPageToken;
    if (!pageToken || tasks.length >= pageSize) break;
  }
  return { tasks: tasks.slice(0, pageSize), nextPageToken: pageToken };
}
