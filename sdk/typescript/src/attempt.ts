/** The handler's interface to one attempt of one task. */

import { hash } from "node:crypto";
import { toJson } from "@bufbuild/protobuf";
import type { AttemptState } from "./attempt-state.ts";
import { sleep } from "./backoff.ts";
import { getAnswer, receiveMessages, receiveOrPause, runStep } from "./journal.ts";
import {
  buildTaskRef,
  buildTaskSpec,
  buildTimestampAfter,
  type ChildOptions,
  type Fields,
  getTask,
  isTerminal,
  serializeValue,
  type TaskOrId,
} from "./messages.ts";
import { type ModelCall, type ModelCallOptions, runModelCall } from "./model-call.ts";
import type { OutputOptions } from "./output.ts";
import * as pb from "./pb.ts";

const VERDICTS = {
  complete: pb.Verdict.COMPLETE,
  continue: pb.Verdict.CONTINUE,
  blocked: pb.Verdict.BLOCKED,
} as const;

const { createQueued, get, progress } = pb.TaskService.method;

export class Attempt {
  /** The lease as claimed: the agent's profile, the budget and a token that is safe for a model. */
  readonly lease: pb.Lease;
  /** The task as claimed. `task.checkpoint` is what an earlier attempt saved. */
  readonly task: pb.Task;
  readonly input: string;
  readonly #state: AttemptState;
  readonly #spawnCounts = new Map<string, number>();

  constructor(state: AttemptState) {
    this.#state = state;
    this.lease = state.lease;
    this.task = getTask(state.lease);
    this.input = this.task.spec?.input ?? "";
  }

  /** Aborted, with a Cancelled error, when the attempt must stop. */
  get signal(): AbortSignal {
    return this.#state.signal;
  }

  /** Parses the input as JSON. */
  json<T = unknown>(): T {
    return JSON.parse(this.input);
  }

  /** Sets the verdict of a goal's turn or check, or of an SOP's step. */
  verdict(verdict: keyof typeof VERDICTS): void {
    if (!Object.hasOwn(VERDICTS, verdict)) {
      const names = Object.keys(VERDICTS).join(", ");
      throw new RangeError(`verdict must be one of ${names}, got ${JSON.stringify(verdict)}`);
    }
    this.#state.verdict = VERDICTS[verdict];
  }

  /** Rejects with Cancelled as soon as the attempt must stop. */
  sleep(delayMs: number): Promise<void> {
    return sleep(delayMs, this.signal);
  }

  /** Sets the task's progress summary. */
  async progress(summary: string): Promise<void> {
    await this.#sendProgress({ summary: serializeValue(summary) });
  }

  /** Saves a string or a JSON value, which later attempts find in `task.checkpoint`. */
  async checkpoint(state: unknown): Promise<void> {
    await this.#sendProgress({ checkpoint: serializeValue(state) });
  }

  /** Appends a string or a JSON value to the task's output. It waits only if the buffer is full. */
  writeOutput(value: unknown, options: OutputOptions = {}): Promise<void> {
    return this.#state.output.writeValue(value, options);
  }

  /**
   * Returns the saved result of the step `name`, or else runs `work` and saves its result. That must
   * be a JSON value, and is returned as JSON would decode it.
   */
  step<T>(name: string, work: () => T | Promise<T>): Promise<T> {
    return runStep(this.#state, name, work);
  }

  /** Returns the unread messages, oldest first. It waits up to `waitMs` for the first. */
  receive(options: { topic?: string; waitMs?: number } = {}): Promise<pb.TaskMessage[]> {
    return receiveMessages(this.#state, options.topic, options.waitMs ?? 0);
  }

  /**
   * Returns the next message. If there is none, it pauses the task, and the handler restarts. It
   * returns undefined after a pause that lasted `timeoutMs`, or that `resume` ended.
   */
  waitForMessage(
    options: { topic?: string; timeoutMs?: number } = {},
  ): Promise<pb.TaskMessage | undefined> {
    return receiveOrPause(this.#state, options.topic, options.timeoutMs);
  }

  /**
   * Returns the answer to `question`, which identifies it. If there is none yet, it pauses the task
   * until a person replies, and the handler restarts.
   */
  async ask(question: string): Promise<string> {
    return (await getAnswer(this.#state, pb.PauseReason.NEEDS_INPUT, question)).result;
  }

  /** Like `ask`, but opens a gate. Returns true if an approver approved it. */
  async askApproval(question: string): Promise<boolean> {
    const { decision } = await getAnswer(this.#state, pb.PauseReason.APPROVAL, question);
    return decision === pb.Decision.APPROVE;
  }

  /** Returns the complete results of the tasks in `dependsOn`, in that order. */
  dependencyResults(): Promise<string[]> {
    return Array.fromAsync(this.lease.dependencies, async ({ taskId, result, omitted }) =>
      omitted ? (await this.#getTask(taskId)).result : result,
    );
  }

  /** Pauses the task, and restarts the handler after `delayMs` without using up an attempt. */
  defer(
    delayMs: number,
    message = "",
    reason: pb.PauseReason = pb.PauseReason.EXTERNAL_DEPENDENCY,
  ): never {
    const until = buildTimestampAfter(delayMs);
    this.#state.throwPaused({ reason, message: serializeValue(message), until });
  }

  /** Queues a child. In a later attempt, the same arguments return the same child. */
  async spawn(input: unknown = "", options: ChildOptions = {}): Promise<pb.Task> {
    this.signal.throwIfAborted();
    const task = buildTaskSpec(input, options);
    if (!task.runId) {
      const digest = hash("sha256", JSON.stringify(toJson(pb.TaskSpecSchema, task))).slice(0, 24);
      const count = (this.#spawnCounts.get(digest) ?? 0) + 1;
      this.#spawnCounts.set(digest, count);
      task.runId = `${digest}-${count}`;
    }
    task.parentId = this.task.id;
    const { token } = this.lease;
    return getTask(await this.#state.sendRequest(createQueued, { task }, { token }));
  }

  /**
   * Returns `children` if all have ended. Otherwise pauses the task until they have, and the handler
   * then restarts. A paused parent holds no slot, so it cannot starve its children.
   */
  async gather(children: readonly TaskOrId[]): Promise<pb.Task[]> {
    const endedChildren = [];
    for (const child of children) {
      const task = await this.#getTask(child);
      if (!isTerminal(task)) this.#state.throwPaused({ reason: pb.PauseReason.CHILDREN });
      endedChildren.push(task);
    }
    return endedChildren;
  }

  /**
   * Reserves `maxTokens` and `maxCostUsd`, runs `callModel`, and reports what it passed to `used`.
   * If it never calls `used`, its reservation is charged, unless the provider rejected the call.
   */
  modelCall<T>(
    options: ModelCallOptions,
    callModel: (call: ModelCall) => T | Promise<T>,
  ): Promise<T> {
    return runModelCall(this.#state, options, callModel);
  }

  async #getTask(task: TaskOrId): Promise<pb.Task> {
    const { token } = this.lease;
    return getTask(await this.#state.sendRequest(get, { task: buildTaskRef(task) }, { token }));
  }

  async #sendProgress(fields: Fields<typeof pb.ProgressRequestSchema>): Promise<void> {
    const request = { ...fields, leaseToken: this.lease.token };
    const { cancelRequested } = await this.#state.sendRequest(progress, request);
    if (fields.checkpoint) this.#state.markProgressSaved();
    if (cancelRequested) this.#state.requestStop("requested");
    this.signal.throwIfAborted();
  }
}
