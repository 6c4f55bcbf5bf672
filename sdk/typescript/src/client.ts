/** The client that creates, watches and manages tasks. */

import type {
  DescMessage,
  DescMethodServerStreaming,
  DescMethodUnary,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import { sleep } from "./backoff.ts";
import { Batcher, takeBatch } from "./batcher.ts";
import { type CallOptions, Connection } from "./connection.ts";
import { isRetryable, RpcError, TaskFailed } from "./errors.ts";
import {
  buildDuration,
  buildLimits,
  buildMessage,
  buildTaskFilter,
  buildTaskRef,
  buildTaskSpec,
  buildTimestamp,
  convertToBigInt,
  convertToMicroUsd,
  type Fields,
  type Filter,
  generateId,
  getTask,
  isTerminal,
  type Limits,
  serializeValue,
  type TaskOptions,
  type TaskOrId,
} from "./messages.ts";
import * as pb from "./pb.ts";
import { type ConnectionOptions, resolveSettings } from "./settings.ts";

const MAX_POLL_TIMEOUT_MS = 60_000;
const PAUSED_POLL_INTERVAL_MS = 500;

const tasks = pb.TaskService.method;

export interface ClientOptions extends ConnectionOptions {
  /** How long a call is retried while the server is unavailable. Default 30 s. */
  retryForMs?: number;
}

/** The fields of `pb.GoalAdmitRequest`. */
export interface GoalOptions
  extends Omit<Fields<typeof pb.GoalAdmitRequestSchema>, "objective" | "limits"> {
  limits?: Limits;
}

/** The fields of `pb.SummarizeUsageRequest`. */
export interface UsageQuery
  extends Omit<Fields<typeof pb.SummarizeUsageRequestSchema>, "since" | "until" | "pageToken"> {
  since?: Date;
  until?: Date;
}

/** An unset limit is no limit. */
export interface QueueSettings {
  maxRunning?: number;
  /** At most `count` attempts start in any interval of `periodMs`. */
  rate?: { count: number; periodMs: number };
  maxQueuedPerOwner?: number;
  fifo?: boolean;
}

/** The fields of `pb.Quota`. */
export interface QuotaOptions
  extends Omit<Fields<typeof pb.QuotaSchema>, "name" | "costMicroUsd" | "tokens" | "calls"> {
  period: pb.QuotaPeriod;
  costUsd?: number;
  tokens?: number;
  calls?: number;
}

interface OutputQuery extends CallOptions {
  /** The cursor of the record to resume after. */
  cursor?: string;
  attempt?: number;
}

/** A connection to tasklease. While it is idle, it does not keep the process alive. */
export class Client implements Disposable {
  readonly #connection: Connection;
  readonly #createBatcher = new Batcher((specs: pb.TaskSpec[]) => this.#createEach(specs));

  constructor({ retryForMs = 30_000, ...options }: ClientOptions = {}) {
    this.#connection = new Connection(resolveSettings(options), retryForMs);
  }

  close(): void {
    this.#connection.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }

  /**
   * Calls any unary RPC, such as `pb.AdminService.method.stats`. Set `repeatable` if the request is
   * idempotent, to retry it after an indeterminate failure.
   */
  call<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    { repeatable = false, signal }: CallOptions & { repeatable?: boolean } = {},
  ): Promise<MessageShape<O>> {
    return this.#connection.sendRequest(method, request, { idempotent: repeatable, signal });
  }

  /** Iterates over any streaming RPC, and reconnects from its last cursor. */
  stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    { signal }: CallOptions = {},
  ): AsyncGenerator<MessageShape<O>> {
    return this.#connection.openStream(method, request, { signal });
  }

  /** Queues a task. An input that is not a string is sent as JSON. */
  async create(
    input: unknown = "",
    { signal, ...options }: TaskOptions & CallOptions = {},
  ): Promise<pb.Task> {
    const task = buildTaskSpec(input, options);
    task.runId ||= generateId();
    // A batch cannot be aborted for one of its callers.
    const outcome = signal ? undefined : await this.#createBatcher.submit(task);
    if (outcome?.case === "created") return getTask(outcome.value);
    // An unbatched request gets its own retries and error.
    return getTask(await this.#connection.sendRequest(tasks.createQueued, { task }, { signal }));
  }

  /**
   * Queues a task for each input, in batches, and returns their ids. Each task's run id is `runId`
   * plus its index, so passing `runId` makes this idempotent.
   */
  async createMany(
    inputs: readonly unknown[],
    { signal, ...options }: TaskOptions & CallOptions = {},
  ): Promise<string[]> {
    if (!Array.isArray(inputs))
      throw new TypeError("inputs must be an array; for one, call create");
    const runId = options.runId || generateId();
    const specs = inputs.map((input, index) =>
      buildTaskSpec(input, { ...options, runId: `${runId}-${index}` }),
    );
    const taskIds: string[] = [];
    while (specs.length > 0) {
      const request = { tasks: takeBatch(specs) };
      const response = await this.call(tasks.batchCreateQueued, request, allowRetry(signal));
      taskIds.push(...response.taskIds);
    }
    return taskIds;
  }

  /** Queues a task and returns its result, or throws TaskFailed. */
  async run(input: unknown = "", options: TaskOptions & CallOptions = {}): Promise<string> {
    return this.result(await this.create(input, options), options);
  }

  /** Starts a goal and returns its task, which the other methods accept like any task. */
  async startGoal(
    objective: string,
    { signal, limits, ...fields }: GoalOptions & CallOptions = {},
  ): Promise<pb.Task> {
    const request = buildMessage(pb.GoalAdmitRequestSchema, {
      ...fields,
      objective,
      limits: buildLimits(limits),
      runId: fields.runId || generateId(),
    });
    const { goal } = await this.call(pb.GoalService.method.goalAdmit, request, allowRetry(signal));
    return getTask(goal);
  }

  async get(task: TaskOrId, { signal }: CallOptions = {}): Promise<pb.Task> {
    return getTask(await this.call(tasks.get, { task: buildTaskRef(task) }, allowRetry(signal)));
  }

  /** Returns the task when it has ended or needs a person, or after `timeoutMs`. */
  async wait(
    task: TaskOrId,
    { signal, timeoutMs = Infinity }: CallOptions & { timeoutMs?: number } = {},
  ): Promise<pb.Task> {
    const deadline = performance.now() + timeoutMs;
    while (true) {
      const startTime = performance.now();
      const pollMs = Math.min(Math.max(deadline - startTime, 1), MAX_POLL_TIMEOUT_MS);
      const request = { task: buildTaskRef(task), wait: buildDuration(pollMs) };
      const current = getTask(await this.call(tasks.wait, request, allowRetry(signal)));
      const now = performance.now();
      // The server decides which pauses need a person, and returns early only for those.
      const needsPerson =
        current.status === pb.TaskStatus.PAUSED && now - startTime < 0.99 * pollMs;
      if (isTerminal(current) || needsPerson || now >= deadline) return current;
    }
  }

  /** Waits for the result, even through pauses, or throws TaskFailed. An abort cancels no task. */
  async result(task: TaskOrId, { signal }: CallOptions = {}): Promise<string> {
    while (true) {
      const current = await this.wait(task, { signal });
      if (current.status === pb.TaskStatus.SUCCEEDED) return current.result;
      if (isTerminal(current)) throw new TaskFailed(current);
      await sleep(PAUSED_POLL_INTERVAL_MS, signal);
    }
  }

  /** Cancels the task and all of its descendants. */
  async cancel(
    task: TaskOrId,
    { signal, reason, force }: CallOptions & { reason?: string; force?: boolean } = {},
  ): Promise<pb.Task> {
    const request = { task: buildTaskRef(task), reason, force };
    return getTask(await this.call(tasks.cancel, request, allowRetry(signal)));
  }

  /** Pauses a queued task, a flow, a goal or an SOP run. */
  async pause(task: TaskOrId, message = "", options: CallOptions = {}): Promise<pb.Task> {
    const blocker = { reason: pb.PauseReason.OPERATOR, message };
    return getTask(await this.call(tasks.pause, { task: buildTaskRef(task), blocker }, options));
  }

  /** Resumes a paused task, with the answer to its question. */
  async resume(task: TaskOrId, answer: unknown = "", options: CallOptions = {}): Promise<pb.Task> {
    const request = { task: buildTaskRef(task), input: serializeValue(answer) };
    return getTask(await this.call(tasks.resume, request, options));
  }

  /** Requeues a task that ended without succeeding. */
  async retry(task: TaskOrId, options: CallOptions = {}): Promise<pb.Task> {
    return getTask(await this.call(tasks.retry, { task: buildTaskRef(task) }, options));
  }

  /** Retries the failed, timed-out and lost tasks that match, or those with `statuses`. */
  retryMany(options: Filter & CallOptions & { dryRun?: boolean }): Promise<pb.BatchRetryResponse> {
    const { signal, dryRun, ...filter } = options;
    const request = { filter: buildTaskFilter(filter), dryRun };
    return this.call(tasks.batchRetry, request, { signal, repeatable: dryRun });
  }

  /** Sends a string or a JSON value to a live task or goal, at most once for each `messageId`. */
  async send(
    task: TaskOrId,
    value: unknown,
    options: CallOptions & { topic?: string; messageId?: string } = {},
  ): Promise<void> {
    const request = {
      task: buildTaskRef(task),
      text: serializeValue(value),
      topic: options.topic,
      messageId: options.messageId || generateId(),
    };
    await this.call(pb.MessageService.method.sendMessage, request, allowRetry(options.signal));
  }

  /** Yields the task's saved steps, oldest first. */
  async *steps(task: TaskOrId, { signal }: CallOptions = {}): AsyncGenerator<pb.SavedStep> {
    const method = pb.StepService.method.listSteps;
    const request = { task: buildTaskRef(task) };
    for await (const page of this.#connection.listPages(method, request, { signal })) {
      yield* page.steps;
    }
  }

  /** Yields the task's stored output. */
  async *readOutput(task: TaskOrId, query: OutputQuery = {}): AsyncGenerator<pb.OutputRecord> {
    const { signal, cursor, attempt } = query;
    const method = pb.OutputService.method.listOutput;
    const request = { task: buildTaskRef(task), attempt, pageToken: cursor };
    for await (const page of this.#connection.listPages(method, request, { signal })) {
      yield* page.records;
    }
  }

  /** Yields the task's output until it has ended, each record once even across reconnects. */
  async *followOutput(task: TaskOrId, query: OutputQuery = {}): AsyncGenerator<pb.OutputRecord> {
    const request = { task: buildTaskRef(task), attempt: query.attempt, cursor: query.cursor };
    const method = pb.OutputService.method.followOutput;
    for await (const { records } of this.stream(method, request, query)) yield* records;
  }

  /** Returns the ledger's total and all its groups. The sums omit unknown usage. */
  async summarizeUsage(
    query: UsageQuery & CallOptions = {},
  ): Promise<Pick<pb.SummarizeUsageResponse, "total" | "groups">> {
    const { signal, since, until, ...fields } = query;
    const times = { since: buildTimestamp(since), until: buildTimestamp(until) };
    const request = buildMessage(pb.SummarizeUsageRequestSchema, { ...fields, ...times });
    const method = pb.UsageService.method.summarizeUsage;
    const pages = await Array.fromAsync(this.#connection.listPages(method, request, { signal }));
    return { total: pages.at(-1)?.total, groups: pages.flatMap((page) => page.groups) };
  }

  /** Yields every task that matches, newest first. Long texts are previews. */
  async *tasks({ signal, ...filter }: Filter & CallOptions = {}): AsyncGenerator<pb.Task> {
    const request = { filter: buildTaskFilter(filter) };
    for await (const page of this.#connection.listPages(tasks.list, request, { signal })) {
      yield* page.tasks;
    }
  }

  /** Yields the task's events, oldest first. */
  async *history(task: TaskOrId, { signal }: CallOptions = {}): AsyncGenerator<pb.Event> {
    const request = { task: buildTaskRef(task) };
    for await (const page of this.#connection.listPages(tasks.history, request, { signal })) {
      yield* page.events;
    }
  }

  /** Returns the cursor at the end of the event log, for use with `watch`. */
  async cursor({ signal }: CallOptions = {}): Promise<string> {
    return (await this.call(tasks.list, { pageSize: 1 }, allowRetry(signal))).cursor;
  }

  /** Yields events after `cursor` (default: the start of iteration), with no gaps. */
  async *watch(
    options: Filter & CallOptions & { cursor?: string; types?: pb.EventType[] } = {},
  ): AsyncGenerator<pb.Event> {
    const { signal, cursor, types, ...filter } = options;
    const request = { cursor, types, filter: buildTaskFilter(filter) };
    for await (const { events } of this.stream(tasks.watch, request, { signal })) yield* events;
  }

  /** Yields deliveries for `ownerKeys`. Each is redelivered until it is acknowledged. */
  async *deliveries(
    ownerKeys: string | string[],
    options: CallOptions & { maxInFlight?: number; ackTimeoutMs?: number } = {},
  ): AsyncGenerator<pb.Delivery> {
    const request = {
      ownerKeys: [ownerKeys].flat(),
      maxInFlight: options.maxInFlight,
      ackTimeout: buildDuration(options.ackTimeoutMs),
    };
    const method = pb.DeliveryService.method.receiveDeliveries;
    for await (const { deliveries } of this.stream(method, request, options)) yield* deliveries;
  }

  /** Sets the status of `delivery`, by default to DELIVERED. */
  async acknowledge(
    delivery: pb.Delivery,
    options: CallOptions & { status?: pb.DeliveryStatus; error?: string } = {},
  ): Promise<void> {
    const { signal, status = pb.DeliveryStatus.DELIVERED, error } = options;
    const request = { deliveryId: delivery.id, status, error };
    await this.call(pb.DeliveryService.method.setDeliveryStatus, request, allowRetry(signal));
  }

  /** Replaces the settings of `queue`. */
  async setQueue(
    queue: string,
    { signal, rate, ...fields }: QueueSettings & CallOptions = {},
  ): Promise<void> {
    const settings = buildMessage(pb.QueueSettingsSchema, {
      ...fields,
      rate: rate && { count: rate.count, period: buildDuration(rate.periodMs) },
    });
    await this.call(pb.AdminService.method.setQueue, { queue, settings }, allowRetry(signal));
  }

  /** Creates or replaces a quota. */
  async setQuota(name: string, options: QuotaOptions & CallOptions): Promise<void> {
    const { signal, costUsd, tokens, calls, ...fields } = options;
    const quota = buildMessage(pb.QuotaSchema, {
      ...fields,
      name,
      costMicroUsd: convertToMicroUsd(costUsd),
      tokens: convertToBigInt(tokens),
      calls: convertToBigInt(calls),
    });
    await this.call(pb.QuotaService.method.setQuota, { quota }, allowRetry(signal));
  }

  /** Yields the quotas with their usage, by name. `ownerKey` selects those that cover it. */
  async *quotas(
    options: CallOptions & { name?: string; ownerKey?: string } = {},
  ): AsyncGenerator<pb.Quota> {
    const { signal, ...request } = options;
    const method = pb.QuotaService.method.listQuotas;
    for await (const page of this.#connection.listPages(method, request, { signal })) {
      yield* page.quotas;
    }
  }

  /** Deletes a quota, and resumes the tasks that it paused. */
  async deleteQuota(name: string, options: CallOptions = {}): Promise<void> {
    await this.call(pb.QuotaService.method.deleteQuota, { name }, options);
  }

  async #createEach(specs: pb.TaskSpec[]): Promise<pb.CreateEachResponse_Item["outcome"][]> {
    try {
      const requests = specs.map((task) => ({ task }));
      const { items } = await this.#connection.sendRequest(tasks.createEach, { requests });
      return items.map((item) => item.outcome);
    } catch (error) {
      if (error instanceof RpcError && isRetryable(error)) throw error;
      // One spec may be the cause, so each caller sends its own.
      return [];
    }
  }
}

function allowRetry(signal: AbortSignal | undefined): CallOptions & { repeatable: boolean } {
  return { repeatable: true, signal };
}
