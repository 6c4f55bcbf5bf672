/** Claims tasks and renews their leases until their outcomes are reported. */

import { hostname } from "node:os";
import { sleep } from "../backoff.ts";
import { MAX_BATCH_ITEMS } from "../batcher.ts";
import { Connection } from "../connection.ts";
import { catchRpcError, isRetryable, RpcError } from "../errors.ts";
import { buildDuration, type Fields, generateId, getTask } from "../messages.ts";
import * as pb from "../pb.ts";
import { Notification } from "./notification.ts";
import {
  INTERRUPTION,
  type Outcome,
  type StopReason,
  type ThreadMessage,
  type ThreadOptions,
} from "./protocol.ts";
import { OutcomeReporter } from "./reporter.ts";

const CLAIM_POLL_TIMEOUT_MS = 30_000;
const RENEWALS_PER_TTL = 3;
/** For retrying the interrupted claim, and for cancelled handlers to return and be reported. */
const SHUTDOWN_TIMEOUT_MS = 5000;
const RENEWAL_RETRY_DELAY_MS = 250;
const WATCH_RETRY_DELAY_MS = 1000;
/** The final statuses that the server can set without the worker. */
const FORCED_STATUSES = [pb.TaskStatus.CANCELLED, pb.TaskStatus.TIMED_OUT, pb.TaskStatus.LOST];

const { claim, batchProgress, watch } = pb.TaskService.method;

export class WorkerLoop {
  readonly #options: ThreadOptions;
  readonly #postMessage: (message: ThreadMessage) => void;
  readonly #connection: Connection;
  readonly #reporter: OutcomeReporter;
  /** Task ids by lease token, from the claim until the server acknowledges the outcome. */
  readonly #unreportedAttempts = new Map<string, string>();
  /** The lease tokens of the attempts whose handlers have not returned. */
  readonly #runningAttempts = new Set<string>();
  /** The lease tokens of the running attempts whose tasks have a step or a checkpoint. */
  readonly #resumableAttempts = new Set<string>();
  /** A stop event can arrive before the Claim response that contains its task. */
  readonly #stoppedTaskIds = new Set<string>();
  readonly #attemptsChanged = new Notification();
  readonly #renewalRequested = new Notification();
  #claimInterruption = new AbortController();
  #isShuttingDown = false;
  #isDrainAborted = false;
  /** The time on the monotonic clock before which a provider's outage stops claims. */
  #claimResumeTime = 0;

