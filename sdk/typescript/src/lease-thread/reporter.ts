/** Reports the outcomes of attempts. */

import { durationMs } from "@bufbuild/protobuf/wkt";
import { Batcher, MAX_BATCH_ITEMS, takeBatch } from "../batcher.ts";
import type { Connection } from "../connection.ts";
import { catchRpcError, isInvalidRequest, RpcError } from "../errors.ts";
import type { Fields } from "../messages.ts";
import * as pb from "../pb.ts";
import type { Outcome, Usage } from "./protocol.ts";

type FinalizeRequest = Fields<typeof pb.FinalizeRequestSchema>;

interface AttemptRef {
  taskId: string;
  leaseToken: string;
}

const { batchFinalize, finalize, pause } = pb.TaskService.method;

export class OutcomeReporter {
  readonly #connection: Connection;
  readonly #logWarning: (message: string) => void;
  readonly #delayClaims: (delayMs: number) => void;
  /** Each reply is true if the server recorded its request. */
  readonly #batcher = new Batcher((requests: FinalizeRequest[]) => this.#sendBatch(requests));

  constructor(
    connection: Connection,
    logWarning: (message: string) => void,
    delayClaims: (delayMs: number) => void,
  ) {
    this.#connection = connection;
    this.#logWarning = logWarning;
    this.#delayClaims = delayClaims;
  }

  /** Resolves once the server has recorded or rejected `outcome`. */
  async reportOutcome(attempt: AttemptRef, outcome: Outcome): Promise<void> {
    const { leaseToken, taskId } = attempt;
    const { usage } = outcome;
    const hasRequest = outcome.finalize || outcome.pause;
    if (!hasRequest || usage.length > MAX_BATCH_ITEMS) await this.#moveToLedger(attempt, usage);
    if (!hasRequest) return;
    if (
      outcome.finalize &&
      (await this.#batcher.submit({ ...outcome.finalize, leaseToken, usage }))
    ) {
      return;
    }
    // An unbatched request gets its own retries and error.
    let error = await this.#sendOutcome(attempt, outcome);
    if (error && usage.length > 0) {
      // Either the usage or the remainder may be valid.
      await this.#moveToLedger(attempt, usage);
      if (isInvalidRequest(error)) error = await this.#sendOutcome(attempt, outcome);
    }
    if (!error) return;
    this.#logWarning(`the outcome of task ${taskId} was rejected: ${error}`);
    if (isInvalidRequest(error)) await this.#sendOutcome(attempt, buildFailure(outcome, error));
  }

  async #sendBatch(requests: FinalizeRequest[]): Promise<boolean[]> {
    try {
      const { items } = await this.#connection.sendRequest(batchFinalize, { requests });
      return items.map((item) => item.outcome.case === "status");
    } catch (error) {
      if (error instanceof RpcError) return [];
      throw error;
    }
  }

  #sendOutcome({ leaseToken }: AttemptRef, outcome: Outcome): Promise<RpcError | undefined> {
    const { usage } = outcome;
    return catchRpcError(
      outcome.pause
        ? this.#sendPause({ ...outcome.pause, leaseToken, usage })
        : this.#connection.sendRequest(finalize, { ...outcome.finalize, leaseToken, usage }),
    );
  }

  async #sendPause(request: Fields<typeof pb.PauseRequestSchema>): Promise<void> {
    const { claimDelay } = await this.#connection.sendRequest(pause, request);
    if (claimDelay) this.#delayClaims(durationMs(claimDelay));
  }

  /** Reports `usage` and empties it. */
  async #moveToLedger(attempt: AttemptRef, usage: Usage[]): Promise<void> {
    while (usage.length > 0) await this.#reportUsage(attempt, takeBatch(usage));
  }

  async #reportUsage(attempt: AttemptRef, usage: Usage[]): Promise<void> {
    const request = { leaseToken: attempt.leaseToken, usage };
    const call = this.#connection.sendRequest(pb.UsageService.method.usageReport, request);
    const error = await catchRpcError(call);
    if (error && isInvalidRequest(error) && usage.length > 1) {
      // One invalid record must not discard the others.
      for (const record of usage) await this.#reportUsage(attempt, [record]);
    } else if (error) {
      this.#logWarning(`the usage of task ${attempt.taskId} was not recorded: ${error}`);
    }
  }
}

function buildFailure(rejected: Outcome, error: RpcError): Outcome {
  const cause = rejected.pause
    ? "the task could not pause"
    : "the server rejected the worker's result";
  return {
    finalize: {
      status: pb.TaskStatus.FAILED,
      // Another attempt would repeat the work and its cost, and be rejected again.
      noRetry: true,
      error: `${cause}: ${error}`,
      result: rejected.finalize?.result,
      output: (rejected.finalize ?? rejected.pause)?.output,
    },
    usage: [],
  };
}
