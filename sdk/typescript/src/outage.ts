/** Recognizes an unavailable model provider in the errors of its SDK, the AI SDK and `fetch`. */

import { Fatal, isConnectError, iterateCauses, ProviderUnavailable } from "./errors.ts";
import { buildTimestampAfter, type Fields } from "./messages.ts";
import * as pb from "./pb.ts";

const OUTAGE_STATUSES: ReadonlySet<number> = new Set([402, 408, 429, 500, 502, 503, 504]);
/** A gateway returns these while the provider may still be generating, and billing. */
const TIMEOUT_STATUSES: ReadonlySet<number> = new Set([408, 499, 502, 504]);
/** Anthropic returns the first with status 400, and the second inside a stream. */
const OUTAGE_PHRASES = /credit balance is too low|overloaded_error/;
/** Marks the metering proxy's own 429. */
const DENIAL_HEADER = "x-tasklease-denied";
const MAX_RETRY_AFTER_MS = 365 * 86_400_000;
const MAX_MESSAGE_CHARS = 4000;

const outagesByError = new WeakMap<object, ProviderUnavailable>();

/** Returns true if the provider cannot have billed a call that threw `error`. */
export function isProviderRejection(error: unknown): boolean {
  const status = getStatus(error);
  if (status === undefined) return error instanceof ProviderUnavailable || isConnectError(error);
  return status >= 400 && !TIMEOUT_STATUSES.has(status);
}

/** Makes `error` pause the task if the handler does not catch it, and it shows an outage. */
export function markIfOutage(error: unknown): void {
  if (!Error.isError(error)) return;
  const status = getStatus(error) ?? 0;
  const isOutage =
    OUTAGE_STATUSES.has(status) ||
    (status >= 520 && status < 530) ||
    OUTAGE_PHRASES.test(error.message) ||
    isConnectError(error);
  if (isOutage && !getHeader(error, DENIAL_HEADER)) {
    const retryAfterMs = parseRetryAfter(getHeader(error, "retry-after"));
    outagesByError.set(error, new ProviderUnavailable(String(error), { retryAfterMs }));
  }
}

/** Returns the blocker for a handler that threw `error`, if an outage caused it. */
export function buildOutageBlocker(error: unknown): Fields<typeof pb.BlockerSchema> | undefined {
  for (const cause of iterateCauses(error)) {
    if (cause instanceof Fatal) return undefined;
    const outage = outagesByError.get(cause) ?? cause;
    if (!(outage instanceof ProviderUnavailable)) continue;
    const delayMs = Math.min(outage.retryAfterMs, MAX_RETRY_AFTER_MS);
    return {
      reason: pb.PauseReason.PROVIDER_UNAVAILABLE,
      message: outage.message.slice(0, MAX_MESSAGE_CHARS),
      until: delayMs > 0 ? buildTimestampAfter(delayMs) : undefined,
    };
  }
}

/** The AI SDK wraps the last error of a call that it has retried. */
function getResponseFields(error: unknown) {
  return Object(Object(error).lastError ?? error);
}

function getStatus(error: unknown): number | undefined {
  const { status, statusCode = status } = getResponseFields(error);
  return typeof statusCode === "number" ? statusCode : undefined;
}

function getHeader(error: unknown, name: string): string {
  const { responseHeaders, headers = responseHeaders } = getResponseFields(error);
  return (headers instanceof Headers ? headers.get(name) : headers?.[name]) ?? "";
}

/** `text` is a number of seconds or an HTTP date. Anything else gives 0. */
function parseRetryAfter(text: string): number {
  const seconds = Number(text);
  return Number.isNaN(seconds) ? Date.parse(text) - Date.now() || 0 : 1000 * seconds;
}