  constructor(options: ThreadOptions, postMessage: (message: ThreadMessage) => void) {
    this.#options = options;
    this.#postMessage = postMessage;
    const logWarning = (message: string) => this.#logWarning(message);
    this.#connection = new Connection(options.settings, Infinity, (error) =>
      logWarning(`${error}`),
    );
    this.#reporter = new OutcomeReporter(this.#connection, logWarning, (delayMs) =>
      this.#delayClaims(delayMs),
    );
  }

  /** Stops claiming and drains running handlers. A second call aborts the drain. */
  requestShutdown(): void {
    this.#isDrainAborted = this.#isShuttingDown;
    this.#isShuttingDown = true;
    this.#claimInterruption.abort();
    this.#attemptsChanged.notify();
  }

  async runUntilShutdown(): Promise<void> {
    void this.#runRenewalLoop();
    void this.#watchStopEvents(pb.EventType.CANCEL_REQUESTED, [pb.TaskStatus.RUNNING]);
    // A forced cancel emits ENDED without a preceding CANCEL_REQUESTED.
    void this.#watchStopEvents(pb.EventType.ENDED, FORCED_STATUSES);
    try {
      await this.#runClaimLoop();
    } finally {
      await this.#drainAttempts();
    }
  }

  markProgressSaved(leaseToken: string): void {
    if (this.#runningAttempts.has(leaseToken)) this.#resumableAttempts.add(leaseToken);
  }

  async reportOutcome(leaseToken: string, outcome: Outcome): Promise<void> {
    this.#resumableAttempts.delete(leaseToken);
    // The response to a pause may delay claims, so its slot is not yet free.
    if (!outcome.pause) this.#runningAttempts.delete(leaseToken);
    this.#attemptsChanged.notify();
    const taskId = this.#unreportedAttempts.get(leaseToken) ?? "";
    await this.#reporter.reportOutcome({ taskId, leaseToken }, outcome);
    this.#runningAttempts.delete(leaseToken);
    this.#unreportedAttempts.delete(leaseToken);
    this.#attemptsChanged.notify();
  }

  async #runClaimLoop(): Promise<void> {
    const { queues, workerId, leaseTtlMs } = this.#options;
    const host = hostname();
    while (!this.#isShuttingDown) {
      const delayMs = this.#claimResumeTime - performance.now();
      if (delayMs > 0) {
        await this.#attemptsChanged.wait(delayMs);
        continue;
      }
      const freeSlotCount = this.#countFreeSlots();
      if (freeSlotCount <= 0) {
        await this.#attemptsChanged.wait();
        continue;
      }
      this.#stoppedTaskIds.clear();
      const request = {
        queues,
        workerId,
        host,
        maxTasks: Math.min(freeSlotCount, MAX_BATCH_ITEMS),
        leaseTtl: buildDuration(leaseTtlMs),
        requestId: generateId(),
      };
      this.#claimInterruption = new AbortController();
      const { signal } = this.#claimInterruption;
      try {
        await this.#claimTasks({ ...request, wait: buildDuration(CLAIM_POLL_TIMEOUT_MS) }, signal);
      } catch (error) {
        if (!signal.aborted) throw error;
        // Recovers any leases that the server granted to the interrupted Claim.
        await this.#claimTasks(request, AbortSignal.timeout(SHUTDOWN_TIMEOUT_MS), 0).catch(
          () => {},
        );
      }
    }
  }

  #delayClaims(delayMs: number): void {
    const seconds = Math.round(delayMs / 1000);
    this.#logWarning(`the model's provider is unavailable; claiming nothing for ${seconds} s`);
    this.#claimResumeTime = Math.max(this.#claimResumeTime, performance.now() + delayMs);
    this.#claimInterruption.abort();
  }

  /** A slot is free when its handler returns. Unreported outcomes apply backpressure. */
  #countFreeSlots(): number {
    const { concurrency } = this.#options;
    return Math.min(
      concurrency - this.#runningAttempts.size,
      2 * concurrency - this.#unreportedAttempts.size,
    );
  }

  async #claimTasks(
    request: Fields<typeof pb.ClaimRequestSchema>,
    signal: AbortSignal,
    retryTimeoutMs?: number,
  ): Promise<void> {
    const { leases } = await this.#connection.sendRequest(claim, request, {
      signal,
      retryTimeoutMs,
    });
    for (const lease of leases) {
      const { id: taskId, checkpoint, stepCount } = getTask(lease);
      if (checkpoint || stepCount) this.#resumableAttempts.add(lease.token);
      this.#runningAttempts.add(lease.token);
      this.#unreportedAttempts.set(lease.token, taskId);
      if (this.#stoppedTaskIds.has(taskId)) this.#renewalRequested.notify();
    }
    this.#postMessage({ type: "leases", leases });
  }

  async #drainAttempts(): Promise<void> {
    await this.#waitForAttempts(this.#options.drainMs, () => this.#isDrainAborted);
    this.#stopAttempts([...this.#runningAttempts], "shutdown");
    await this.#waitForAttempts(SHUTDOWN_TIMEOUT_MS);
    // These handlers ignore their signals, and another worker can continue their tasks.
    const requeues = [...this.#resumableAttempts].map((leaseToken) =>
      this.reportOutcome(leaseToken, { finalize: INTERRUPTION, usage: [] }),
    );
    await Promise.race([Promise.all(requeues), sleep(SHUTDOWN_TIMEOUT_MS)]);
    for (const taskId of this.#unreportedAttempts.values()) {
      this.#logWarning(`task ${taskId} did not finish before shutdown; its lease will expire`);
    }
  }

  async #waitForAttempts(timeoutMs: number, isAborted = () => false): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    while (this.#unreportedAttempts.size > 0 && performance.now() < deadline && !isAborted()) {
      await this.#attemptsChanged.wait(deadline - performance.now());
    }
  }

  async #runRenewalLoop(): Promise<never> {
    while (true) {
      await this.#renewalRequested.wait(this.#options.leaseTtlMs / RENEWALS_PER_TTL);
      const leaseTokens = [...this.#unreportedAttempts.keys()];
      while (leaseTokens.length > 0)
        await this.#renewLeases(leaseTokens.splice(0, MAX_BATCH_ITEMS));
    }
  }

  async #renewLeases(leaseTokens: string[]): Promise<void> {
    const requests = leaseTokens.map((leaseToken) => ({ leaseToken }));
    let items: pb.BatchProgressResponse_Item[];
    try {
      ({ items } = await this.#connection.sendRequest(batchProgress, { requests }));
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      // The leases will expire, and the server may dispatch the tasks to another worker.
      this.#logWarning(`cannot renew leases: ${error}`);
      this.#stopAttempts(leaseTokens, "leaseLost");
      return;
    }
    let needsRetry = false;
    for (const [index, leaseToken] of leaseTokens.entries()) {
      const outcome = items[index]?.outcome;
      if (outcome?.case === "progress" && outcome.value.cancelRequested) {
        this.#stopAttempts([leaseToken], "requested");
      } else if (outcome?.case === "refusal" && isRetryable(outcome.value)) {
        needsRetry = true;
      } else if (outcome?.case === "refusal") {
        this.#stopAttempts([leaseToken], "leaseLost");
      }
    }
    if (needsRetry) setTimeout(() => this.#renewalRequested.notify(), RENEWAL_RETRY_DELAY_MS);
  }

  /** Renews on each matching event. The renewal's response says which attempts to stop. */
  async #watchStopEvents(type: pb.EventType, statuses: pb.TaskStatus[]): Promise<never> {
    const { queues, workerId } = this.#options;
    const request = { filter: { queues, workerId, statuses }, types: [type] };
    const readEvents = async () => {
      for await (const { events } of this.#connection.openStream(watch, request)) {
        for (const event of events) this.#stoppedTaskIds.add(event.taskId);
        this.#renewalRequested.notify();
      }
    };
    while (true) {
      // Without events, a stop is only delayed until the next renewal.
      await catchRpcError(readEvents());
      await sleep(WATCH_RETRY_DELAY_MS);
    }
  }

  #stopAttempts(leaseTokens: string[], reason: StopReason): void {
    this.#postMessage({ type: "stop", leaseTokens, reason });
  }

  #logWarning(message: string): void {
    this.#postMessage({ type: "warning", message });
  }
}
