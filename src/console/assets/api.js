// The server's unary RPCs, as Connect JSON. Replies leave out empty fields and give 64-bit numbers as text.

import { token } from "./session.js";

const TIMEOUT_MS = 30_000;
const REMEMBERED = 200;
const LARGEST_PAGE = 1000;
const MOST_CALLS_FOR_A_PAGE = 4;
/** A poll rests this many times as long as it took, so that a slow server is asked less often. */
const REST_FACTOR = 4;
/** Bounds how long a page stays stale after one stalled call. */
const MAX_REST_MS = 5000;

/** Calls a method such as "Task/Get". An error has the `code` that Connect gives it. */
export async function call(method, request = {}) {
  let response, reply;
  try {
    response = await fetch(`tasklease.v1.${method.replace("/", "Service/")}`, {
      method: "POST",
      headers: { authorization: `Bearer ${token()}`, "content-type": "application/json" },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    reply = await response.json();
  } catch {
    reply = { code: "unavailable", message: "The server cannot be reached." };
  }
  if (response?.ok && !reply.code) return reply;
  throw Object.assign(new Error(reply.message), { code: reply.code });
}

/** One page of tasks. The server bounds the work of each call, so a rare match can take several. */
export async function listTasks(filter, size, pageToken) {
  const tasks = [];
  for (let calls = 0; calls < MOST_CALLS_FOR_A_PAGE; calls++) {
    const reply = await call("Task/List", { filter, pageSize: size - tasks.length, pageToken });
    tasks.push(...(reply.tasks ?? []));
    pageToken = reply.nextPageToken;
    if (!pageToken || tasks.length === size) break;
  }
  return { tasks, nextPageToken: pageToken };
}

/** The newest task that matches, if any does. */
export const findTask = async (filter) => (await listTasks(filter, 1)).tasks[0];

export const restAfter = (started, leastMs) =>
  Math.max(leastMs, Math.min(MAX_REST_MS, REST_FACTOR * (performance.now() - started)));

const memory = new Map();

/** The value loaded for `key`. It is loaded again, from the last value, only when `version` changes. */
export async function remembered(key, version, load) {
  const last = memory.get(key);
  if (last?.version === version) return last.value;
  const value = await load(last?.value);
  memory.delete(key);
  memory.set(key, { version, value });
  if (memory.size > REMEMBERED) memory.delete(memory.keys().next().value);
  return value;
}

/**
 * The last `keep` items of a listing that only ever grows, and how many there are in all. When `version`
 * changes, it reads on from the last full page.
 */
export function growingList({ method, request, field, version, keep = Infinity }) {
  const readOn = async ({ pageToken, settled = [], settledCount = 0 } = {}) => {
    for (;;) {
      const page = await call(method, { ...request, pageSize: LARGEST_PAGE, pageToken });
      const items = settled.concat(page[field] ?? []).slice(-keep);
      const total = settledCount + (page[field]?.length ?? 0);
      if (!page.nextPageToken) return { pageToken, settled, settledCount, items, total };
      [pageToken, settled, settledCount] = [page.nextPageToken, items, total];
    }
  };
  return remembered(`${method} ${JSON.stringify(request)}`, version, readOn);
}

const shared = new Map();

/** Shares one costly load between its callers until it has rested. */
export function throttled(key, load) {
  if (performance.now() < shared.get(key)?.until) return shared.get(key).promise;
  const started = performance.now();
  const entry = { until: Infinity };
  entry.promise = load().finally(() => (entry.until = performance.now() + restAfter(started, 500)));
  shared.set(key, entry);
  return entry.promise;
}

/** Forgets what was loaded, after a change of ours or of the token. */
export function forget() {
  memory.clear();
  shared.clear();
}
