// Finds the tasks that the search box may refer to.

import { listTasks, throttled } from "./api.js";
import { scanTasks } from "./pagination.js";
import { title } from "./words.js";

/** @param {string} text */
const normalizeText = (text) => text.toLowerCase().replace(/\s+/g, " ");

/**
 * Returns the matches of the first of `filters` that has any, with that filter. Otherwise it returns
 * the tasks whose title contains `text`, for which the server has no filter.
 * @param {object} query
 * @param {Api.TaskFilter} query.baseFilter Applies to every result.
 * @param {Api.TaskFilter[]} query.filters
 * @param {string} [query.text]
 * @param {number} query.pageSize
 * @param {string} [query.pageToken]
 * @returns {Promise<Api.TaskPage & { filter?: Api.TaskFilter }>}
 */
export async function searchTasks({ baseFilter, filters, text, pageSize, pageToken }) {
  const nextPageTokens = [];
  for (const alternative of filters) {
    const filter = { ...baseFilter, ...alternative };
    const page = await listTasks(filter, pageSize, pageToken);
    if (page.tasks.length || !text) return { ...page, filter };
    nextPageTokens.push(page.nextPageToken);
  }
  /** @param {Api.Task} task */
  const matchesTitle = (task) => normalizeText(title(task)).includes(normalizeText(text ?? ""));
  const page = await throttled(`search ${location.hash}`, () =>
    scanTasks(baseFilter, matchesTitle, pageSize, pageToken),
  );
  if (page.tasks.length) return page;
  // Listings descend by id, so the greatest token skips no match of any alternative.
  const nextPageToken = [...nextPageTokens, page.nextPageToken].filter(Boolean).sort().at(-1);
  return { tasks: [], nextPageToken };
}
