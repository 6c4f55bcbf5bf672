/** The main thread's state for one leased attempt, and the outcome that it reports. */

import { inspect } from "node:util";
import type {
  DescMessage,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import type { Connection, SendOptions } from "./connection.ts";
import { Cancelled, Fatal, Paused, RpcError } from "./errors.ts";
import {
  INTERRUPTION,
  type MainMessage,
  type Outcome,
  STOP_MESSAGES,
  type StopReason,
  type Usage,
} from "./lease-thread/protocol.ts";
import { type Fields, getTask, serializeValue, truncateUtf8 } from "./messages.ts";
import { buildOutageBlocker } from "./outage.ts";
import { OutputBuffer, type OutputSender } from "./output.ts";
import * as pb from "./pb.ts";

const MAX_RESULT_BYTES = 1 << 20;
const MAX_ERROR_CHARS = 8000;
const STOP_REASONS_BY_ERROR: Record<string, StopReason> = {
  LEASE_LOST: "leaseLost",
  BUDGET_EXHAUSTED: "requested",
};

export type Logger = Pick<Console, "warn" | "error">;

/** What the attempts of one worker share. */
export interface WorkerContext {
  connection: Connection;
  outputSender: OutputSender;
  logger: Logger;
  postMessage(message: MainMessage): void;
}

export class AttemptState {
  readonly lease: pb.Lease;
  readonly connection: Connection;
  /** Usage that the server has not acknowledged. It is sent with the outcome. */
  readonly unreportedUsage = new Set<Usage>();
  verdict: pb.Verdict = pb.Verdict.UNSPECIFIED;
  readonly #worker: WorkerContext;
  /** Node.js creates its signal, which is costly, only on first use. */
  readonly #abortController = new AbortController();
  #stopReason: StopReason | undefined;
  #output: OutputBuffer | undefined;
  #blocker: Fields<typeof pb.BlockerSchema> | undefined;

  constructor(lease: pb.Lease, worker: WorkerContext) {
    this.lease = lease;
    this.connection = worker.connection;
    this.#worker = worker;
  }

  get output(): OutputBuffer {
    this.#output ??= new OutputBuffer(this.lease.token, this.#worker.outputSender, (cause) => {
      const { id } = getTask(this.lease);
      this.#worker.logger.warn(`tasklease: the remaining output of task ${id} is lost: ${cause}`);
    });
    return this.#output;
  }

  get signal(): AbortSignal {
    return this.#abortController.signal;
  }

  requestStop(reason: StopReason): void {
    this.#stopReason ??= reason;
    this.#abortController.abort(new Cancelled(STOP_MESSAGES[reason]));
  }

  markProgressSaved(): void {
    this.#worker.postMessage({ type: "progressSaved", leaseToken: this.lease.token });
  }

  throwPaused(blocker: Fields<typeof pb.BlockerSchema>): never {
    this.#blocker ??= blocker;
    throw new Paused("the task is pausing; let this error end the handler");
  }

  /** Throws Cancelled if the server's rejection means that the attempt must stop. */
  async sendRequest<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    options: SendOptions = {},
  ): Promise<MessageShape<O>> {
    try {
      const retrySignal = this.signal;
      return await this.connection.sendRequest(method, request, { retrySignal, ...options });
    } catch (error) {
      const reason = error instanceof RpcError && STOP_REASONS_BY_ERROR[error.reason];
      if (!reason) throw error;
      this.requestStop(reason);
      throw this.signal.reason;
    }
  }

  async runHandler(handler: () => unknown): Promise<Outcome> {
    let request: Omit<Outcome, "usage">;
    try {
      request = this.#buildReturnOutcome(await handler());
    } catch (error) {
      request = this.#buildErrorOutcome(error);
    }
    if (this.#output) {
      const carrier = request.finalize ?? request.pause;
      if (carrier) carrier.output = await this.#output.takeLastChunk();
      else await this.#output.flush();
    }
    return { ...request, usage: [...this.unreportedUsage] };
  }

  #buildReturnOutcome(returnValue: unknown): Omit<Outcome, "usage"> {
    if (this.#blocker) return { pause: { blocker: this.#blocker } };
    const result = serializeResult(returnValue);
    const resultBytes = Buffer.byteLength(result);
    if (resultBytes <= MAX_RESULT_BYTES) {
      return { finalize: { status: pb.TaskStatus.SUCCEEDED, result, verdict: this.verdict } };
    }
    // The truncated result is stored, but must not be mistaken for a complete one.
    return {
      finalize: {
        status: pb.TaskStatus.FAILED,
        result: truncateUtf8(result, MAX_RESULT_BYTES),
        error: `the result has ${resultBytes} bytes and was truncated to 1 MiB`,
        noRetry: true,
      },
    };
  }

  #buildErrorOutcome(error: unknown): Omit<Outcome, "usage"> {
    // The server would record a Finalize as the outcome of a task that may still be retried.
    if (this.#stopReason === "leaseLost") return {};
    if (this.#blocker) return { pause: { blocker: this.#blocker } };
    if (this.#stopReason === "requested") return { finalize: { status: pb.TaskStatus.CANCELLED } };
    const blocker = buildOutageBlocker(error);
    if (blocker) return { pause: { blocker } };
    const status = pb.TaskStatus.FAILED;
    // Each library throws an error of its own for an aborted signal.
    if (this.#stopReason === "shutdown" && !(error instanceof Fatal)) {
      return { finalize: { ...INTERRUPTION } };
    }
    this.#worker.logger.error(`tasklease: task ${getTask(this.lease).id} failed:`, error);
    return { finalize: { status, error: formatError(error), noRetry: error instanceof Fatal } };
  }
}

function serializeResult(returnValue: unknown): string {
  try {
    return serializeValue(returnValue);
  } catch (error) {
    throw new Fatal(`the handler must return a string or a JSON value: ${error}`);
  }
}

/** Omits an error's other properties, since an HTTP client's may hold a request's credentials. */
function formatError(error: unknown): string {
  const text = Error.isError(error) ? (error.stack ?? String(error)) : inspect(error, { depth: 0 });
  return text.slice(0, MAX_ERROR_CHARS);
}
