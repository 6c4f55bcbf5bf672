/** Errors that the SDK or a handler throws. */

import { Code } from "@connectrpc/connect";
import * as pb from "./pb.ts";

/** After these codes, a call may or may not have taken effect. */
const INDETERMINATE_CODES: ReadonlySet<number> = new Set([
  Code.Unavailable,
  Code.DeadlineExceeded,
  Code.Canceled,
  Code.Internal,
  Code.Unknown,
]);

/** The server rejected a call or was unreachable. */
export class RpcError extends Error {
  override readonly name = "RpcError";
  readonly code: Code;
  /** A name such as "NOT_FOUND". */
  readonly reason: string;

  constructor(code: Code, reason: string, message: string) {
    super(message);
    this.code = code;
    this.reason = reason;
  }

  override toString(): string {
    return `${this.reason}: ${this.message}`;
  }
}

/** A task ended with a status other than SUCCEEDED. */
export class TaskFailed extends Error {
  override readonly name = "TaskFailed";
  readonly task: pb.Task;

  constructor(task: pb.Task) {
    const status = pb.TaskStatusSchema.value[task.status]?.localName;
    super(`task ${task.id} is ${status}: ${task.error || task.cancelReason}`);
    this.task = task;
  }
}

/** Throw this from a handler to fail its task permanently, even if attempts remain. */
export class Fatal extends Error {
  override readonly name = "Fatal";
}

/**
 * Throw this from a handler if its model's provider is out of quota, rate limited or down. The task
 * pauses for `retryAfterMs` or a backoff, without using an attempt, and the worker stops claiming.
 */
export class ProviderUnavailable extends Error {
  override readonly name = "ProviderUnavailable";
  readonly retryAfterMs: number;

  constructor(message = "", options: ErrorOptions & { retryAfterMs?: number } = {}) {
    super(message, options);
    this.retryAfterMs = options.retryAfterMs ?? 0;
  }
}

/** The reason of `attempt.signal` once the attempt must stop. */
export class Cancelled extends Error {
  override readonly name = "Cancelled";
}

/** Unwinds a handler whose task is about to pause. The task pauses even if this is caught. */
export class Paused extends Error {
  override readonly name = "Paused";
}

export function isIndeterminate(code: number): boolean {
  return INDETERMINATE_CODES.has(code);
}

/** Returns true if an idempotent call or item may succeed when it is sent again. */
export function isRetryable({ code, reason }: { code: number; reason: string }): boolean {
  return isIndeterminate(code) || reason === "OVERLOADED";
}

export function isInvalidRequest({ code }: RpcError): boolean {
  return code === Code.InvalidArgument || code === Code.OutOfRange;
}

/** Resolves to the RpcError with which `call` is rejected, or to undefined if it succeeds. */
export async function catchRpcError(call: Promise<unknown>): Promise<RpcError | undefined> {
  try {
    await call;
  } catch (error) {
    if (error instanceof RpcError) return error;
    throw error;
  }
}

/** Yields `error`, its causes and the members of aggregates, outermost first. */
export function* iterateCauses(error: unknown): Generator<Error> {
  const errors = new Set([error]);
  for (const current of errors) {
    if (!Error.isError(current)) continue;
    yield current;
    const members = "errors" in current && Array.isArray(current.errors) ? current.errors : [];
    for (const cause of [current.cause, ...members]) errors.add(cause);
  }
}

/** Returns true if the request was never sent. */
export function isConnectError(error: unknown): boolean {
  return iterateCauses(error).some(
    (cause) =>
      ("syscall" in cause && (cause.syscall === "connect" || cause.syscall === "getaddrinfo")) ||
      cause.name === "ConnectTimeoutError",
  );
}
